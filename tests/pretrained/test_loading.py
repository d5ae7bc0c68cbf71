import json

import huggingface_hub
import numpy as np
import pytest
from helpers import SPEECH, needs_speech, say
from tiny_checkpoints import save_tiny

import harken
from harken.pretrained.loading import default_model

WHISPER = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def whisper():
    return harken.load(WHISPER)


def no_network(*arguments, **options):
    raise OSError("no network")


def test_a_downloaded_model_opens_offline_and_is_named(whisper, monkeypatch, capsys):
    for function in ("hf_hub_download", "list_repo_files"):
        monkeypatch.setattr(huggingface_hub, function, no_network)
    assert harken.load(WHISPER).name == WHISPER
    assert WHISPER in capsys.readouterr().err


def test_the_language_picks_the_default_model():
    assert [default_model(code).split("/")[0] for code in (None, "uk", "ja")] == [
        "nvidia",
        "nvidia",
        "openai",
    ]


def test_whisper_detects_the_language_or_takes_the_one_given(whisper):
    speech = say("Hello, how are you today? I hope that you are well.")
    detected, told = (whisper.transcribe(speech, sample_rate=16_000, language=code) for code in (None, "RU"))
    assert detected.language == "en" and "how are you" in detected.text.lower()
    assert told.language == "ru" and told.text != detected.text
    with pytest.raises(harken.HarkenError, match="does not know the language xx"):
        whisper.transcribe(speech, sample_rate=16_000, language="xx")


@needs_speech
def test_recordings_in_one_batch_keep_their_own_languages(whisper):
    paths = [min((SPEECH / corpus / "dev").iterdir()) for corpus in ("russian", "librispeech")]
    russian, english = whisper.transcribe(paths)
    assert (russian.language, english.language) == ("ru", "en")
    assert english.text.isascii() and not russian.text.isascii()


def test_silence_and_noise_give_no_text_and_do_not_shift_the_times(whisper):
    noise = 0.02 * np.random.default_rng(0).standard_normal(50 * 16_000).astype("f")
    speech = say("Hello, how are you today?")
    quiet, noisy, alone, late = whisper.transcribe(
        [np.zeros(160_000), noise, speech, np.concatenate([noise, speech, noise])], sample_rate=16_000
    )
    assert quiet.text == noisy.text == "" and len(late.words) == len(alone.words) == 5
    assert [word.end - 50 for word in late.words[:-1]] == pytest.approx(
        [word.end for word in alone.words[:-1]], abs=0.2
    )


def test_a_language_is_refused_by_a_model_that_cannot_honour_it(trained):
    with pytest.raises(harken.HarkenError, match="does not say what language"):
        harken.load(trained, language="en")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "can run code"),
        ("model.safetensors", "short", "damaged"),
        ("tokenizer.json", None, "tokenizer.json"),
        ("tokenizer.json", "{}", "incomplete"),
        ("config.json", {"model_type": "bert"}, "describes a bert model"),
        ("config.json", {"vocab_size": 5}, "do not fit"),
        ("config.json", {"encoder_config": 3}, "do not fit"),
    ],
)
def test_a_broken_folder_is_refused_with_the_cause(tmp_path, file, content, cause):
    save_tiny("parakeet_ctc", tmp_path)
    if isinstance(content, dict):
        content = json.dumps(json.loads((tmp_path / file).read_text()) | content)
    (tmp_path / file).unlink()
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(harken.HarkenError, match=cause):
        harken.load(tmp_path)


def test_a_model_without_a_head_is_only_for_adapting(tmp_path):
    save_tiny("headless", tmp_path)
    with pytest.raises(harken.HarkenError, match="--from"):
        harken.load(tmp_path)


def test_a_piece_with_more_labels_than_the_decoder_has_steps_loses_no_words(whisper, monkeypatch):
    pause = np.zeros(8000, "f")
    speech = np.concatenate(
        [say("Hello, how are you today?"), pause, say("I hope that you are well."), pause] * 2
    )
    monkeypatch.setattr(whisper.model.attention, "most_labels", 20)
    text = whisper.transcribe(speech, sample_rate=16_000, language="en").text.lower()
    assert text.count("how are you") == text.count("hope") == 2
