"""Comparing a stream's final segments with the voice activity, to drop noise and report missed speech."""

from collections.abc import Sequence

import numpy as np

from harken.audio.samples import NO_SAMPLES, SAMPLE_RATE, Samples
from harken.audio.voice import STEP, VoiceDetector
from harken.audio.voice_activity import STEP_SECONDS, has_clear_speech
from harken.model.config import SearchConfig
from harken.recognizer.coverage import find_uncovered_speech
from harken.recognizer.verification import is_confident
from harken.transcript.transcript import TimeSpan, Word


class StreamVerifier:
    """Runs the VAD once per final segment, which costs far less than once per chunk."""

    def __init__(self, search: SearchConfig) -> None:
        self.untranscribed: list[TimeSpan] = []
        self._search = search
        self._detector = VoiceDetector()
        self._buffer: list[Samples] = []
        self._start_step = 0  # Of `_buffer`, in the stream.
        self._previous_words: Sequence[Word] = ()

    def add_samples(self, samples: Samples) -> None:
        if self._search.vad:
            self._buffer.append(samples.copy())  # The caller may reuse its array.

    def verify_words(self, words: Sequence[Word], end_seconds: float) -> bool:
        """Return whether to keep `words`, the text of the audio from the previous call to `end_seconds`."""
        step_count = max(0, int(end_seconds * SAMPLE_RATE) // STEP - self._start_step)
        samples, remainder = np.split(np.concatenate([NO_SAMPLES, *self._buffer]), [step_count * STEP])
        if len(samples) == 0:
            return True
        speech_probs = self._detector.feed(samples)
        is_kept = has_clear_speech(speech_probs) or is_confident(words, speech_probs, self._search)
        kept_words = words if is_kept else ()
        start = self._start_step * STEP_SECONDS
        for steps in find_uncovered_speech(speech_probs, start, [*self._previous_words, *kept_words]):
            self.untranscribed.append(TimeSpan(*(round(start + step * STEP_SECONDS, 3) for step in steps)))
        self._buffer = [remainder]
        self._start_step += step_count
        self._previous_words = kept_words[-1:]
        return is_kept
