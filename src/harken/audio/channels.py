"""Deciding what to do with a recording's channels: mix them, take one, or keep them apart."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.audio.channel_levels import DELAY_STEPS, MIN_WORD_STEPS, SEPARATION_DB, ChannelLevels
from harken.audio.echo import (
    STEPS_PER_SECOND,
    StepMask,
    compute_spectrogram,
    dilate_steps,
    estimate_echo_gain,
    estimate_leak_gains,
    find_echo_masks,
)
from harken.audio.reading import Block, Flawed, decode, one_channel, read_header
from harken.audio.samples import MIX, SAMPLE_RATE, Samples
from harken.files import file_version

_NEGLIGIBLE_DB = 50  # A copy this far below the loudest channel adds nothing to a mix.
_VAD_THRESHOLD = 0.5
_CLEAR_THRESHOLD = 0.95
# A corpus refuses a file with speech on two channels, so a distant murmur on one must not count as speech.
_FAINT_DB = 25
_MIN_GAIN_RANGE_DB = 6  # Between the gains of two speakers at different positions.

Blocks = Callable[[], Iterable[Block]]  # Reads a recording from its start.
Watch = Callable[[Iterable[Block]], Iterable[Block]]  # Passes it on, and may cut it short.


class Track(NamedTuple):
    """A channel to listen to."""

    channel: int
    has_speech: bool = True  # By the VAD, which can miss song or whispers.
    echoes: StepMask | None = None  # The steps that hold only a copy of another channel.
    levels: NDArray[np.float16] | None = None  # (steps,), in dB. Only if channels are kept apart.
    echo_gain: float | None = None  # In dB relative to the other channels, if this one has their echo.

    def without_echoes(self, parts: Iterable[Samples]) -> Iterator[Samples]:
        return _mute_steps(parts, self.echoes)

    def get_level(self, start: float, end: float) -> float:
        """Return the peak level in dB between two times in seconds."""
        assert self.levels is not None
        steps = np.arange(int(start * STEPS_PER_SECOND), int(max(start, end) * STEPS_PER_SECOND) + 1)
        return float(self.levels.take(steps, mode="clip").max())


def tracks_of_file(path: Path, watch: Watch | None = None, track: int | None = None) -> list[Track]:
    """The answer is remembered, unless the reading goes through `watch`."""
    if read_header(path, track).channels == 1:
        return [Track(MIX)]
    if watch is None:
        return _tracks_of_file(path, track, *file_version(path))
    return find_tracks(lambda: watch(_as_far_as_it_goes(path, track)))


@lru_cache(maxsize=2**16)
def _tracks_of_file(path: Path, track: int | None, *_version: int) -> list[Track]:
    return find_tracks(partial(_as_far_as_it_goes, path, track))


def _as_far_as_it_goes(path: Path, track: int | None) -> Iterator[Block]:
    with suppress(Flawed):
        yield from decode(path, track=track)


def find_tracks(blocks: Blocks) -> list[Track]:
    """Return the channels to decode: several only if they carry different sound."""
    levels = ChannelLevels(blocks())
    if levels.step_count <= MIN_WORD_STEPS:
        return [Track(MIX)]
    audible = levels.sort_by_level()
    # Speech in loud noise does not rise above the noise floor, so there the VAD decides.
    candidates = [channel for channel in audible if levels.has_activity(channel)]
    if candidates:
        candidates += [
            channel for channel in audible if channel not in candidates and _has_speech(blocks, channel)
        ]

    distinct: list[int] = []
    for channel in candidates:
        if all(_is_distinct(blocks, levels, channel, other) for other in distinct):
            distinct.append(channel)
    if len(distinct) > 1:
        return _separate_channels(blocks, levels, sorted(distinct))

    if not audible:
        return [Track(MIX)]
    loudest = (candidates or audible)[0]
    min_level = levels.typical_levels[loudest] - _NEGLIGIBLE_DB
    is_alone = sum(levels.typical_levels[channel] > min_level for channel in candidates) == 1
    return [Track(loudest if is_alone or levels.is_cancelled_in_mix(loudest) else MIX)]


def _is_distinct(blocks: Blocks, levels: ChannelLevels, first: int, second: int) -> bool:
    """Return whether two channels carry different sound, which averaging them could mask."""
    is_balanced = levels.is_balanced(first, second)
    estimates = levels.find_exclusive_steps(first, second)
    # Where channels share their sound, what only one has may be wind, reverberation or a panned instrument.
    if _has_exclusive_speech(blocks, estimates, _VAD_THRESHOLD):
        leak_gains = _measure_leak_gains(blocks, first, second) if is_balanced else []
        if _is_one_room(leak_gains):
            return False
        return not _has_shared_source(leak_gains) or _has_exclusive_speech(
            blocks, estimates, _CLEAR_THRESHOLD
        )
    has_envelopes = levels.has_activity(first) and levels.has_activity(second)
    is_uncorrelated = (has_envelopes or not is_balanced) and not levels.is_correlated(first, second)
    # Music or noise on one side hides the correlation of a voice that is on both.
    if is_uncorrelated and not _has_shared_source(_measure_leak_gains(blocks, first, second)):
        return True
    if not estimates or is_balanced:
        return False
    # For voices that the VAD does not detect, the levels decide.
    return not any(_has_speech(blocks, channel, threshold=_CLEAR_THRESHOLD) for channel in (first, second))


def _has_exclusive_speech(blocks: Blocks, estimates: list[dict[int, StepMask]], threshold: float) -> bool:
    """Return whether, by one of `estimates`, both channels have speech in their exclusive steps."""
    return any(
        all(
            _has_speech(blocks, channel, ~dilate_steps(mask, 1), threshold) for channel, mask in masks.items()
        )
        for masks in estimates
    )


def _measure_leak_gains(blocks: Blocks, first: int, second: int) -> list[float]:
    """Return the gain in dB from `first` to `second` in each window in which they have the same sound."""
    source, target = (compute_spectrogram(one_channel(blocks(), channel)) for channel in (first, second))
    reverse_gains = estimate_leak_gains(source, target, DELAY_STEPS)
    return estimate_leak_gains(target, source, DELAY_STEPS) + [-gain for gain in reverse_gains]


def _has_shared_source(leak_gains: list[float]) -> bool:
    return any(abs(gain) < SEPARATION_DB for gain in leak_gains)


def _is_one_room(leak_gains: list[float]) -> bool:
    """Return whether two sources each reach both channels, with under SEPARATION_DB of mean separation."""
    return bool(leak_gains) and _MIN_GAIN_RANGE_DB < max(leak_gains) - min(leak_gains) < 2 * SEPARATION_DB


def _separate_channels(blocks: Blocks, levels: ChannelLevels, channels: list[int]) -> list[Track]:
    masks = find_echo_masks(
        {channel: compute_spectrogram(one_channel(blocks(), channel)) for channel in channels}
    )
    min_level = max(levels.typical_levels[channel] for channel in channels) - _FAINT_DB
    has_clear_speech = {
        channel: _has_speech(blocks, channel, masks[channel], _CLEAR_THRESHOLD) for channel in channels
    }
    tracks = []
    for channel in channels:
        # Without clear speech on any channel, as in song, the VAD cannot rule one out.
        has_speech = has_clear_speech[channel] or not any(has_clear_speech.values())
        if not has_speech and levels.typical_levels[channel] >= min_level:
            has_speech = _has_speech(blocks, channel, masks[channel])
        channel_levels = levels.levels[channel]  # (steps,)
        other_levels = levels.levels[[other for other in channels if other != channel]].max(axis=0)
        echo_gain = estimate_echo_gain(channel_levels, other_levels, masks[channel][: levels.step_count])
        tracks.append(
            Track(channel, has_speech, masks[channel], channel_levels.astype(np.float16), echo_gain)
        )
    return tracks


def _has_speech(
    blocks: Blocks, channel: int, is_muted: StepMask | None = None, threshold: float = _VAD_THRESHOLD
) -> bool:
    """Return whether the VAD's probability exceeds `threshold` in two consecutive steps."""
    # It needs torch, which reading a corpus otherwise does not.
    from harken.audio.pauses import cut_at_pauses

    for piece in cut_at_pauses(_mute_steps(one_channel(blocks(), channel), is_muted), 10, vad=True):
        is_speech = piece.speech_probs > threshold
        if (is_speech[1:] & is_speech[:-1]).any():
            return True
    return False


def _mute_steps(parts: Iterable[Samples], is_muted: StepMask | None) -> Iterator[Samples]:
    start = 0
    for samples in parts:
        end = start + len(samples)
        if is_muted is not None and len(is_muted):
            steps = np.arange(start, end) * STEPS_PER_SECOND // SAMPLE_RATE
            samples = samples * ~is_muted.take(steps, mode="clip")
        start = end
        yield samples
