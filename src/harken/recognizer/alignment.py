"""Times for the words of a given transcript, and short utterances to train on.

The recording is recognised as usual and the two texts are lined up. Unlike forcing the transcript through
the model, this needs no memory for a lattice, works with every head, and survives missing and extra passages.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.text.casing import CASE_VARIANTS, remove_greek_accents
from harken.text.matching import NONE, match_letters
from harken.text.scoring import plain, remove_invisible
from harken.text.spoken_forms import find_spoken_forms
from harken.text.words import WORD, clean, join_texts
from harken.transcript.transcript import Alternative, Segment, Transcript, Word, later

_LONGEST_UTTERANCE_SECONDS = 15
_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2
_MARGIN_SECONDS = 0.25
_LONGEST_WORD_SECONDS = 3
_SHORTEST_MISSED_WORD = 4  # A recogniser itself drops and adds shorter ones.
# Unrelated texts differ in about four letters of five.
_WINDOW_LETTERS, _WORST_WINDOW, _WORST_PHRASE = 20, 0.65, 0.45


class Mismatch(NamedTuple):
    start: float
    end: float
    text: str  # What the transcript has there.
    heard: str


@dataclass(frozen=True)
class Alignment:
    transcript: Transcript  # The given text. A word's confidence is the share of its letters that were heard.
    utterances: tuple[Segment, ...]
    mismatches: tuple[Mismatch, ...]

    def shifted(self, seconds: float) -> Alignment:
        utterances, mismatches = later(self.utterances, seconds), later(self.mismatches, seconds)
        return Alignment(self.transcript.shifted(seconds), utterances, mismatches)


class _Stretch(NamedTuple):
    written: range  # Places of words.
    heard: range
    is_good: bool = False


def align_text(text: str, heard: Transcript) -> Alignment:
    text = clean(text)
    spans = [found.span() for found in WORD.finditer(text)]
    lineup = _Lineup([text[start:end] for start, end in spans], heard)
    utterances, mismatches = [], []
    for stretch in lineup.stretches():
        written = (
            text[spans[stretch.written[0]][0] : spans[stretch.written[-1]][1]] if stretch.written else ""
        )
        start, end = lineup.bounds(stretch)
        if stretch.is_good:
            utterances.append(Segment(written, start, end))
        else:
            mismatches.append(
                Mismatch(start, end, written, join_texts(*(heard.words[at].word for at in stretch.heard)))
            )
    transcript = Transcript(
        (Alternative(text, 0.0),), heard.seconds, words=(*lineup.words,), language=heard.language
    )
    return Alignment(transcript, (*utterances,), (*mismatches,))


class _Lineup:
    def __init__(self, written: Sequence[str], heard: Transcript) -> None:
        self._heard, self._seconds = heard.words, heard.seconds
        words = [written, [word.word for word in heard.words]]
        keys = [[*map(_normalize_word, side)] for side in words]
        # A numeral, symbol or abbreviation takes the letters of its spoken form, and so matches it.
        forms = find_spoken_forms(words, keys, heard.language)
        for side, word_index, spoken_indices, _ in forms:
            keys[side][word_index] = "".join(keys[1 - side][index] for index in spoken_indices)
        self._expanded_words = {form.word_index for form in forms if form.side == 0}
        pairs = match_letters(*keys)
        # For each pair of letters: their two words, and whether they differ. NONE indexes what is appended.
        letters = [np.array([*map(ord, "".join(side)), NONE]) for side in keys]
        owners = [np.append(np.repeat(np.arange(len(side)), [*map(len, side)] or 0), NONE) for side in keys]
        self._owners = np.stack([owners[side][pairs[:, side]] for side in (0, 1)], axis=1)  # (pairs, 2)
        self._differs = letters[0][pairs[:, 0]] != letters[1][pairs[:, 1]]
        self._is_wrong_number = np.zeros(len(pairs), bool)  # (pairs,)
        for side in (0, 1):
            word_indices = [form.word_index for form in forms if form.side == side and form.has_wrong_value]
            self._is_wrong_number |= np.isin(self._owners[:, side], word_indices)
        self._differs |= self._is_wrong_number
        self.words = self._timed(written, _letter_times(heard.words, keys[1])[pairs[:, 1]])

    def stretches(self) -> Iterator[_Stretch]:
        """Good phrases joined up to the longest utterance, and bad ones joined without limit."""
        for is_good, run in groupby(self._phrases(), key=lambda phrase: phrase.is_good):
            held, *phrases = run
            for phrase in phrases:
                joined = _Stretch(
                    range(held.written.start, phrase.written.stop),
                    range(held.heard.start, phrase.heard.stop),
                    is_good,
                )
                if is_good and (
                    self._length(joined.heard) > _LONGEST_UTTERANCE_SECONDS
                    or self._pause_before(phrase.heard.start) > _LONGEST_PAUSE_SECONDS
                ):
                    yield held
                    joined = phrase
                held = joined
            yield held

    def bounds(self, stretch: _Stretch) -> tuple[float, float]:
        if not stretch.heard:
            return 0, self._seconds
        first, last = stretch.heard[0], stretch.heard[-1]
        start = self._heard[first].start - min(_MARGIN_SECONDS, self._pause_before(first) / 2)
        end = self._heard[last].end + min(_MARGIN_SECONDS, self._pause_before(last + 1) / 2)
        return round(max(start, 0), 3), round(min(end, self._seconds), 3)

    def _timed(self, written: Sequence[str], times: NDArray[np.float64]) -> list[Word]:
        """A word has the time of the letters that it is paired with.

        Others share the gap that they are in.
        """
        edges = np.full((len(written), 2), np.nan)
        confidences = np.zeros(len(written))
        own = np.flatnonzero(self._owners[:, 0] != NONE)
        for pairs in np.split(own, np.flatnonzero(np.diff(self._owners[own, 0])) + 1) if len(own) else ():
            word, paired = self._owners[pairs[0], 0], times[pairs[self._owners[pairs, 1] != NONE]]
            confidences[word] = 1 - self._differs[pairs].mean()
            if len(paired) and word not in self._expanded_words:
                paired = paired[
                    np.abs(paired[:, 0] - paired[len(paired) // 2, 0]) <= _LONGEST_WORD_SECONDS / 2
                ]
            if len(paired):
                edges[word] = paired[0, 0], paired[-1, 1]
        flat = np.concatenate([[0], edges.flatten(), [self._seconds]])
        if len(known := np.flatnonzero(~np.isnan(flat[1:-1])) + 1):
            # Words before the first that was heard, and after the last, stay beside it.
            flat[0] = max(0, flat[known[0]] - _MARGIN_SECONDS * (known[0] - 1))
            flat[-1] = min(flat[-1], flat[known[-1]] + _MARGIN_SECONDS * (len(flat) - 2 - known[-1]))
        known = np.flatnonzero(~np.isnan(flat))
        edges = np.interp(np.arange(1, len(flat) - 1), known, flat[known]).round(3).reshape(-1, 2)
        return [*map(Word, written, *edges.T.tolist(), confidences.round(3).tolist(), strict=True)]

    def _phrases(self) -> Iterator[_Stretch]:
        """What lies between two pauses that no written word runs across."""
        if not self._heard or not len(self._differs):
            yield from [_Stretch(range(len(self.words)), range(len(self._heard)))] if self.words else []
            return
        kernel = np.ones(_WINDOW_LETTERS) / _WINDOW_LETTERS
        nearby = np.convolve(self._differs, kernel)[_WINDOW_LETTERS // 2 :][: len(self._differs)]
        is_bad = self._is_wrong_number | (self._differs & (nearby > _WORST_WINDOW))
        for words, partners in (self._owners.T, self._owners.T[::-1]):
            letters, paired = np.bincount(words + 1), np.bincount(words + 1, partners != NONE)
            is_bad |= (words != NONE) & ((letters >= _SHORTEST_MISSED_WORD) & (paired == 0))[words + 1]
        written_so_far, heard_so_far = np.maximum.accumulate(self._owners).T
        upcoming = np.where(self._owners[:, 0] == NONE, len(self.words), self._owners[:, 0])
        upcoming = np.minimum.accumulate(upcoming[::-1])[::-1]
        # The pair at which each heard word starts, if a new written word is next there.
        starts = np.flatnonzero(np.diff(heard_so_far, prepend=NONE))
        starts = starts[
            (starts > 0) & (written_so_far[starts - 1] < upcoming[starts]) & (heard_so_far[starts] > 0)
        ]
        cuts = self._cuts({int(heard_so_far[pair]): int(pair) for pair in starts})
        bounds = [(0, 0, 0), *((pair, int(upcoming[pair]), word) for word, pair in cuts)]
        for first, last in pairwise([*bounds, (len(is_bad), len(self.words), len(self._heard))]):
            pairs, written, heard = (
                slice(first[0], last[0]),
                range(first[1], last[1]),
                range(first[2], last[2]),
            )
            is_good = not is_bad[pairs].any() and self._differs[pairs].mean() <= _WORST_PHRASE
            yield _Stretch(
                written,
                heard,
                bool(is_good and written and self._length(heard) <= _LONGEST_UTTERANCE_SECONDS),
            )

    def _cuts(self, places: dict[int, int]) -> list[tuple[int, int]]:
        """Every clear pause before these heard words, and the best others where a phrase is too long."""
        cuts, since = [], 0
        passed: list[int] = []
        for word in [*places, len(self._heard)]:
            while passed and self._length(range(since, word)) > _LONGEST_UTTERANCE_SECONDS:
                since = max(passed, key=lambda at: (self._pause_before(at), at))
                cuts.append(since)
                passed = [at for at in passed if at > since]
            passed.append(word)
            if word in places and self._pause_before(word) >= _LEAST_PAUSE_SECONDS:
                cuts.append(word)
                since, passed = word, []
        return [(word, places[word]) for word in cuts]

    def _pause_before(self, word: int) -> float:
        return self._heard[word].start - self._heard[word - 1].end if 0 < word < len(self._heard) else np.inf

    def _length(self, words: range) -> float:
        return self._heard[words[-1]].end - self._heard[words[0]].start + 2 * _MARGIN_SECONDS


def _normalize_word(word: str) -> str:
    """Return the letters by which `word` is matched, the same for its capitals in any language."""
    letters = plain(remove_invisible(word)).replace(" ", "")
    return letters if letters.isascii() else remove_greek_accents(letters.translate(CASE_VARIANTS))


def _letter_times(words: Sequence[Word], keys: Sequence[str]) -> NDArray[np.float64]:  # (letters + 1, 2)
    """A word's letters share its time evenly. The last row is for NONE."""
    edges = (np.linspace(word.start, word.end, len(key) + 1) for word, key in zip(words, keys, strict=True))
    return np.concatenate([*(np.stack([times[:-1], times[1:]], axis=1) for times in edges), [[np.nan] * 2]])
