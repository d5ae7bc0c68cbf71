"""A back-off n-gram model, as tables and as an automaton."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harken.search.automaton import (
    NO_SYMBOL,
    ROOT,
    Automaton,
    Floats,
    Ints,
    child,
    link_suffixes,
    step,
    tree_of,
)

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
LN_10 = math.log(10)

_WITHOUT_UNKNOWN = -100  # What kenlm gives an unknown word if the model has no <unk>.
_NEVER = -90


class Order(NamedTuple):
    """All the n-grams of one length, with base-10 logarithms."""

    grams: Ints  # (count, length), places among the words
    log_probs: Floats
    backoffs: Floats


class NgramModel:
    def __init__(self, words: Sequence[str], automaton: Automaton) -> None:
        """A word's symbol is its place."""
        self.words, self.automaton = words, automaton
        self.unknown = self.symbols.get(UNKNOWN, self.symbols.get(UNKNOWN.upper(), NO_SYMBOL))
        self.end = self.symbols[END]
        self.start_state: int = child(automaton, ROOT, self.symbols[START])

    @classmethod
    def of(cls, words: Sequence[str], orders: Sequence[Order]) -> NgramModel:
        lengths = np.repeat(np.arange(1, len(orders) + 1), [len(order.grams) for order in orders])
        automaton, states = tree_of(np.concatenate([order.grams.ravel() for order in orders]), lengths)
        automaton.weights[1:] = np.nan  # A pruned model may lack the start of one of its n-grams.
        automaton.weights[states] = LN_10 * np.concatenate([order.log_probs for order in orders])
        automaton.fallback_weights[states] = LN_10 * np.concatenate([order.backoffs for order in orders])
        # A search takes an unknown word for the rarest one, so that a name can still be written.
        unigrams = orders[0].log_probs
        automaton.fallback_weights[ROOT] = LN_10 * unigrams[unigrams > _NEVER].min(initial=0)
        link_suffixes(automaton)
        return cls(words, automaton)

    @cached_property
    def symbols(self) -> dict[str, int]:
        return {word: symbol for symbol, word in enumerate(self.words)}

    @cached_property
    def unigrams(self) -> Floats:  # (words + 1,), so that NO_SYMBOL finds its own weight last
        return np.append(
            self.automaton.weights[1 : 1 + len(self.words)], self.automaton.fallback_weights[ROOT]
        )

    def score(self, sentence: Iterable[str]) -> float:
        """The base-10 log probability of the words and their end, as kenlm has it."""
        total, state = 0.0, self.start_state
        for word in (*sentence, END):
            symbol = self.symbols.get(word, self.unknown)
            weight, state = step(self.automaton, state, symbol)
            total += weight + (LN_10 * _WITHOUT_UNKNOWN - float(self.unigrams[NO_SYMBOL])) * (
                symbol == NO_SYMBOL
            )
        return total / LN_10
