import numpy as np
import pytest
import torch
from helpers import SPEECH, needs_speech, say

from harken.audio.pauses import cut_at_pauses
from harken.audio.reading import read_audio
from harken.audio.voice import VoiceDetector
from harken.audio.voice_activity import has_clear_speech


def hiss(seconds):
    return 0.003 * np.random.default_rng(0).standard_normal(seconds * 16_000).astype("f")


def test_cuts_fall_in_pauses_and_lose_nothing():
    tone = np.sin(np.arange(20_800) / 5).astype("f")
    samples = np.tile(np.concatenate([tone, np.zeros(6400, "f")]), 12)
    pieces = [piece.samples for piece in cut_at_pauses([samples], 4, vad=False)]
    np.testing.assert_array_equal(np.concatenate(pieces), samples)
    assert max(map(len, pieces)) <= 4 * 16_000
    assert not any(piece[-1600:].any() for piece in pieces)


@pytest.mark.parametrize("gain", [1, 0.003])
def test_all_speech_is_kept_and_long_pauses_are_not_however_the_audio_arrives(gain):
    speech = say("This sentence is said again and again.")
    parts = [part for pause in (20, 1, 0, 1, 45, 3, 1) for part in (hiss(pause), speech)] + [hiss(9)]
    samples, is_kept = gain * np.concatenate(parts), np.zeros(sum(map(len, parts)), int)
    is_loud = np.concatenate([np.abs(part) > 0.05 for part in parts])
    pieces = list(cut_at_pauses([samples], 8, vad=True))
    for start, piece, *_ in pieces:
        np.testing.assert_array_equal(piece, samples[start : start + len(piece)])
        is_kept[start : start + len(piece)] += 1
    assert is_kept.max() == is_kept[is_loud].min() == 1
    assert is_kept.sum() < 7 * len(speech) + 12 * 16_000
    again = cut_at_pauses(np.array_split(samples, 37), 8, vad=True)
    assert [piece.start for piece in again] == [piece.start for piece in pieces]


def test_the_detector_agrees_with_sileros_own_program():
    loud_hiss = 20 * hiss(1)  # Needs no gain, which Silero's program does not apply.
    samples = np.concatenate([loud_hiss, say("One two three."), loud_hiss])
    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)  # Importing it sets them to one.
    theirs = load_silero_vad(onnx=True)
    expected = theirs.audio_forward(torch.from_numpy(samples)[None], 16_000)[0].numpy()
    np.testing.assert_allclose(VoiceDetector().feed(samples), expected, atol=1e-3)


@needs_speech
def test_real_noise_is_never_surely_speech():
    for path in (SPEECH / "noise" / "train").iterdir():
        assert not any(
            has_clear_speech(piece.speech_probs) for piece in cut_at_pauses([read_audio(path)], 30, vad=True)
        )
