from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from harken.cli.main import app
from harken.cli.options import Recognition
from harken.transcript.transcript import Alternative, Transcript, Word


@pytest.mark.parametrize(
    ("confidences", "options", "expected_count"),
    [
        ([0.3] * 8, [], 1),
        ([0.9] * 7 + [0.1], [], 0),
        ([0.3] * 2, [], 0),
        ([0.3] * 8, ["--language", "en"], 0),
        ([0.3] * 8, ["--model", "model"], 0),
    ],
)
def test_low_confidence_of_the_default_model_gives_one_warning(
    monkeypatch, confidences, options, expected_count
):
    words = tuple(Word("a", index, index + 1, confidence) for index, confidence in enumerate(confidences))
    transcript = Transcript((Alternative("a", 0),), len(words), words=words)
    recognizer = SimpleNamespace(try_each=lambda paths, **_: [transcript] * len(paths))
    monkeypatch.setattr(Recognition, "load", lambda _: recognizer)
    result = CliRunner().invoke(app, ["transcribe", "a.wav", "b.wav", "--quiet", *options])
    assert result.exit_code == 0
    assert result.stdout == "a\na\n"
    assert result.stderr.count("--language CODE selects Whisper") == expected_count
