"""A segment of a recording that is short enough for the model, and the result of decoding it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from harken.audio.features import FeatureConfig, Features, log_mel
from harken.audio.samples import SAMPLE_RATE, Samples
from harken.audio.voice import STEP
from harken.audio.voice_activity import (
    SPEECH_THRESHOLD,
    STEP_SECONDS,
    Probabilities,
    compute_step_rms,
)
from harken.transcript.transcript import Alternative, TimeSpan, Word

_TARGET_RMS = 0.06  # Typical of read speech.
_MAX_GAIN = 1000

StepRange = tuple[int, int]  # The start index and exclusive end index, in VAD steps of one segment.


class SegmentResult(NamedTuple):
    start: float
    alternatives: list[Alternative]  # Empty if the segment has no text.
    words: list[Word]
    language: str | None
    untranscribed: tuple[TimeSpan, ...] = ()


@dataclass
class Recording:
    """The state that the segments of one recording share."""

    results: list[SegmentResult] = field(default_factory=list)
    languages: set[str] = field(default_factory=set)  # Detected so far. They get a prior in later segments.


class AudioSegment(NamedTuple):
    recording: Recording
    start: float  # In seconds of the recording.
    samples: Samples
    features: Features
    speech_probs: Probabilities
    uses_vad: bool  # If false, the segment is assumed to be speech whatever `speech_probs` says.
    is_retry: bool = False  # Whether this is a suspect range of a segment that was already decoded.

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def step_count(self) -> int:
        return len(self.speech_probs)

    @property
    def speech_seconds(self) -> float:
        return int(np.sum(self.speech_probs > SPEECH_THRESHOLD)) * STEP_SECONDS

    def get_time_span(self, steps: StepRange) -> TimeSpan:
        """Convert a range of this segment's steps to times in the recording."""
        start, end = (round(self.start + min(step * STEP_SECONDS, self.seconds), 3) for step in steps)
        return TimeSpan(start, end)

    def select_words(self, words: Sequence[Word], steps: StepRange) -> list[Word]:
        """Return those of `words` that start within `steps`."""
        start, end = self.get_time_span(steps)
        return [word for word in words if start <= word.start < end]

    def extract_range(self, steps: StepRange, config: FeatureConfig) -> AudioSegment:
        """Return the sub-segment over `steps`, scaled so that its speech has a standard level."""
        first, last = steps
        samples = self.samples[first * STEP : last * STEP]
        speech_probs = self.speech_probs[first:last]
        rms = np.sqrt(np.average(compute_step_rms(samples) ** 2, weights=speech_probs + 1e-3))
        samples = samples * np.float32(_TARGET_RMS / max(rms, _TARGET_RMS / _MAX_GAIN))
        return self._replace(
            start=self.start + first * STEP_SECONDS,
            samples=samples,
            features=log_mel(samples, config),
            speech_probs=speech_probs,
        )
