"""Breaking timed words into subtitles that are easy to read."""

import math
import unicodedata
from itertools import accumulate, pairwise

import regex

from harken.transcript.transcript import Segment, Transcript

_LINE_COLUMNS = 42
_LONGEST_SECONDS, _SHORTEST_SECONDS = 7.0, 1.0
_LONGEST_PAUSE_SECONDS = 1.5

_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\"']*$")
_CLAUSE_END = regex.compile(r"[\p{Terminal_Punctuation}\p{Pd}][\p{Pe}\p{Pf}\"']*$")
_ABBREVIATION = regex.compile(r"(?:\p{Lu}\.)+|\p{Lu}[^\P{Ll}aeiouyаеиоуыя]{1,2}\.")  # J., U.S., Mrs.
# These scripts have spaces between phrases, though not between words.
_BETWEEN_SPACED_PHRASES = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{2}")
_LEADING_VOWELS = {*"เแโใไເແໂໃໄ"}
_TRAILING_SIGNS = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}\p{Pf}]")


def cues(transcript: Transcript) -> list[Segment]:
    """One or two lines each, ending where a sentence, a clause or a breath does if that can be had."""
    layout, words = _Layout(transcript), transcript.words
    # The cheapest way to show the first n words, and where its last cue starts.
    cheapest = [(0.0, 0)]
    for end in range(1, len(words) + 1):
        options = []
        for start in range(end - 1, -1, -1):
            if (cost := layout.cost(start, end)) == math.inf:
                break
            options.append((cheapest[start][0] + cost, start))
        cheapest.append(min(options))
    bounds = [len(words)]
    while bounds[-1]:
        bounds.append(cheapest[bounds[-1]][1])

    found = []
    for start, end in pairwise(reversed(bounds)):
        latest = words[end].start if end < len(words) else transcript.seconds
        until = max(words[end - 1].end, min(words[start].start + _SHORTEST_SECONDS, latest))
        found.append(
            Segment(layout.lines(start, end), words[start].start, max(until, words[start].start + 0.001))
        )
    return found


class _Layout:
    def __init__(self, transcript: Transcript) -> None:
        self._words, self._text = transcript.words, transcript.text
        # Cues are cut from the text itself, which knows where spaces belong.
        self._spans = []
        place = 0
        for word in self._words:
            start = max(self._text.find(word.word, place), place)
            place = start + len(word.word)
            self._spans.append((start, place))
        self._columns = [0, *accumulate(map(_columns, self._text))]
        self._break_costs = [0.0, *map(self._break_cost, range(1, len(self._words))), 0.0]

    def cost(self, start: int, end: int) -> float:
        """Of showing these words as one cue. A single word is always allowed."""
        if end - start > 1 and (
            self._words[end - 1].end - self._words[start].start > _LONGEST_SECONDS
            or self._words[start + 1].start - self._words[start].end > _LONGEST_PAUSE_SECONDS
            or (self._width(start, end) > _LINE_COLUMNS and not self._line_breaks(start, end))
        ):
            return math.inf
        sentences_joined = self._break_costs[start + 1 : end].count(0)
        return (
            self._break_costs[end]
            + 0.4 * sentences_joined
            + (1 - self._width(start, end) / (2 * _LINE_COLUMNS)) ** 2
        )

    def lines(self, start: int, end: int) -> str:
        bounds = [start, end]
        if self._width(start, end) > _LINE_COLUMNS and (places := self._line_breaks(start, end)):
            costs = (
                self._break_costs[place] + abs(self._width(start, place) - self._width(place, end)) / 12
                for place in places
            )
            bounds.insert(1, min(zip(costs, places, strict=True))[1])
        return "\n".join(
            self._text[self._spans[first][0] : self._spans[last - 1][1]] for first, last in pairwise(bounds)
        )

    def _line_breaks(self, start: int, end: int) -> list[int]:
        places = range(start + 1, end)
        return [at for at in places if max(self._width(start, at), self._width(at, end)) <= _LINE_COLUMNS]

    def _width(self, start: int, end: int) -> int:
        last = len(self._text)
        return (
            self._columns[min(self._spans[end - 1][1], last)]
            - self._columns[min(self._spans[start][0], last)]
        )

    def _break_cost(self, place: int) -> float:
        before, after = self._words[place - 1], self._words[place]
        if _TRAILING_SIGNS.match(after.word) or _ABBREVIATION.fullmatch(before.word):
            return 6
        if _SENTENCE_END.search(before.word):
            return 0
        if _BETWEEN_SPACED_PHRASES.match(before.word[-1] + after.word[0]):
            return (
                1
                if self._spans[place][0] > self._spans[place - 1][1]
                else 9
                if before.word in _LEADING_VOWELS
                else 5
            )
        # A short word more often leads into the next than ends a phrase.
        cost = 0.8 if _CLAUSE_END.search(before.word) else 3 + (len(before.word) <= 3)
        return cost * max(0.1, 1 - (after.start - before.end) / 0.5)


def _columns(sign: str) -> int:
    return 0 if unicodedata.category(sign) == "Mn" else 2 if unicodedata.east_asian_width(sign) in "WF" else 1
