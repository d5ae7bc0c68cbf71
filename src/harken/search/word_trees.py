"""The two automata that read letters: one knows how words are spelled, and one rewards hotwords."""

from collections.abc import Mapping, Sequence

import numpy as np

from harken.search.automaton import (
    Automaton,
    Floats,
    flattened,
    letters_so_far,
    link_suffixes,
    raise_to_best_below,
    sum_from_root,
    tree_of,
)

WORD_ARCS = 257  # An arc that ends a word has this plus its n-gram symbol, which may be NO_SYMBOL.
UNKNOWN_LETTER = -2.0  # The log probability of each letter of a word that the n-gram model lacks.


def speller(keys: Sequence[bytes], symbols: Sequence[int], unigrams: Floats, unknown: float) -> Automaton:
    """A path for each word, ending in an arc of its own. Falling back leaves the tree for an unknown word.

    A word pays in advance for the likeliest that it could become, and gets that back at its end. Without
    this, a beam would favour whichever hypothesis had put off ending its word.
    """
    letters, lengths = flattened(keys)
    last_arcs = WORD_ARCS + np.array(symbols, np.int32)
    automaton, ends = tree_of(np.insert(letters, np.cumsum(lengths), last_arcs), lengths + 1)
    parents, paid = automaton.parents, np.full(len(automaton.symbols), -np.inf, np.float32)
    paid[ends] = unigrams[last_arcs - WORD_ARCS]
    raise_to_best_below(parents, paid)
    paid[0] = paid[ends] = 0
    automaton.weights[:] = paid - paid[parents]
    automaton.fallback_weights[:] = unknown + UNKNOWN_LETTER * letters_so_far(automaton) - paid
    return automaton


def hotword_finder(weights: Mapping[bytes, float]) -> tuple[Automaton, Floats]:
    """Gives each phrase its weight for every letter, as they come, and takes it back if the match fails.

    Also returns what is won for good on entering each state.
    """
    automaton, ends = tree_of(*flattened([b" " + phrase + b" " for phrase in weights]))
    link_suffixes(automaton)
    parents, letters = automaton.parents, letters_so_far(automaton)
    rewards, hopes = np.zeros_like(letters), np.zeros_like(letters)
    rewards[ends] = np.fromiter(weights.values(), float) * letters[ends]
    sum_from_root(automaton.fallbacks, rewards)  # One phrase can end inside another.
    np.maximum.at(hopes, parents[ends], np.fromiter(weights.values(), np.float32))
    raise_to_best_below(parents, hopes)
    lent = hopes * letters
    automaton.weights[:] = lent - lent[parents] + rewards
    automaton.fallback_weights[:] = lent[automaton.fallbacks] - lent
    return automaton, rewards
