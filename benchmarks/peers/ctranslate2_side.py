"""CTranslate2's side of the pretrained benchmark. This runs in the peers' environment."""

from pathlib import Path

import soundfile
import torch
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel
from harness import time_each


def convert(model: str, folder: str) -> None:
    if not Path(folder, "model.bin").exists():
        converter = TransformersConverter(model, copy_files=["tokenizer.json", "preprocessor_config.json"])
        converter.convert(folder, quantization="int8", force=True)


def transcribe(model: str, paths: list[str], warm_up: str) -> tuple[float, list[str]]:
    """Greedy, with no times and no second tries. A long recording is cut at pauses and goes in batches."""
    whisper = WhisperModel(model, "cpu", compute_type="int8", cpu_threads=torch.get_num_threads())

    def text_of(path: str) -> str:
        samples, rate = soundfile.read(path, dtype="float32")
        recognizer = BatchedInferencePipeline(whisper) if len(samples) > 30 * rate else whisper
        segments, _ = recognizer.transcribe(samples, beam_size=1, temperature=0, without_timestamps=True)
        return "".join(segment.text for segment in segments)

    text_of(warm_up)
    return time_each(text_of, paths)
