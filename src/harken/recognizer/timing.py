"""Word times and confidence, from where the heads heard each label."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harken.audio.voice_activity import STEP_SECONDS, find_runs
from harken.corpus.batches import Padded
from harken.model.model import Model
from harken.search.scorer import Hypothesis, Mark
from harken.transcript.transcript import Word

# CTC and the transducer mark a label near its start, so a word is taken to go on this much longer.
_LAST_LABEL_SECONDS = 0.2


def find_marks(model: Model, encoded: Padded, found: Hypothesis, language: str | None) -> Sequence[Mark]:
    """For one utterance: CTC's, else the search's own, else a decoder's.

    CTC comes first because a transducer is free to spell a label long before its sound, as a guess.
    """
    if not found.labels:
        return ()
    if "ctc" in model.heads and model.ctc.frames_needed(found.labels) <= int(encoded.lengths):
        return model.ctc.marks(encoded, found.labels)
    if found.marks:
        return found.marks
    head = next(head for name, head in model.label_heads(language).items() if name != "ctc")
    return head.marks(encoded, found.labels)


def timed_words(
    spelled: Sequence[tuple[str, Sequence[int]]],  # Each word, and the places of its labels.
    marks: Sequence[Mark],
    frame_seconds: float,
    offset: float,
    seconds: float,
    is_speech: NDArray[np.bool_] | None = None,
) -> list[Word]:
    """The words of a piece that starts at `offset` and lasts `seconds`. They never overlap."""
    starts = [marks[places[0]].start * frame_seconds for _, places in spelled]
    # Words can share a frame, or a label, and each should still have some time of its own.
    least, limits = min(0.02, seconds / (len(spelled) + 1)), [seconds]
    for start in reversed(starts):
        limits.append(min(start, limits[-1] - least))
    limits.reverse()

    words, earliest = [], 0.0
    for (word, places), start, limit in zip(spelled, limits, limits[1:], strict=False):
        end = min(limit, marks[places[-1]].end * frame_seconds + _LAST_LABEL_SECONDS)
        if is_speech is not None:
            start, end = _within_speech(start, end, is_speech)
        start = max(earliest, min(start, limit - least))
        earliest = end = max(end, start + least)
        confidence = math.exp(min(0, sum(marks[place].log_prob for place in places)))
        words.append(Word(word, round(offset + start, 3), round(offset + end, 3), round(confidence, 3)))
    return words


def _within_speech(start: float, end: float, is_speech: NDArray[np.bool_]) -> tuple[float, float]:
    """The longest run of speech in the span. Attention in particular gives a word the pause before it."""
    first = int(max(start, 0) / STEP_SECONDS)
    steps = is_speech[first : math.ceil(max(end, 0) / STEP_SECONDS)]
    if steps.all() or not steps.any():
        return start, end
    runs = (first + np.array(find_runs(steps))) * STEP_SECONDS
    onset, ending = runs[np.diff(runs).argmax()].tolist()
    return max(start, onset), min(end, ending)
