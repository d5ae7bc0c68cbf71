import numpy as np
import pytest
import torch
from helpers import sing, write_wav

import harken


@pytest.fixture(scope="module")
def recognizer(trained):
    return harken.load(trained)


def song(text, rate=16_000):
    return sing(text, np.random.default_rng(0), rate)


def test_paths_arrays_and_lists_give_the_same_text(recognizer, tmp_path):
    samples = song("ab дc", 44_100)
    path = write_wav(tmp_path / "a.wav", samples, 44_100)
    inputs = [
        path,
        str(path),
        samples,
        torch.from_numpy(samples),
        (samples * 32767).astype(np.int16),
        samples / 500,
    ]
    assert [transcript.text for transcript in recognizer.transcribe(inputs, sample_rate=44_100)] == [
        "ab дc"
    ] * 6
    assert recognizer.transcribe(path).text == "ab дc"
    assert recognizer.transcribe([]) == []


@pytest.mark.parametrize("decode", ["joint", "ctc", "attention"])
def test_empty_tiny_and_silent_audio_give_empty_text(recognizer, tmp_path, decode):
    click = np.random.default_rng(0).uniform(-0.5, 0.5, 160)
    inputs = [np.zeros(0), click, song("ab c"), np.zeros(32_000), write_wav(tmp_path / "a.wav", np.zeros(0))]
    texts = [
        transcript.text for transcript in recognizer.transcribe(inputs, sample_rate=16_000, decode=decode)
    ]
    assert texts == ["", "", "ab c", "", ""]


def test_alternatives_are_distinct_and_ranked(recognizer):
    alternatives = recognizer.transcribe(song("ab c"), sample_rate=16_000, nbest=4).alternatives
    assert alternatives[0].text == "ab c"
    assert len({text for text, _ in alternatives}) == len(alternatives) > 1
    assert sorted(alternatives, key=lambda alternative: -alternative.score) == list(alternatives)


def test_a_recording_far_longer_than_any_in_training_keeps_every_word(recognizer):
    sentences = ["abc дb ca", "cд ab bca", "ba cab дa"] * 8
    pause = 0.002 * np.random.default_rng(0).standard_normal(8000)
    samples = np.concatenate([part for sentence in sentences for part in (song(sentence), pause)])
    heard = recognizer.transcribe(samples, sample_rate=16_000).text
    assert heard.replace(" ", "") == "".join(sentences).replace(" ", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "sample_rate"),
        ({"sample_rate": 16}, "sample rate"),
        ({"sample_rate": 16_000, "beam": 0}, "beam"),
        ({"sample_rate": 16_000, "bean": 4}, "did you mean 'beam'"),
        ({"sample_rate": 16_000, "decode": "ctc", "ctc_weight": 0.3}, "no effect"),
    ],
)
def test_mistakes_are_named(recognizer, arguments, cause):
    with pytest.raises(harken.HarkenError, match=cause):
        recognizer.transcribe(song("a"), **arguments)


@pytest.mark.parametrize("decode", ["joint", "ctc"])
def test_word_times_do_not_drift_along_a_recording(recognizer, decode):
    pause, sentence = 0.002 * np.random.default_rng(0).standard_normal(16_000), song("abc дb")
    samples = np.tile(np.concatenate([sentence, pause]), 30)
    words = recognizer.transcribe(samples, sample_rate=16_000, decode=decode).words
    period = len(samples) / 30 / 16_000
    # The first letter sounds from 0.1 s for about 0.13 s.
    starts = [word.start % period for word in words if word.word.startswith("abc")]
    assert len(starts) >= 15 and all(start < 0.3 or start > period - 0.05 for start in starts)
    assert all(0 <= word.confidence <= 1 for word in words)


def test_an_unreadable_recording_gives_its_error_in_its_place(recognizer, tmp_path):
    good = write_wav(tmp_path / "a.wav", song("ab c"))
    first, missing, last = recognizer.try_each([good, tmp_path / "b.wav", good])
    assert first.text == last.text == "ab c" and "b.wav" in str(missing)
