"""Finding the steps in which a channel holds only a copy of another channel's sound.

A copy is recognized by the fine structure of its spectrogram, which follows the source's at one delay.
Such windows give the echo path's delay and gains. A step is echo if that path predicts all of its power.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from harken.audio.samples import SAMPLE_RATE, Samples

STEPS_PER_SECOND = 25

_HOP = SAMPLE_RATE // STEPS_PER_SECOND
_FFT_SIZE = 1024
_BAND_BINS = 4  # 62.5 Hz, which resolves the harmonics of a voice.
_FIRST_BIN, _LAST_BIN = 8, 248  # 125 to 3875 Hz.
_MIN_POWER = 1e-11  # Of a band, near the quantization noise of 16-bit audio.

_BLOCK_STEPS = STEPS_PER_SECOND  # A window is a block and half a block on each side.
_MIN_DELAY_STEPS, _MAX_DELAY_STEPS = -1, 20
_MIN_ACTIVE_STEPS, _MIN_ACTIVE_CELLS = 10, 40  # For a window's correlation to mean something.
_MIN_CORRELATION = 0.5
_CONCLUSIVE_CORRELATION = 0.85  # A lower one counts only if other windows have the same delay and gain.
_MIN_AGREEING_WINDOWS = 3
_NEIGHBOR_COUNT = 5  # The nearest windows whose gains are pooled.
_TAIL_STEPS = 10  # Of reverberation.
_GUARD_STEPS = 4  # Kept on each side of a channel's own sound.
_MAX_EXCESS_BAND_FRACTION, _MAX_EXCESS_POWER_FRACTION = 0.1, 0.3

_ACTIVE_DB = 10  # Above a band's noise floor.
_GAIN_TOLERANCE_DB = 6
_EQUAL_GAIN_DB = 1
_MAX_EXTRAPOLATED_GAIN_DB = (
    -10
)  # A louder path could explain other speech, so it needs evidence in each block.
_EXCESS_DB = 8  # Above the prediction.
_BACKGROUND_DB = 20  # Below a channel's own voice.
_ECHO_MARGIN_DB = 3
_TAIL_DECAY_DB = 3  # Per step.

Spectrogram = NDArray[np.float32]  # (steps, bands), in dB.
StepMask = NDArray[np.bool_]  # (steps,)


class _EchoPath(NamedTuple):
    """The estimate from one window."""

    block_index: int
    delay: int  # In steps.
    correlation: float
    gain: float  # In dB.
    band_gains: NDArray[np.float32]  # (bands,), in dB.


def compute_spectrogram(parts: Iterable[Samples]) -> Spectrogram:
    window = (np.hanning(_FFT_SIZE) / _FFT_SIZE).astype(np.float32)
    buffer = np.zeros((_FFT_SIZE - _HOP) // 2, np.float32)  # Centers each window on its step.
    rows = [np.zeros((0, (_LAST_BIN - _FIRST_BIN) // _BAND_BINS), np.float32)]
    for samples in parts:
        buffer = np.concatenate([buffer, samples])
        if len(buffer) >= _FFT_SIZE:
            frames = sliding_window_view(buffer, _FFT_SIZE)[::_HOP]  # (steps, FFT size)
            power = np.abs(np.fft.rfft(frames * window)[:, _FIRST_BIN:_LAST_BIN]) ** 2  # (steps, bins)
            rows.append(10 * np.log10(power.reshape(len(frames), -1, _BAND_BINS).sum(axis=2) + _MIN_POWER))
            buffer = buffer[len(frames) * _HOP :]
    return np.concatenate(rows)


def find_echo_masks(spectrograms: Mapping[int, Spectrogram]) -> dict[int, StepMask]:
    """Return, for each channel, the steps that hold only copies of unmasked sound on the other channels."""
    masks = {channel: np.zeros(len(spectrogram), bool) for channel, spectrogram in spectrograms.items()}
    for channel in sorted(spectrograms, reverse=True):
        for source in spectrograms.keys() - {channel}:
            # Of two equally loud copies, the one on the lower channel is the source.
            max_gain = _EQUAL_GAIN_DB if source < channel else -_EQUAL_GAIN_DB
            masks[channel] |= _find_echo(spectrograms[channel], spectrograms[source], masks[source], max_gain)
    return masks


def estimate_leak_gains(target: Spectrogram, source: Spectrogram, max_delay: int) -> list[float]:
    """Return the gain in dB of each window in which `target` copies `source` within `max_delay` steps."""
    if len(target) < _MIN_ACTIVE_STEPS:
        return []
    paths = _select_consistent(_estimate_paths(target, source, _estimate_noise_floor(target)))
    return [path.gain for path in paths if path.delay <= max_delay]


def estimate_echo_gain(
    levels: NDArray[np.float32], source_levels: NDArray[np.float32], is_echo: StepMask
) -> float | None:
    """Return the echo's peak level relative to its source's in dB, or None if `is_echo` has too few steps."""
    if is_echo.sum() < _MIN_ACTIVE_STEPS:
        return None
    starts, ends = np.flatnonzero(np.diff(is_echo, prepend=False, append=False)).reshape(-1, 2).T
    gains = [
        levels[start:end].max() - source_levels[max(0, start - _MAX_DELAY_STEPS) : end].max()
        for start, end in zip(starts, ends, strict=True)
    ]
    # A run that lacks the echo of its source's peak underestimates the gain.
    return float(np.percentile(np.repeat(gains, ends - starts), 75))


def dilate_steps[Value: np.generic](values: NDArray[Value], radius: int) -> NDArray[Value]:
    """Return the maximum within `radius` steps of each step."""
    return sliding_window_view(np.pad(values, radius, mode="edge"), 2 * radius + 1).max(axis=1)


def _find_echo(
    target: Spectrogram, source: Spectrogram, is_source_masked: StepMask, max_gain: float
) -> StepMask:
    is_echo = np.zeros(len(target), bool)
    if len(target) < _MIN_ACTIVE_STEPS:
        return is_echo
    noise_floor = _estimate_noise_floor(target)  # (bands,)
    block_count = -(-len(target) // _BLOCK_STEPS)
    estimates = _estimate_paths(target, source, noise_floor)
    paths = _select_consistent([path for path in estimates if path.gain < max_gain])
    if not paths:
        return is_echo

    # Sound that is masked on the source channel must survive on this one.
    source = np.where(is_source_masked[:, None], np.float32(10 * np.log10(_MIN_POWER)), source)
    upper_bound = _add_reverberation(source)
    is_unexplained = np.zeros(len(target), bool)
    echo_levels = np.full(len(target), -np.inf, np.float32)
    for block_index in range(block_count):
        index = bisect_left(paths, block_index, key=lambda path: path.block_index)
        nearby = paths[max(0, index - _NEIGHBOR_COUNT) : index + _NEIGHBOR_COUNT]
        neighbors = sorted(nearby, key=lambda path: abs(path.block_index - block_index))[:_NEIGHBOR_COUNT]
        nearest = neighbors[0]
        if nearest.gain > _MAX_EXTRAPOLATED_GAIN_DB and nearest.block_index != block_index:
            continue
        band_gains = np.median(
            [path.band_gains for path in neighbors if _is_same_path(path, nearest)], axis=0
        )
        steps = np.arange(block_index * _BLOCK_STEPS, min((block_index + 1) * _BLOCK_STEPS, len(target)))
        source_steps = np.clip(steps - nearest.delay, 0, len(source) - 1)
        echo_bound = upper_bound[source_steps] + band_gains  # (steps, bands)
        is_unexplained[steps] = _find_excess_steps(target[steps], np.maximum(echo_bound, noise_floor))
        prediction = source[source_steps] + band_gains  # (steps, bands)
        if _is_path_present(target[steps], prediction, noise_floor):
            echo_levels[steps] = _sum_bands(prediction)
            is_echo[steps] = (echo_bound > noise_floor + _ACTIVE_DB / 2).any(axis=1)
    if is_unexplained.any():
        # Breath or typing would otherwise keep the louder echo around it.
        levels = _sum_bands(target)
        is_faint = levels < np.percentile(levels[is_unexplained], 75) - _BACKGROUND_DB
        is_unexplained &= ~(is_faint & (levels < dilate_steps(echo_levels, _GUARD_STEPS) + _ECHO_MARGIN_DB))
    is_own_sound = is_unexplained & (np.roll(is_unexplained, 1) | np.roll(is_unexplained, -1))
    return is_echo & ~dilate_steps(is_own_sound, _GUARD_STEPS)


def _sum_bands(spectrogram: Spectrogram) -> NDArray[np.float32]:  # (steps,), in dB.
    return 10 * np.log10((10 ** (spectrogram / 10)).sum(axis=1))


def _estimate_noise_floor(spectrogram: Spectrogram) -> NDArray[np.float32]:
    """Return each band's mean level over the quietest tenth of the steps."""
    levels = spectrogram.mean(axis=1)
    return spectrogram[levels <= np.percentile(levels, 10)].mean(axis=0)


