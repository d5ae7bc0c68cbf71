"""Decisions made from the VAD's speech probabilities. A step is one VAD frame of 32 ms."""

import numpy as np
from numpy.typing import NDArray

from harken.audio.samples import SAMPLE_RATE, Samples
from harken.audio.voice import STEP

STEP_SECONDS = STEP / SAMPLE_RATE
SPEECH_THRESHOLD = 0.5
MARGIN_STEPS = 32  # One second on each side of speech counts as its context.

_HYSTERESIS_THRESHOLD = 0.1
_MIN_STEPS_ABOVE_THRESHOLD = 2

Probabilities = NDArray[np.float32]  # (steps,)
Mask = NDArray[np.bool_]  # (steps,)


def detect_speech(speech_probs: Probabilities) -> Mask:
    """Mark the runs above the hysteresis threshold in which some steps exceed `SPEECH_THRESHOLD`."""
    run_ids = np.cumsum(speech_probs < _HYSTERESIS_THRESHOLD)
    counts = np.bincount(run_ids, speech_probs > SPEECH_THRESHOLD)
    return (speech_probs >= _HYSTERESIS_THRESHOLD) & (counts[run_ids] >= _MIN_STEPS_ABOVE_THRESHOLD)


def has_clear_speech(speech_probs: Probabilities) -> bool:
    """Return whether the VAD is certain of half a second or, for a single word, has a distinct peak."""
    if np.sum(speech_probs > 0.99) >= 16:
        return True
    is_speech = detect_speech(speech_probs)
    if not is_speech.any():
        return False
    peak = smooth_values(speech_probs, np.ones(5)).max()
    return bool(peak >= 0.95 and speech_probs[is_speech].mean() >= 0.55)


def add_margin(mask: Mask) -> Mask:
    """Extend each run of `mask` by `MARGIN_STEPS` on both sides."""
    return smooth_values(mask, np.ones(2 * MARGIN_STEPS + 1)) > 0


def find_runs(mask: Mask) -> list[tuple[int, int]]:
    """Return the start index and exclusive end index of each run of True."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], mask, [False]]))).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def compute_step_rms(samples: Samples) -> NDArray[np.float32]:  # (steps,)
    """Return the RMS of each step without its DC offset. A partial last step is zero-padded."""
    padded = np.concatenate([samples, np.zeros(-len(samples) % STEP, np.float32)])
    return padded.reshape(-1, STEP).std(axis=1)


def smooth_values(
    values: NDArray[np.floating | np.bool_], window: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Return the moving average of `values` under `window`, whose length must be odd."""
    radius = len(window) // 2
    padded = values.take(np.arange(-radius, len(values) + radius), mode="clip")
    return np.convolve(padded, window / window.sum(), mode="valid")
