"""Comparing a segment's words with its voice activity, and planning cuts where they disagree."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from harken.audio.pauses import find_best_pause
from harken.audio.voice_activity import (
    SPEECH_THRESHOLD,
    STEP_SECONDS,
    Mask,
    Probabilities,
    add_margin,
    compute_step_rms,
    detect_speech,
    find_runs,
    has_clear_speech,
)
from harken.recognizer.segments import AudioSegment, StepRange
from harken.transcript.transcript import Word

MIN_HALVED_SECONDS = 4

# A word covers this much before its start and after its end, since word times and the VAD are both inexact.
_LEAD_SECONDS, _TRAIL_SECONDS = 0.2, 0.25
# Attention gives the audio that a decoder skipped to a neighboring word, so a word's coverage is capped.
_BASE_WORD_SECONDS, _SECONDS_PER_CHARACTER, _SECONDS_PER_DIGIT = 0.4, 0.1, 0.5
_MIN_GAP_STEPS = 16  # Of speech next to a word. Less may be a drawn-out syllable.
_MIN_ISOLATED_GAP_STEPS = 8  # Of speech between two pauses, which may be a one-word reply.
_CUT_SEARCH_STEPS = 47  # A cut is made at the best pause within 1.5 s of a gap.
_MIN_PART_STEPS = 8
_MIN_PAUSE_STEPS = 6
_MIN_PASSAGE_STEPS = 16  # Of speech. Half a second is one or two words.


def find_uncovered_speech(
    speech_probs: Probabilities, offset: float, words: Sequence[Word]
) -> list[StepRange]:
    """Return the ranges of `speech_probs`, which starts at `offset` seconds, with speech and no `words`."""
    is_voiced = speech_probs > SPEECH_THRESHOLD
    gaps = []
    for first, last in find_runs(~_mark_covered_steps(len(speech_probs), offset, words)):
        voiced_steps = first + np.flatnonzero(is_voiced[first:last])
        if len(voiced_steps) < _MIN_ISOLATED_GAP_STEPS:
            continue
        start = int(voiced_steps[0])
        end = int(voiced_steps[-1]) + 1
        is_isolated = (start > first or first == 0) and (end < last or last == len(speech_probs))
        if is_isolated or len(voiced_steps) >= _MIN_GAP_STEPS:
            gaps.append((start, end))
    return gaps


def find_words_outside_speech(
    segment: AudioSegment, words: Sequence[Word]
) -> list[tuple[StepRange, list[Word]]]:
    """Return each range that is over a second away from any speech, with the words that start in it."""
    groups = []
    for steps in find_runs(~add_margin(detect_speech(segment.speech_probs))):
        if inside := segment.select_words(words, steps):
            groups.append((steps, inside))
    return groups


def find_passages(segment: AudioSegment) -> list[StepRange]:
    """Divide `segment` at its pauses, longest first, as long as each side keeps enough speech.

    Return no ranges if it cannot be divided.
    """
    is_voiced = segment.speech_probs > SPEECH_THRESHOLD
    pauses = [(start, end) for start, end in find_runs(~is_voiced) if end - start >= _MIN_PAUSE_STEPS]
    cuts = [0, segment.step_count]
    for start, end in sorted(pauses, key=lambda pause: pause[0] - pause[1]):
        cut = (start + end) // 2
        before = max(step for step in cuts if step <= cut)
        after = min(step for step in cuts if step > cut)
        if min(is_voiced[before:cut].sum(), is_voiced[cut:after].sum()) >= _MIN_PASSAGE_STEPS:
            cuts.append(cut)
    return list(pairwise(sorted(cuts))) if len(cuts) > 2 else []


def widen_to_pauses(segment: AudioSegment, gaps: Sequence[StepRange]) -> list[StepRange]:
    """Extend each of `gaps` to the best pause on either side, and merge those that then meet."""
    rms = compute_step_rms(segment.samples)
    is_selected = np.zeros(segment.step_count, bool)
    for start, end in gaps:
        first = find_best_pause(rms, segment.speech_probs, max(0, start - _CUT_SEARCH_STEPS), start + 1)
        last = find_best_pause(rms, segment.speech_probs, end - 1, end + _CUT_SEARCH_STEPS)
        is_selected[first : last + 1] = True
    for first, last in find_runs(~is_selected):
        if last - first < _MIN_PART_STEPS:
            is_selected[first:last] = True
    return find_runs(is_selected)


def find_remaining_ranges(
    segment: AudioSegment, removed: Sequence[StepRange], words: Sequence[Word]
) -> list[StepRange]:
    """Return the ranges of `segment` outside `removed` that have speech or the start of one of `words`."""
    bounds = [0, *(step for steps in removed for step in steps), segment.step_count]
    remaining = []
    for first, last in list(pairwise(bounds))[::2]:
        if last == first:
            continue
        if has_clear_speech(segment.speech_probs[first:last]) or segment.select_words(words, (first, last)):
            remaining.append((first, last))
    return remaining


def split_in_halves(segment: AudioSegment) -> list[StepRange]:
    """Return the two ranges on either side of the best pause in the middle third of `segment`."""
    count = segment.step_count
    cut = find_best_pause(compute_step_rms(segment.samples), segment.speech_probs, count // 3, 2 * count // 3)
    return [(0, cut), (cut, count)]


def _mark_covered_steps(step_count: int, offset: float, words: Sequence[Word]) -> Mask:
    is_covered = np.zeros(step_count, bool)
    for word in words:
        max_seconds = _BASE_WORD_SECONDS + _SECONDS_PER_CHARACTER * len(word.word)
        max_seconds += _SECONDS_PER_DIGIT * sum(character.isdigit() for character in word.word)
        start = word.start - _LEAD_SECONDS - offset
        end = min(word.end, word.start + max_seconds) + _TRAIL_SECONDS - offset
        is_covered[max(0, int(start / STEP_SECONDS)) : max(0, math.ceil(end / STEP_SECONDS))] = True
    return is_covered
