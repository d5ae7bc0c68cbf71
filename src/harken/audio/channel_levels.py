"""The level of each channel over time, and whether two channels carry the same sound.

No comparison depends on a channel's peak level, which a click, a tone or hold music could set.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from harken.audio.echo import STEPS_PER_SECOND, StepMask, dilate_steps
from harken.audio.reading import Block
from harken.audio.samples import MIX, pick_channel

MIN_WORD_STEPS = 6

_MIN_EXCLUSIVE_STEPS = 3
DELAY_STEPS = 2  # Between two microphones.
_ECHO_STEPS = 12  # The delay of a telephone line's echo.
_CHANGE_STEPS = 3
_MIN_CORRELATION = 0.35
_DELAY_PENALTY = 0.3  # On the correlation: each delay that is tried is another chance of a coincidence.
_MIN_CANCELLED_FRACTION = 0.2

_SILENCE_DB = -100  # Relative to full scale. A step of 16-bit audio is -90 dB.
_ACTIVE_DB, _INACTIVE_DB = 10, 6  # Above a channel's noise floor.
_ENVELOPE_RANGE_DB = 25  # Below a channel's typical level.
SEPARATION_DB = 15
_GAIN_OFFSETS_DB = (-10, 10, -20, 20, -30, 30)  # Between two channels.
_CANCELLATION_DB = 12


class ChannelLevels:
    """Rows of every array are indexed by channel number, and row MIX is the mean of the channels."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        powers = list(_compute_powers(blocks)) or [np.zeros((2, 0), np.float32)]
        self.levels = 10 * np.log10(np.concatenate(powers, axis=1) + 1e-12)  # (1 + channels, steps), in dB.
        self.channel_count = len(self.levels) - 1
        self.step_count = self.levels.shape[1]
        if not self.step_count:
            return
        self._noise_floors = np.maximum(np.percentile(self.levels, 10, axis=1), _SILENCE_DB)
        self._is_active = self.levels > self._noise_floors[:, None] + _ACTIVE_DB  # (1 + channels, steps)
        self._peaks = [dilate_steps(levels, DELAY_STEPS) for levels in self.levels]
        self.typical_levels = [
            float(np.percentile(levels[is_active] if is_active.any() else levels, 75))
            for levels, is_active in zip(self.levels, self._is_active, strict=True)
        ]

    def sort_by_level(self) -> list[int]:
        """Return the channels that are not digital silence, the loudest first."""
        channels = range(1, self.channel_count + 1)
        audible = [
            channel for channel in channels if self.typical_levels[channel] > _SILENCE_DB + _INACTIVE_DB
        ]
        return sorted(audible, key=lambda channel: -self.typical_levels[channel])

    def has_activity(self, channel: int) -> bool:
        """Return whether `channel` rises above its noise floor for at least the duration of a word."""
        return bool(self._is_active[channel].sum() >= MIN_WORD_STEPS)

    def is_correlated(self, first: int, second: int) -> bool:
        """Return whether the levels of two channels rise and fall together."""
        changes = []
        for channel in (first, second):
            envelope = np.maximum(self.levels[channel], self.typical_levels[channel] - _ENVELOPE_RANGE_DB)
            change = envelope[_CHANGE_STEPS:] - envelope[:-_CHANGE_STEPS]
            changes.append(change / (np.linalg.norm(change) + 1e-9))
        return any(
            changes[0] @ np.roll(changes[1], delay) >= _MIN_CORRELATION + (_DELAY_PENALTY if delay else 0)
            for delay in range(-DELAY_STEPS, DELAY_STEPS + 1)
        )

    def is_balanced(self, first: int, second: int) -> bool:
        """Return whether two channels are usually at similar levels, as in a stereo recording."""
        is_active = self._is_active[first] | self._is_active[second]
        differences = np.abs(self.levels[first] - self.levels[second])
        return bool(np.median(differences[is_active] if is_active.any() else differences) < SEPARATION_DB)

    def find_exclusive_steps(self, first: int, second: int) -> list[dict[int, StepMask]]:
        """Return estimates of the steps in which each channel has sound that the other cannot explain."""
        turns = [{first: self._find_solo_steps(first, second), second: self._find_solo_steps(second, first)}]
        turns += [
            {
                first: self._find_dominant_steps(first, second, gain_offset),
                second: self._find_dominant_steps(second, first, -gain_offset),
            }
            for gain_offset in _GAIN_OFFSETS_DB
        ]
        estimates = [max(turns, key=_get_min_step_count)]
        if not self.is_balanced(first, second):
            estimates += [self._find_backchannels(first, second), self._find_backchannels(second, first)]
        return [masks for masks in estimates if _get_min_step_count(masks) >= _MIN_EXCLUSIVE_STEPS]

    def is_cancelled_in_mix(self, channel: int) -> bool:
        """Return whether averaging the channels would attenuate `channel`, as opposite polarity does."""
        loss = self.levels[channel] - self.levels[MIX] - 20 * np.log10(self.channel_count / 2)
        if self.has_activity(channel):
            loss = loss[self._is_active[channel]]
        return bool(np.mean(loss > _CANCELLATION_DB) > _MIN_CANCELLED_FRACTION)

    def _find_backchannels(self, source: int, target: int) -> dict[int, StepMask]:
        """Return the steps in which `source` dominates, and those in which `target` exceeds its echo."""
        is_dominant = self._find_dominant_steps(source, target, 0)
        if not is_dominant.any():
            return {source: is_dominant}
        source_peaks = dilate_steps(self.levels[source], _ECHO_STEPS)
        echo_gain = np.median((dilate_steps(self.levels[target], _ECHO_STEPS) - source_peaks)[is_dominant])
        is_above_echo = self.levels[target] > source_peaks + echo_gain + SEPARATION_DB
        return {source: is_dominant, target: self._is_active[target] & is_above_echo}

    def _find_solo_steps(self, channel: int, other: int) -> StepMask:
        """Return the steps in which `channel` is active and `other` is at its noise floor or far below."""
        is_other_inactive = self._peaks[other] < self._noise_floors[other] + _INACTIVE_DB
        return (self._is_active[channel] & is_other_inactive) | self._find_dominant_steps(channel, other, 0)

    def _find_dominant_steps(self, channel: int, other: int, gain_offset: float) -> StepMask:
        """Return the steps in which `channel` is far above `other` raised by `gain_offset` dB."""
        is_dominant = self.levels[channel] > self._peaks[other] + gain_offset + SEPARATION_DB
        return self._is_active[channel] & is_dominant


def _get_min_step_count(masks: dict[int, StepMask]) -> int:
    return min(int(mask.sum()) for mask in masks.values())


def _compute_powers(blocks: Iterable[Block]) -> Iterator[NDArray[np.float32]]:  # (1 + channels, steps)
    buffer = None
    sample_count = 0
    step_count = 0
    for channels, rate in blocks:
        samples = np.vstack([pick_channel(channels), channels.T])  # (1 + channels, samples)
        buffer = samples if buffer is None else np.concatenate([buffer, samples], axis=1)
        # Steps start at exact times, since `rate` need not be a multiple of STEPS_PER_SECOND.
        buffer_start = step_count * rate // STEPS_PER_SECOND
        sample_count += len(channels)
        steps = np.arange(step_count, sample_count * STEPS_PER_SECOND // rate + 1)
        starts = steps * rate // STEPS_PER_SECOND - buffer_start
        if len(steps) > 1:
            windows = np.lib.stride_tricks.sliding_window_view(buffer, rate // STEPS_PER_SECOND, axis=1)
            yield windows[:, starts[:-1]].var(axis=2)
        buffer = buffer[:, starts[-1] :]
        step_count = int(steps[-1])
