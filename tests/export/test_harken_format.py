"""Exporting a model directory without its training files."""

import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
from helpers import sung, tiny_model
from tiny_checkpoints import FAMILIES, save_tiny

import harken
from harken.export.run import export
from harken.files import CannotWrite
from harken.model.folder import save_model
from harken.model.model import Model
from harken.text.phones import PhoneVocabulary
from harken.text.word_lists import read_lexicon

RELEASED = Path(__file__).parents[1] / "model"
MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def list_files(directory):
    return sorted(path.name for path in directory.iterdir())


def assert_same_transcript(first_model, second_model):
    actual, expected = (
        harken.load(model).transcribe(sung("ab дc"), sample_rate=16_000, vad=False)
        for model in (first_model, second_model)
    )
    assert actual == expected


@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_only_the_model_is_exported_and_onnx_is_not_needed(version, tmp_path, monkeypatch, capsys):
    source = shutil.copytree(RELEASED / version, tmp_path / "secret-model")
    for name in ("dev.jsonl", "report.html", "run.json", "lexicon.txt", "state.safetensors", "000.wav"):
        (source / name).write_text("secret")
    weights = safetensors.torch.load_file(source / "model.safetensors")
    safetensors.torch.save_file(weights, tmp_path / "blob", {"source": "secret"})
    (source / "model.safetensors").unlink()
    (source / "model.safetensors").symlink_to(tmp_path / "blob")
    for module in ("onnx", "onnxruntime", "sherpa_onnx", "harken.export.onnx_export"):
        monkeypatch.setitem(sys.modules, module, None)

    export(source, tmp_path / "new" / "shared", format="harken")
    assert "tokenizer.json reveals" in capsys.readouterr().err
    assert list_files(tmp_path / "new") == ["shared"]
    assert list_files(tmp_path / "new" / "shared") == MODEL_FILES
    for path in (tmp_path / "new" / "shared").iterdir():
        assert not path.is_symlink()
        assert b"secret" not in path.read_bytes()
    assert_same_transcript(tmp_path / "new" / "shared", source)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "headless"])
def test_a_pretrained_model_gives_the_same_transcript(family, tmp_path):
    save_tiny(family, tmp_path / "source")
    export(tmp_path / "source", tmp_path / "shared", format="harken")
    assert list_files(tmp_path / "shared") == MODEL_FILES
    assert_same_transcript(tmp_path / "shared", tmp_path / "source")


def test_a_phone_model_keeps_its_lexicon_and_says_so(tmp_path, monkeypatch, capsys):
    (tmp_path / "words.txt").write_text("ab A B\nc C\n")
    vocabulary = PhoneVocabulary.of_lexicon(read_lexicon(tmp_path / "words.txt"), ["ab c"])
    save_model(Model(tiny_model().config, vocabulary), tmp_path / "source")
    (tmp_path / "shared").mkdir()
    monkeypatch.chdir(tmp_path / "shared")
    export(tmp_path / "source", ".", format="harken")
    assert "lexicon.txt reveals the whole lexicon (2 pronunciations)" in capsys.readouterr().err
    assert list_files(Path()) == sorted([*MODEL_FILES, "lexicon.txt"])
    assert_same_transcript(".", tmp_path / "source")


def test_a_failed_export_leaves_nothing(tmp_path, monkeypatch):
    def fail_to_save(config, directory):
        raise CannotWrite(directory, "No space left on device")

    monkeypatch.setattr("harken.model.folder.save_config", fail_to_save)
    with pytest.raises(harken.HarkenError, match="No space"):
        export(RELEASED / "format_2", tmp_path / "shared", format="harken")
    assert list_files(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "value"), [("int8", True), ("head", "ctc"), ("offline", True), ("chunk", 0.0), ("check", "dev")]
)
def test_onnx_options_are_rejected(name, value, tmp_path):
    with pytest.raises(harken.HarkenError, match=f"Only --format onnx takes --{name}"):
        export(RELEASED / "format_2", tmp_path / "shared", format="harken", **{name: value})
