from functools import cache

import numpy as np
import pytest
from helpers import say

from harken.audio.channels import find_tracks
from harken.audio.reading import Block
from harken.audio.samples import MIX

RATE = 16_000
FIRST = "The kettle is on. Would you like some tea, or coffee? We have both, and there is cake too."
SECOND = "Nobody answered when I rang, so I left a message, and then I went home."

synthesize_speech = cache(say)


def build_channel(seconds, *events):
    """Return the sum of `events`, each (samples or text, start in seconds, gain in dB)."""
    channel = np.zeros(seconds * RATE, np.float32)
    for sound, start, gain in events:
        samples = synthesize_speech(sound) if isinstance(sound, str) else sound
        channel[round(start * RATE) :][: len(samples)] += samples * 10 ** (gain / 20)
    return channel


def add_echo(source, gain, delay):
    return 10 ** (gain / 20) * np.roll(source, round(delay * RATE))


def select_channels(*channels):
    samples = np.column_stack(channels)
    samples = samples + 2e-5 * np.random.default_rng(0).standard_normal(samples.shape, np.float32)
    blocks = [Block(samples[start : start + 10 * RATE], RATE) for start in range(0, len(samples), 10 * RATE)]
    return {track.channel: track for track in find_tracks(lambda: blocks)}


def get_kept_fraction(track, component):
    """Return the fraction of the energy of `component` that echo muting leaves."""
    return np.sum(np.concatenate([*track.without_echoes([component])]) ** 2) / np.sum(component**2)


def synthesize_interference(kind):
    times = np.arange(5 * RATE) / RATE
    noise = np.random.default_rng(1).uniform(-1, 1, len(times))
    return {
        "burst": noise[: RATE * 3 // 10],
        "clicks": noise * (times % 0.5 < 0.01),
        "dial tone": 0.5 * np.sin(2 * np.pi * 350 * times) + 0.5 * np.sin(2 * np.pi * 440 * times),
        "hold music": np.sin(2 * np.pi * (300 + 110 * (times // 0.25 % 5)) * times) * (1 - times % 0.25 * 3),
    }[kind]


@pytest.mark.parametrize("kind", ["burst", "clicks", "dial tone", "hold music"])
def test_loud_interference_does_not_mute_a_channels_speech(kind):
    first = build_channel(14, (FIRST, 5.5, 0))
    second = build_channel(14, (SECOND, 6, -25))
    tracks = select_channels(first, second + build_channel(14, (synthesize_interference(kind), 0, 0)))
    assert get_kept_fraction(tracks[1], first) == 1
    assert get_kept_fraction(tracks[2], second) == 1


@pytest.mark.parametrize("echo_gain", [-200, -30])
@pytest.mark.parametrize(
    "reply",
    [
        pytest.param([("Yes.", 9, -20)], id="short quiet reply"),
        pytest.param([("Right.", 1.3, -3), ("Okay.", 5, -3)], id="backchannels"),
        pytest.param([(SECOND, 1, 0)], id="simultaneous start"),
        pytest.param([(SECOND, 9, -50)], id="50 dB down"),
    ],
)
def test_a_second_speaker_is_kept_apart_and_not_muted(reply, echo_gain):
    first = build_channel(15, (FIRST, 1, 0))
    second = build_channel(15, *reply)
    tracks = select_channels(first, second + add_echo(first, echo_gain, 0.05))
    assert list(tracks) == [1, 2]
    assert get_kept_fraction(tracks[1], first) > 0.999
    assert get_kept_fraction(tracks[2], second) > 0.99


@pytest.mark.parametrize("copy_gain", [0, -25])
def test_a_speaker_who_starts_after_five_minutes_is_found(copy_gain):
    shared = build_channel(320, *((FIRST, start, 0) for start in range(0, 300, 30)))
    first = shared + build_channel(320, (FIRST, 310, 0))
    second = build_channel(320, (SECOND, 311, 0))
    copy = add_echo(shared, copy_gain, 0)
    tracks = select_channels(first, second + copy)
    assert get_kept_fraction(tracks[1], first) > 0.999
    assert get_kept_fraction(tracks[2], second) > 0.999
    assert get_kept_fraction(tracks[2], copy) < 0.01


@pytest.mark.parametrize(("gain", "delay"), [(-20, 0), (-40, 0.07), (-25, 0.5)])
def test_echo_is_muted_in_both_directions(gain, delay):
    voices = [build_channel(16, (FIRST, 0.5, 0)), build_channel(16, (SECOND, 10, 0))]
    echoes = [add_echo(voice, gain, delay) for voice in reversed(voices)]
    tracks = select_channels(voices[0] + echoes[0], voices[1] + echoes[1])
    for track, voice, echo in zip(tracks.values(), voices, echoes, strict=True):
        assert get_kept_fraction(track, voice) > 0.999
        assert get_kept_fraction(track, echo) < 0.01
        assert track.echo_gain == pytest.approx(gain, abs=2)


@pytest.mark.parametrize("delay", [0, 0.01])
@pytest.mark.parametrize("music_gain", [-15, -25])
def test_one_speaker_with_music_on_one_side_is_mixed(delay, music_gain):
    speech = build_channel(7, (FIRST, 0, 0))
    music = build_channel(7, (synthesize_interference("hold music"), 0, music_gain))
    assert list(select_channels(speech, add_echo(speech, -10, delay) + music)) == [MIX]


@pytest.mark.parametrize("seed", range(4))
def test_two_microphones_in_one_room_are_mixed(seed):
    responses = np.random.default_rng(seed).standard_normal((2, 3000)) * np.exp(-np.arange(3000) / 500)
    voices = [build_channel(14, (FIRST, 0.5, 0)), build_channel(14, (SECOND, 8, 0))]
    channels = [
        voice + 0.3 * np.convolve(other, response / np.linalg.norm(response))[: len(voice)]
        for voice, other, response in zip(voices, reversed(voices), responses, strict=True)
    ]
    assert list(select_channels(*np.float32(channels))) == [MIX]


def test_stereo_with_noise_bursts_on_each_side_is_mixed():
    speech = build_channel(10, (FIRST, 1, -20))
    burst = synthesize_interference("burst")
    tracks = select_channels(*(speech + build_channel(10, (burst, start, 0)) for start in (2, 5)))
    assert list(tracks) == [MIX]


def test_opposite_polarity_is_detected_despite_a_burst():
    speech = build_channel(10, (FIRST, 1, -20))
    burst = build_channel(10, (synthesize_interference("burst"), 0, 0))
    assert list(select_channels(speech + burst, burst - speech)) in ([1], [2])
