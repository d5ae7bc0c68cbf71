"""Dropping the words that a channel has only because another channel's voice leaks into it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from statistics import median
from typing import Protocol

import regex

from harken.text.words import join_texts
from harken.transcript.transcript import Alternative, TimeSpan, Transcript, Word

_MAX_DELAY_SECONDS = 0.8  # Of an echo, with the error of word times.
_MAX_PAUSE_SECONDS = 1.0  # Within a run of words.
# Two people do say "okay" or "thank you" together, so a shorter run is an echo only if it is faint.
_MIN_CONCLUSIVE_WORDS = 3
_FAINT_DB = 10

_TIMING_ERROR_SECONDS = 0.3  # A word this close to its channel's own voice may belong to it.
_MAX_GAP_SECONDS = 1.0  # The same, if no other word accounts for that voice.
_ECHO_MARGIN_DB = 6  # Above the predicted level of an echo.
_MIN_ATTENUATION_DB = 15  # Of residual echo, relative to both its source and the channel's own voice.


class LevelMeter(Protocol):
    @property
    def echo_gain(self) -> float | None:
        """In dB relative to the other channels, or None if no echo was detected on this channel."""

    def get_level(self, start: float, end: float) -> float:
        """Return the channel's peak level in dB between two times in seconds."""


Levels = Mapping[int, LevelMeter]  # By channel.
_Run = tuple[list[int], list[int]]  # The indices of the same consecutive words on two channels.


def remove_echoed_words(channels: Mapping[int, Transcript], levels: Levels) -> dict[int, Transcript]:
    """Drop the words and untranscribed spans that are another channel's echo, by their text or level."""
    transcripts = _remove_duplicate_words(channels, levels)
    return {channel: _remove_residual_echo(transcripts[channel], channel, levels) for channel in transcripts}


def _remove_residual_echo(transcript: Transcript, channel: int, levels: Levels) -> Transcript:
    """Drop what is no louder than the predicted echo and far below the channel's own voice.

    A faint echo is often misrecognized, so its words need not match those of its source.
    """
    meter = levels[channel]
    if meter.echo_gain is None:
        return transcript
    max_gain = min(meter.echo_gain + _ECHO_MARGIN_DB, -_MIN_ATTENUATION_DB)
    sources = [levels[other] for other in levels if other != channel]

    def get_level(span: Word | TimeSpan) -> float:
        return meter.get_level(span.start - _TIMING_ERROR_SECONDS, span.end + _TIMING_ERROR_SECONDS)

    def get_max_echo_level(span: Word | TimeSpan) -> float:
        start = span.start - _MAX_DELAY_SECONDS
        end = span.end + _TIMING_ERROR_SECONDS
        return max(source.get_level(start, end) for source in sources) + max_gain

    own_levels = [get_level(word) for word in transcript.words if get_level(word) > get_max_echo_level(word)]
    if not own_levels:
        return transcript
    max_level = median(own_levels) - _MIN_ATTENUATION_DB

    def is_echo(span: Word | TimeSpan) -> bool:
        return get_level(span) <= min(get_max_echo_level(span), max_level)

    indices = {
        index
        for index, word in enumerate(transcript.words)
        if is_echo(word) and meter.get_level(*_extend_into_gaps(transcript.words, index)) <= max_level
    }
    if indices:
        transcript = _remove_words(transcript, indices)
    return replace(
        transcript, untranscribed=tuple(span for span in transcript.untranscribed if not is_echo(span))
    )


def _extend_into_gaps(words: Sequence[Word], index: int) -> TimeSpan:
    """Return the span of a word with the adjacent time that has no words, where it may have been spoken."""
    word = words[index]
    start = word.start - _MAX_GAP_SECONDS
    end = word.end + _MAX_GAP_SECONDS
    if index > 0:
        start = max(start, words[index - 1].end + _TIMING_ERROR_SECONDS)
    if index + 1 < len(words):
        end = min(end, words[index + 1].start - _TIMING_ERROR_SECONDS)
    return TimeSpan(min(start, word.start), max(end, word.end))


