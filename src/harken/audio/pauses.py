"""Cutting a recording of any length at its pauses, and leaving out what is not speech."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.audio.samples import NO_SAMPLES, SAMPLE_RATE, Samples
from harken.audio.voice import STEP, VoiceDetector
from harken.audio.voice_activity import (
    MARGIN_STEPS,
    SPEECH_THRESHOLD,
    STEP_SECONDS,
    Probabilities,
    add_margin,
    compute_step_rms,
    detect_speech,
    find_runs,
    smooth_values,
)

_BLOCK = 256 * STEP
_PAUSE_STEPS = 11  # Longer than the closure of a stop consonant.
_LONG_PAUSE_STEPS = 31
_LIVE_PAUSE_STEPS = 19
# Without the detector, a live pause is near the noise floor, but within these shares of the peak.
_QUIET_SHARES = (0.05, 0.4)
# The VAD misses speech under louder music or noise. Sound within 15 dB of the recording's speech is therefore
# kept, and until speech is found, sound above -45 dBFS.
_MASKER_RMS_RATIO, _DEFAULT_MASKER_RMS = 0.18, 0.0056
_MASKER_STEPS = 31
# Up to 5 s of a masker may be part of the sentence beside it. More would make that sentence harder to decode.
_MAX_JOINED_MASKER_STEPS = 156
_DROPPED, _SPEECH, _MASKER = range(3)


class Piece(NamedTuple):
    start: int  # In samples.
    samples: Samples
    speech_probs: Probabilities


def cut_at_pauses(parts: Iterable[Samples], longest_seconds: float, vad: bool) -> Iterator[Piece]:
    """Yield segments of at most `longest_seconds` that do not overlap.

    With `vad`, audio is dropped if it is over a second away from speech and too quiet to mask any.
    Without it, only digital silence is dropped, and cuts are made at energy minima.
    """
    max_steps = int(longest_seconds / STEP_SECONDS)
    lookahead_steps = max_steps + max_steps // 4 + 2 * MARGIN_STEPS
    detector = VoiceDetector()
    masker_rms = _DEFAULT_MASKER_RMS
    start = 0
    samples = NO_SAMPLES
    speech_probs = np.zeros(0, np.float32)
    rms = np.zeros(0, np.float32)
    for block in chain(_in_blocks(parts), [None]):
        if block is not None:
            samples = np.concatenate([samples, block])
            speech_probs = np.concatenate([speech_probs, detector.feed(block)])
            rms = np.concatenate([rms, compute_step_rms(block)])
        while len(speech_probs) > (0 if block is None else lookahead_steps):
            regions = np.full(len(speech_probs), _SPEECH)
            if vad:
                masker_rms = _estimate_masker_rms(speech_probs, rms, masker_rms)
                regions = _classify_steps(speech_probs, rms, masker_rms)
            end = int(np.argmax(np.append(regions != regions[0], True)))
            is_kept = regions[0] != _DROPPED
            if not is_kept and block is not None:
                end = min(end, len(speech_probs) - 2 * MARGIN_STEPS)  # Speech may be about to start.
            if is_kept and end > max_steps:
                # Neither this segment nor the next should be very short.
                last = min(max_steps, end - max_steps // 4)
                end = find_best_pause(rms, speech_probs if vad else None, max_steps // 4, last)
            if is_kept and SoundCheck(samples[: end * STEP]).may_hold_speech:
                yield Piece(start, samples[: end * STEP], speech_probs[:end])
            start += end * STEP
            samples = samples[end * STEP :]
            speech_probs = speech_probs[end:]
            rms = rms[end:]


def _estimate_masker_rms(speech_probs: Probabilities, rms: NDArray[np.float32], previous: float) -> float:
    """Return the level from which sound can mask this speech, or `previous` if there is no speech."""
    speech_rms = rms[speech_probs > SPEECH_THRESHOLD]
    if len(speech_rms) < _PAUSE_STEPS:
        return previous
    return _MASKER_RMS_RATIO * float(np.sqrt(np.mean(speech_rms**2)))


def _classify_steps(
    speech_probs: Probabilities, rms: NDArray[np.float32], masker_rms: float
) -> NDArray[np.int64]:  # (steps,)
    """Label each step as `_SPEECH`, `_MASKER` or `_DROPPED`. A segment has steps of one label."""
    is_near_speech = add_margin(detect_speech(speech_probs))
    regions = np.where(is_near_speech, _SPEECH, _DROPPED)
    if is_near_speech.all():
        return regions
    # A masker lasts for most of a second, which a click does not.
    is_masker = smooth_values(rms > masker_rms, np.ones(_MASKER_STEPS)) > 0.5
    is_masker &= ~is_near_speech
    for first, last in find_runs(add_margin(is_masker) & ~is_near_speech):
        regions[first:last] = _SPEECH if last - first <= _MAX_JOINED_MASKER_STEPS else _MASKER
    return regions


class LiveCutter:
    """Cuts audio as it arrives, as soon as speech pauses. It leaves nothing out: the pieces add up to it."""

    def __init__(self, longest_seconds: float, vad: bool) -> None:
        self._longest = int(longest_seconds / STEP_SECONDS)
        self._detector = VoiceDetector() if vad else None
        self._samples, self._chances = NO_SAMPLES, np.zeros(0, np.float32)

    def feed(self, samples: Samples) -> Samples:
        """The piece that has just ended, or else no samples."""
        self._samples = np.concatenate([self._samples, samples])
        steps = len(self._samples) // STEP
        if steps == len(self._chances):
            return NO_SAMPLES
        if self._detector:
            block = self._samples[len(self._chances) * STEP : steps * STEP]
            heard = self._detector.feed(block, np.abs(self._samples).max())
            self._chances = np.concatenate([self._chances, heard])
        else:
            loudness = compute_step_rms(self._samples[: steps * STEP])
            lowest, highest = (share * loudness.max() for share in _QUIET_SHARES)
            quiet = np.clip(2 * np.percentile(loudness, 10), lowest, highest)
            self._chances = (loudness > quiet).astype(np.float32)
        is_speech, end = detect_speech(self._chances), 0
        # A pause may have come and gone within the samples of one call.
        is_quiet = smooth_values(is_speech, np.ones(_LIVE_PAUSE_STEPS))[: -(_LIVE_PAUSE_STEPS // 2)] == 0
        if len(pauses := np.flatnonzero(is_quiet & is_speech.cumsum()[: len(is_quiet)].astype(bool))):
            end = int(pauses[0])
        elif steps > self._longest:
            rms = compute_step_rms(self._samples[: steps * STEP])
            end = find_best_pause(rms, self._chances, self._longest // 2, self._longest)
        piece, self._samples = np.split(self._samples, [end * STEP])
        self._chances = self._chances[end:]
        return piece

    def finish(self) -> Samples:
        return self._samples


def _in_blocks(parts: Iterable[Samples]) -> Iterator[Samples]:
    """Blocks of one size, so that the cuts do not depend on how the audio arrived."""
    held = NO_SAMPLES
    for part in parts:
        held = np.concatenate([held, part]) if len(held) else part
        while len(held) >= _BLOCK:
            yield held[:_BLOCK]
            held = held[_BLOCK:]
    if len(held):
        yield held


def find_best_pause(
    rms: NDArray[np.float32], speech_probs: Probabilities | None, first: int, last: int
) -> int:
    """Return the step in [`first`, `last`) at which to cut.

    It is the middle of the longest pause, which often ends a sentence, or else the energy minimum.
    """
    energy = smooth_values(rms, np.hanning(_PAUSE_STEPS))[first:last]
    cost = energy / (energy.mean() + 1e-9)
    if speech_probs is not None:
        for step_count in (_PAUSE_STEPS, _LONG_PAUSE_STEPS):
            cost += smooth_values(speech_probs, np.hanning(step_count))[first:last]
    return first + int(np.argmin(cost))


class SoundCheck:
    """Whether audio could hold speech at all. A model might spell out digital silence or a click."""

    def __init__(self, samples: Samples = NO_SAMPLES) -> None:
        self._count, self._lowest, self._highest = 0, np.inf, -np.inf
        self.add(samples)

    def add(self, samples: Samples) -> None:
        self._count += len(samples)
        self._lowest = float(samples.min(initial=self._lowest))
        self._highest = float(samples.max(initial=self._highest))

    @property
    def may_hold_speech(self) -> bool:
        return self._count >= SAMPLE_RATE // 20 and bool(self._lowest < self._highest)