def _estimate_paths(
    target: Spectrogram, source: Spectrogram, noise_floor: NDArray[np.float32]
) -> list[_EchoPath]:
    block_indices = range(-(-len(target) // _BLOCK_STEPS))
    return [path for index in block_indices if (path := _estimate_path(target, source, noise_floor, index))]


def _estimate_path(
    target: Spectrogram, source: Spectrogram, noise_floor: NDArray[np.float32], block_index: int
) -> _EchoPath | None:
    """Return the path that best explains a window of `target`, if their spectrograms correlate."""
    start = block_index * _BLOCK_STEPS - _BLOCK_STEPS // 2
    steps = np.arange(max(start, 0), min(start + 2 * _BLOCK_STEPS, len(target)))
    is_active = target[steps] > noise_floor + _ACTIVE_DB  # (steps, bands)
    has_sound = is_active.sum(axis=1) >= 2
    if has_sound.sum() < _MIN_ACTIVE_STEPS or is_active.sum() < _MIN_ACTIVE_CELLS:
        return None
    steps = steps[has_sound]
    is_active = is_active[has_sound]
    delays = np.arange(_MIN_DELAY_STEPS, _MAX_DELAY_STEPS + 1)
    delayed = source.take(steps - delays[:, None], axis=0, mode="clip")  # (delays, steps, bands)
    target_detail = _remove_means(target[steps], is_active).ravel()
    source_detail = _remove_means(delayed, is_active).reshape(len(delays), -1)
    norms = np.linalg.norm(source_detail, axis=1) * np.linalg.norm(target_detail)
    correlations = source_detail @ target_detail / (norms + 1e-6)  # (delays,)
    best = int(correlations.argmax())
    if correlations[best] < _MIN_CORRELATION:
        return None
    differences = target[steps] - delayed[best]  # (steps, bands)
    gain = float(np.median(differences[is_active]))
    # Each band's mean is shrunk toward `gain`, since it may have few active cells.
    band_gains = gain + ((differences - gain) * is_active).sum(axis=0) / (is_active.sum(axis=0) + 2)
    return _EchoPath(block_index, int(delays[best]), float(correlations[best]), gain, band_gains)


def _remove_means(levels: NDArray[np.float32], is_active: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Subtract each band's mean and each step's mean over the active cells, and zero the other cells.

    What two voices share, the spectral slope and the rhythm of syllables, is mostly in those means.
    """
    weights = is_active.astype(np.float32)  # (steps, bands)
    for axis in (-2, -1, -2):
        counts = np.maximum(weights.sum(axis=axis, keepdims=True), 1)
        means: NDArray[np.float32] = np.divide((levels * weights).sum(axis=axis, keepdims=True), counts)
        levels = levels - means
    return levels * weights


def _is_same_path(first: _EchoPath, second: _EchoPath) -> bool:
    return abs(first.delay - second.delay) <= 1 and abs(first.gain - second.gain) <= _GAIN_TOLERANCE_DB


def _select_consistent(paths: list[_EchoPath]) -> list[_EchoPath]:
    """Keep the paths that are conclusive alone or that agree with enough of their neighbors in time."""
    selected = []
    for index, path in enumerate(paths):
        neighbors = paths[max(0, index - _NEIGHBOR_COUNT) : index + _NEIGHBOR_COUNT + 1]
        agreeing_count = sum(_is_same_path(path, neighbor) for neighbor in neighbors)
        if path.correlation >= _CONCLUSIVE_CORRELATION or agreeing_count >= _MIN_AGREEING_WINDOWS:
            selected.append(path)
    return selected


def _add_reverberation(source: Spectrogram) -> Spectrogram:
    """Return an upper bound of `source` after a delay error of one step and a room's decay."""
    bound = source.copy()
    np.maximum(bound[:-1], source[1:], out=bound[:-1])
    for age in range(1, _TAIL_STEPS + 1):
        np.maximum(bound[age:], source[:-age] - _TAIL_DECAY_DB * (age - 1), out=bound[age:])
    return bound


def _find_excess_steps(levels: Spectrogram, bound: Spectrogram) -> StepMask:
    """Return the steps in which many bands, or bands with much of the power, are well above `bound`."""
    is_excess = levels > bound + _EXCESS_DB  # (steps, bands)
    power = 10 ** (levels / 10)
    power_fraction = (power * is_excess).sum(axis=1) / power.sum(axis=1)
    return (is_excess.mean(axis=1) > _MAX_EXCESS_BAND_FRACTION) | (
        power_fraction > _MAX_EXCESS_POWER_FRACTION
    )


def _is_path_present(levels: Spectrogram, prediction: Spectrogram, noise_floor: NDArray[np.float32]) -> bool:
    """Return False if `levels` lack the echo in `prediction`, as after an echo canceller converges."""
    is_predicted = prediction > noise_floor + _ACTIVE_DB
    if is_predicted.sum() < _MIN_ACTIVE_CELLS:
        return True
    return bool(np.median((levels - prediction)[is_predicted]) > -_GAIN_TOLERANCE_DB)
