"""Finding the ranges of a decoded segment that are worth decoding again on their own."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from harken.audio.voice_activity import has_clear_speech
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.coverage import (
    MIN_HALVED_SECONDS,
    find_passages,
    find_words_outside_speech,
    split_in_halves,
    widen_to_pauses,
)
from harken.recognizer.languages import infers_language_implicitly
from harken.recognizer.segments import AudioSegment, SegmentResult, StepRange
from harken.recognizer.verification import is_confident
from harken.transcript.transcript import Word

# Mean word confidences, for a passage that may be in another language than its neighbors.
_MAX_FOREIGN_CONFIDENCE = 0.75
_MIN_NEIGHBOR_CONFIDENCE = 0.85
_MIN_CONFIDENCE_GAIN = 0.15


class Suspects(NamedTuple):
    ranges: list[StepRange]
    is_confirmed_by: Callable[[Sequence[SegmentResult]], bool]  # Takes the results of decoding `ranges`.
    may_shorten_text: bool = False


def find_suspects(
    model: Model,
    search: SearchConfig,
    segment: AudioSegment,
    words: Sequence[Word],
    gaps: Sequence[StepRange],
) -> Suspects | None:
    """Return one kind of suspect range, given the `words` of `segment` and the `gaps` that they leave."""
    suspects = _find_invented_words(search, segment, words) or _find_skipped_speech(segment, gaps)
    if suspects is None and infers_language_implicitly(model) and search.language is None:
        return _find_foreign_passages(segment, words)
    return suspects


def _find_invented_words(
    search: SearchConfig, segment: AudioSegment, words: Sequence[Word]
) -> Suspects | None:
    """Suspect unconfident words far from any speech, and confirm that if their audio alone gives none."""
    # Without clear speech, the text was verified as a whole, and the VAD is no guide to where the speech is.
    if not segment.uses_vad or not has_clear_speech(segment.speech_probs):
        return None
    ranges = [
        (first, last)
        for (first, last), group in find_words_outside_speech(segment, words)
        if not is_confident(group, segment.speech_probs[first:last], search)
    ]
    if not ranges:
        return None
    return Suspects(ranges, lambda retries: not all(retry.words for retry in retries), may_shorten_text=True)


def _find_skipped_speech(segment: AudioSegment, gaps: Sequence[StepRange]) -> Suspects | None:
    """Suspect the clear speech in `gaps`, and confirm that if it gives words on its own."""
    clear_gaps = [(first, last) for first, last in gaps if has_clear_speech(segment.speech_probs[first:last])]
    if not clear_gaps:
        return None
    whole = [(0, segment.step_count)]
    ranges = widen_to_pauses(segment, clear_gaps)
    if ranges == whole and segment.seconds >= MIN_HALVED_SECONDS:
        ranges = split_in_halves(segment)
    if ranges == whole and segment.is_retry:
        return None
    return Suspects(ranges, lambda retries: any(retry.words for retry in retries))


def _find_foreign_passages(segment: AudioSegment, words: Sequence[Word]) -> Suspects | None:
    """Suspect unconfident passages among confident ones, and confirm that if they gain confidence alone.

    A multilingual model without a language token transliterates a short passage into its neighbors' language.
    """
    ranges: list[StepRange] = []
    suspect_words: list[Word] = []
    other_words: list[Word] = []
    for first, last in find_passages(segment):
        passage_words = segment.select_words(words, (first, last))
        if not passage_words or _get_mean_confidence(passage_words) > _MAX_FOREIGN_CONFIDENCE:
            other_words += passage_words
            continue
        suspect_words += passage_words
        if ranges and ranges[-1][1] == first:
            first = ranges.pop()[0]
        ranges.append((first, last))
    if not ranges or _get_mean_confidence(other_words) < _MIN_NEIGHBOR_CONFIDENCE:
        return None
    min_confidence = _get_mean_confidence(suspect_words) + _MIN_CONFIDENCE_GAIN

    def gains_confidence(retries: Sequence[SegmentResult]) -> bool:
        return _get_mean_confidence([word for retry in retries for word in retry.words]) >= min_confidence

    return Suspects(ranges, gains_confidence)


def _get_mean_confidence(words: Sequence[Word]) -> float:
    return fmean(word.confidence for word in words) if words else 0