def _remove_duplicate_words(channels: Mapping[int, Transcript], levels: Levels) -> dict[int, Transcript]:
    """Where two channels have the same words at the same time, drop those of the fainter channel."""
    transcripts = dict(channels)
    for pair in combinations(sorted(channels), 2):
        words = [transcripts[channel].words for channel in pair]
        runs = list(_find_common_runs(words[0], words[1]))
        if not runs:
            continue
        word_levels = [
            [levels[channel].get_level(word.start, word.end) for word in transcripts[channel].words]
            for channel in pair
        ]
        own_levels = [
            _get_unmatched_level(word_levels[side], {index for run in runs for index in run[side]})
            for side in (0, 1)
        ]
        echoed_indices: tuple[set[int], set[int]] = (set(), set())
        for run in runs:
            run_levels = [median(word_levels[side][index] for index in run[side]) for side in (0, 1)]
            fainter = 0 if run_levels[0] < run_levels[1] else 1
            is_faint = run_levels[fainter] < min(run_levels[1 - fainter], own_levels[fainter]) - _FAINT_DB
            if is_faint or len(run[fainter]) >= _MIN_CONCLUSIVE_WORDS:
                echoed_indices[fainter].update(run[fainter])
        for channel, indices in zip(pair, echoed_indices, strict=True):
            if indices:
                transcripts[channel] = _remove_words(transcripts[channel], indices)
    return transcripts


def _find_common_runs(first: Sequence[Word], second: Sequence[Word]) -> Iterator[_Run]:
    """Yield maximal runs of equal words that start together, without using any word twice."""
    first_texts = [_normalize_word(word) for word in first]
    second_texts = [_normalize_word(word) for word in second]
    second_starts = [word.start for word in second]

    def count_matches(first_index: int, second_index: int) -> int:
        count = 0
        for left, right in zip(
            range(first_index, len(first)), range(second_index, len(second)), strict=False
        ):
            is_simultaneous = abs(first[left].start - second[right].start) <= _MAX_DELAY_SECONDS
            follows_pause = count > 0 and first[left].start - first[left - 1].end > _MAX_PAUSE_SECONDS
            if first_texts[left] != second_texts[right] or not is_simultaneous or follows_pause:
                break
            count += 1
        return count

    first_index = 0
    min_second_index = 0
    while first_index < len(first):
        start = first[first_index].start
        candidates = range(
            max(min_second_index, bisect_left(second_starts, start - _MAX_DELAY_SECONDS)),
            bisect_right(second_starts, start + _MAX_DELAY_SECONDS),
        )
        counts = {index: count_matches(first_index, index) for index in candidates}
        count = max(counts.values(), default=0)
        if count:
            second_index = max(counts, key=counts.__getitem__)
            min_second_index = second_index + count
            yield list(range(first_index, first_index + count)), list(range(second_index, min_second_index))
        first_index += max(count, 1)


def _normalize_word(word: Word) -> str:
    return regex.sub(r"\p{P}", "", word.word).casefold()


def _get_unmatched_level(word_levels: Sequence[float], matched_indices: set[int]) -> float:
    """Return the level of a channel's own voice: that of its louder words outside `matched_indices`."""
    unmatched = sorted(level for index, level in enumerate(word_levels) if index not in matched_indices)
    return unmatched[len(unmatched) // 2] if unmatched else float("inf")


def _remove_words(transcript: Transcript, indices: set[int]) -> Transcript:
    """Return `transcript` without the words at `indices`, and without alternatives, which have no times."""
    words = tuple(word for index, word in enumerate(transcript.words) if index not in indices)
    best = Alternative(join_texts(*(word.word for word in words)), transcript.alternatives[0].score)
    return replace(transcript, alternatives=(best,), words=words)
