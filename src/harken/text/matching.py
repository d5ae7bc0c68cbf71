"""Lining up a long text with a recogniser's version of it, letter by letter."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, batched, pairwise

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

_ANCHOR_WORDS = 3  # Fewer equal words in a row can be chance.
NONE = -1


def match_letters(written: Sequence[str], heard: Sequence[str]) -> NDArray[np.int64]:  # (pairs, 2)
    """Pairs of places in the two lists' joined letters, in order. A letter without a partner gets NONE.

    The fewest edits alone would spread a few words thinly over a stretch that the other side lacks,
    so runs of equal words are fixed first.
    """
    offsets = [[0, *accumulate(map(len, words))] for words in (written, heard)]
    texts = "".join(written), "".join(heard)
    pairs = [np.zeros((0, 2), np.int64)]
    for before, after in pairwise([(0, 0), *_anchor_bounds(written, heard), (len(written), len(heard))]):
        starts, ends = ([offsets[side][bound[side]] for side in (0, 1)] for bound in (before, after))
        for edit in Levenshtein.opcodes(texts[0][starts[0] : ends[0]], texts[1][starts[1] : ends[1]]):
            spans = (edit.src_start, edit.src_end), (edit.dest_start, edit.dest_end)
            stretch = np.full((max(end - start for start, end in spans), 2), NONE)
            for side, (start, end) in enumerate(spans):
                stretch[: end - start, side] = starts[side] + np.arange(start, end)
            pairs.append(stretch)
    return np.concatenate(pairs)


def find_unmatched_spans(
    first: Sequence[str], second: Sequence[str], max_cells: int, anchor_words: int = _ANCHOR_WORDS
) -> Iterator[tuple[range, range]]:
    """Yield the word indices of both lists between consecutive runs of `anchor_words` equal words.

    Where the product of the two lengths exceeds `max_cells`, shorter runs split the span, or it is skipped.
    """
    bounds = [(0, 0), *_anchor_bounds(first, second, anchor_words), (len(first), len(second))]
    for starts, stops in batched(bounds, 2, strict=True):
        first_span, second_span = map(range, starts, stops, strict=True)
        if len(first_span) * len(second_span) <= max_cells:
            yield first_span, second_span
        elif anchor_words > 1:
            first_words = first[starts[0] : stops[0]]
            second_words = second[starts[1] : stops[1]]
            for inner in find_unmatched_spans(first_words, second_words, max_cells, anchor_words - 1):
                yield first_span[inner[0].start : inner[0].stop], second_span[inner[1].start : inner[1].stop]


def _anchor_bounds(
    written: Sequence[str], heard: Sequence[str], anchor_words: int = _ANCHOR_WORDS
) -> Iterator[tuple[int, int]]:
    """The start and the end of each long run of equal words, grown as far as the words stay equal."""
    numbers = {word: number for number, word in enumerate({*written, *heard})}
    sides = [[numbers[word] for word in words] for words in (written, heard)]
    runs = [
        (edit.src_start, edit.dest_start, edit.src_end - edit.src_start)
        for edit in Levenshtein.opcodes(*sides)
        if edit.tag == "equal" and edit.src_end - edit.src_start >= anchor_words
    ]
    floor = (0, 0)
    for (left, right, length), ceiling in pairwise([*runs, (len(written), len(heard), 0)]):
        while left > floor[0] and right > floor[1] and written[left - 1] == heard[right - 1]:
            left, right, length = left - 1, right - 1, length + 1
        yield left, right
        left, right = left + length, right + length
        while left < ceiling[0] and right < ceiling[1] and written[left] == heard[right]:
            left, right = left + 1, right + 1
        yield (floor := (left, right))
