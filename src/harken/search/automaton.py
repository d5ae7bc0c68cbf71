"""Weighted automata with fall-back arcs: n-gram models, lexicons and hotword lists are all one of these.

Each is a tree whose states are numbered level by level, so a state's children are a sorted run of states and
an arc is known by the state that it enters. A symbol with no arc takes the fall-back arc and is tried again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.kernels.jit import compile_kernel

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]

ROOT = 0
NO_SYMBOL = -1  # Has no arc anywhere.

# For functions that allocate nothing. Counting references to their arrays, and passing the arrays on, would
# take most of their time.
compiled = compile_kernel(_nrt=False, forceinline=True)


class Automaton(NamedTuple):
    first_children: Ints  # (states + 1,)
    symbols: Ints  # (states,), of the arc into each
    weights: Floats  # (states,), natural logarithms
    fallbacks: Ints  # (states,)
    fallback_weights: Floats  # (states,); the root's is for a symbol that it lacks, and leaves it there

    @property
    def parents(self) -> Ints:
        children = np.diff(self.first_children)
        return np.append(ROOT, np.repeat(np.arange(len(children)), children)).astype(np.int32)


def tree_of(symbols: Ints, lengths: NDArray[np.integer]) -> tuple[Automaton, NDArray[np.int64]]:
    """The tree of these sequences, laid end to end, with no weights yet; and the state where each ends."""
    starts, ends = np.cumsum(lengths) - lengths, np.zeros(len(lengths), np.int64)
    alphabet = int(symbols.max(initial=0)) + 1
    levels, count, going = [np.zeros(0, np.int64)], 1, np.flatnonzero(lengths)
    while len(going):
        arcs, places = np.unique(
            ends[going] * alphabet + symbols[starts[going] + len(levels) - 1], return_inverse=True
        )
        ends[going], count = count + places, count + len(arcs)
        going = going[lengths[going] > len(levels)]
        levels.append(arcs)
    parents, entering = np.divmod(np.concatenate(levels), alphabet)
    automaton = Automaton(
        first_children=(1 + np.append(0, np.cumsum(np.bincount(parents, minlength=count)))).astype(np.int32),
        symbols=np.append(NO_SYMBOL, entering).astype(np.int32),
        weights=np.zeros(count, np.float32),
        fallbacks=np.zeros(count, np.int32),
        fallback_weights=np.zeros(count, np.float32),
    )
    return automaton, ends


def flattened(keys: Sequence[bytes]) -> tuple[Ints, NDArray[np.int64]]:
    """As `tree_of` takes them."""
    return np.frombuffer(b"".join(keys), np.uint8).astype(np.int32), np.fromiter(
        map(len, keys), np.int64, len(keys)
    )


@compiled
def child(automaton: Automaton, state: int, symbol: int) -> int:
    """The root if there is no such arc."""
    low, high = int(automaton.first_children[state]), int(automaton.first_children[state + 1])
    while low < high:
        middle = (low + high) >> 1
        if automaton.symbols[middle] == symbol:
            return middle
        if automaton.symbols[middle] < symbol:
            low = middle + 1
        else:
            high = middle
    return ROOT


@compiled
def step(automaton: Automaton, state: int, symbol: int) -> tuple[float, int]:
    """Read a symbol, and return its weight and the new state."""
    weight = 0.0
    while True:
        entered = child(automaton, state, symbol)
        if entered != ROOT:
            return weight + automaton.weights[entered], entered
        weight += automaton.fallback_weights[state]
        if state == ROOT:
            return weight, ROOT
        state = automaton.fallbacks[state]


@compiled
def link_suffixes(automaton: Automaton) -> None:
    """Let each state fall back to its longest suffix (Aho and Corasick, 1975).

    An arc whose weight is NaN gets what falling back would have given.
    """
    for parent in range(1, len(automaton.symbols)):
        for state in range(automaton.first_children[parent], automaton.first_children[parent + 1]):
            weight, automaton.fallbacks[state] = step(
                automaton, automaton.fallbacks[parent], automaton.symbols[state]
            )
            if np.isnan(automaton.weights[state]):
                automaton.weights[state] = automaton.fallback_weights[parent] + weight


@compiled
def raise_to_best_below(parents: Ints, values: Floats) -> None:
    for state in range(len(parents) - 1, 0, -1):
        values[parents[state]] = max(values[parents[state]], values[state])


@compiled
def sum_from_root(links: Ints, values: Floats) -> None:
    """Along parents, or along fall-back arcs."""
    for state in range(1, len(links)):
        values[state] += values[links[state]]


def letters_so_far(automaton: Automaton) -> Floats:  # (states,)
    """For a tree of UTF-8."""
    letters = LETTERS[automaton.symbols.clip(0, 256)]
    sum_from_root(automaton.parents, letters)
    return letters


SPACE = ord(" ")
# How many letters each byte of UTF-8 starts. A Chinese, Japanese or Korean character says as much as two.
LETTERS = np.repeat(
    np.array([0, 1, 0, 1, 2, 0], np.float32), np.diff([0, SPACE + 1, 0x80, 0xC0, 0xE3, 256, 257])
)
