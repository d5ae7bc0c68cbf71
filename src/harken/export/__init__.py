"""Exporting a model: as ONNX files for sherpa-onnx, or as a model directory without its training files."""
