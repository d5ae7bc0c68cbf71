"""Estimating an interpolated, modified Kneser-Ney model (Chen and Goodman, 1998)."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.search.ngrams import END, START, UNKNOWN, Order

Counts = NDArray[np.int64]

# For n-grams seen 0, 1, 2 and more times, where the text is too small or too regular to estimate them.
_USUAL_DISCOUNTS = np.array([0, 0.5, 1, 1.5])


class _Level(NamedTuple):
    """The distinct n-grams of one length."""

    words: Counts  # The last of each.
    prefixes: Counts  # Places in the level below, as are the next.
    suffixes: Counts
    counts: Counts


def estimate(
    sentences: Iterable[Sequence[str]], order: int, unseen: Iterable[str] = ()
) -> tuple[list[str], list[Order]]:
    symbols, text = {UNKNOWN: 0, START: 1, END: 2}, array("i")
    for sentence in sentences:
        text.extend([1, *(symbols.setdefault(word, len(symbols)) for word in sentence), 2])
    for word in unseen:
        symbols.setdefault(word, len(symbols))
    levels = _count(np.array(text), len(symbols), order)

    orders: list[Order] = []
    grams, shorter = np.zeros((1, 0), np.int32), np.array([1 / (len(symbols) - 1)])  # START is never next.
    for length, level in enumerate(levels, 1):
        grams = np.column_stack([grams[level.prefixes], level.words.astype(np.int32)])
        counts = level.counts
        if length < len(levels):
            # What a shorter n-gram is good for shows in how many different words it follows.
            counts = np.where(
                grams[:, 0] == 1, counts, np.bincount(levels[length].suffixes, minlength=len(counts))
            )
        counts = counts * (level.words != 1)
        discounts = _discounts(counts)[counts.clip(max=3)]
        totals = np.bincount(level.prefixes, counts, len(shorter))
        backoffs = np.where(
            totals > 0, np.bincount(level.prefixes, discounts, len(shorter)) / totals.clip(min=1), 1
        )
        shorter = (counts - discounts) / totals[level.prefixes] + backoffs[level.prefixes] * shorter[
            level.suffixes
        ]
        if orders:
            orders[-1].backoffs[:] = np.log10(backoffs)
        log_probs = np.where(level.words == 1, -99, np.log10(shorter)).astype(np.float32)
        orders.append(Order(grams, log_probs, np.zeros_like(log_probs)))
    return [*symbols], orders


def _count(text: NDArray[np.int32], vocabulary: int, order: int) -> list[_Level]:
    nothing = np.zeros(vocabulary, np.int64)
    levels = [_Level(np.arange(vocabulary), nothing, nothing, np.bincount(text, minlength=vocabulary))]
    ending_here = text.astype(np.int64)  # The place in the last level of the n-gram that ends at each word.
    fits = np.ones(len(text), bool)
    for _ in range(order - 1):
        fits = np.roll(fits, 1) & (text != 1)
        if not len(ends := np.flatnonzero(fits)):
            break
        keys, examples, places, counts = np.unique(
            ending_here[ends - 1] * vocabulary + text[ends],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        levels.append(_Level(keys % vocabulary, keys // vocabulary, ending_here[ends[examples]], counts))
        ending_here[ends] = places
    return levels


def _discounts(counts: Counts) -> NDArray[np.float64]:
    seen = np.bincount(counts.clip(max=5), minlength=6)[1:5]  # How many n-grams were seen 1 to 4 times.
    if not seen.all():
        return _USUAL_DISCOUNTS
    times = np.arange(1, 4)
    discounts = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return np.append(0, discounts) if (discounts > 0).all() else _USUAL_DISCOUNTS
