"""What is known of the language: an n-gram model, a lexicon and hotwords, read together.

They read the letters that a label spells, so they do not depend on how a word was split into labels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.search.automaton import (
    LETTERS,
    NO_SYMBOL,
    ROOT,
    SPACE,
    Automaton,
    Floats,
    Ints,
    child,
    compiled,
    flattened,
    step,
    tree_of,
)
from harken.search.word_trees import UNKNOWN_LETTER, WORD_ARCS, hotword_finder, speller

WIDE_MARGIN = 20.0  # See Guide.margin.
UNSCORED = -2  # A label that an n-gram model over tokens passes over.

# A hypothesis's state. Homophones give it several histories: each is an n-gram state and a score, best first.
State = NDArray[np.float64]
# Before them come the states of the last four hotwords that it won.
_SPELLER, _HOTWORDS, _REWARDED, _HISTORIES, _MOST_HISTORIES = 0, 1, 2, 6, 3
_SPARE = _HISTORIES + 2 * _MOST_HISTORIES  # Room to work out the next histories.
_STATE_SIZE = _SPARE + 2 * _MOST_HISTORIES
_OFF_THE_TREE = -1


class Guide(NamedTuple):
    letters: NDArray[np.uint8]  # What each label spells, end to end, with a space for any end of a word.
    letter_starts: Ints  # (labels + 1,)
    label_scores: Floats  # (labels,); -inf rules one out
    blank: int
    margin: float  # A label that the heads put this far below their best is not considered.
    width: int  # Of the beam.

    speller: Automaton
    unknown_paid: float  # What the speller has charged an unknown word in advance, letters aside.
    ngrams: Automaton
    token_symbols: Ints  # (labels,) for an n-gram model over tokens, else empty
    start_state: int
    unknown: int
    end: int
    lm_weight: float
    word_bonus: float
    hotwords: Automaton
    rewards: Floats  # (hotword states,)
    rewards_once: bool  # A decoder with no frames to account for would repeat a hotword without end.
    hotword_weight: float
    heaviest: float  # The largest weight of a hotword, or 0.


@lru_cache(maxsize=4)
def no_guide(labels: int, blank: int) -> Guide:
    """One that has no opinion."""
    hotwords, rewards = hotword_finder({})
    return Guide(
        letters=np.zeros(0, np.uint8),
        letter_starts=np.zeros(labels + 1, np.int32),
        label_scores=np.zeros(labels, np.float32),
        blank=blank,
        margin=WIDE_MARGIN,
        width=0,
        speller=speller([], [], np.zeros(1, np.float32), 0.0),
        unknown_paid=0.0,
        ngrams=tree_of(*flattened([]))[0],
        token_symbols=np.zeros(0, np.int32),
        start_state=0,
        unknown=NO_SYMBOL,
        end=NO_SYMBOL,
        lm_weight=0.0,
        word_bonus=0.0,
        hotwords=hotwords,
        rewards=rewards,
        rewards_once=False,
        hotword_weight=0.0,
        heaviest=0.0,
    )


def reaches_of(guide: Guide) -> tuple[Floats, NDArray[np.bool_]]:
    """The most that each label can gain, apart from ending the word before it; and whether it ends that."""
    starts, reaches = guide.letter_starts, np.empty_like(guide.label_scores)
    _find_reaches(guide, reaches)
    return reaches, (np.append(guide.letters, 0)[starts[:-1]] == SPACE) & (np.diff(starts) > 0)


def text_score(guide: Guide, labels: tuple[int, ...]) -> float:
    """All that the guide adds to a whole text."""
    return _read_text(guide, start_state(guide), np.array(labels, np.int64))


def start_state(guide: Guide) -> State:
    state = np.full(_STATE_SIZE, -np.inf)
    state[[_SPELLER, _HOTWORDS]] = ROOT, child(guide.hotwords, ROOT, SPACE)
    state[_HISTORIES : _HISTORIES + 2] = guide.start_state, 0
    return state


@compiled
def _find_reaches(guide: Guide, reaches: Floats) -> None:
    for label in range(len(reaches)):
        first, last = guide.letter_starts[label], guide.letter_starts[label + 1]
        reaches[label] = guide.label_scores[label] + (
            max(guide.word_bonus, 0) if len(guide.token_symbols) else 0
        )
        for place in range(first, last):
            reaches[label] += guide.hotword_weight * guide.heaviest * LETTERS[guide.letters[place]]
            if guide.letters[place] == SPACE and place > first and reaches[label] > -np.inf:
                reaches[label] = np.inf  # It ends a word of its own, which may win anything.
    reaches[guide.blank] = -np.inf


@compiled
def end_all(guide: Guide, states: State, scores: Floats) -> None:
    for utterance in range(len(scores)):
        for place in range(scores.shape[1]):
            scores[utterance, place] = end_text(guide, states[utterance, place])


@compiled
def _read_text(guide: Guide, state: State, labels: NDArray[np.int64]) -> float:
    score = 0.0
    for label in labels:
        score += read_label(guide, state, label)
    return score + end_text(guide, state)


@compiled
def is_within_hotword(state: State) -> bool:
    return state[_HOTWORDS] != ROOT


@compiled
def copy_state(source: State, target: State) -> None:
    for index in range(_SPARE):
        target[index] = source[index]


@compiled
def read_label(guide: Guide, state: State, label: int) -> float:
    score = np.float64(guide.label_scores[label])
    if len(guide.token_symbols) and guide.token_symbols[label] != UNSCORED:
        weight, state[_HISTORIES] = step(guide.ngrams, int(state[_HISTORIES]), guide.token_symbols[label])
        score += guide.lm_weight * weight + guide.word_bonus
    for place in range(guide.letter_starts[label], guide.letter_starts[label + 1]):
        score += read_letter(guide, state, guide.letters[place])
    return score


@compiled
def end_text(guide: Guide, state: State) -> float:
    score = read_letter(guide, state, SPACE)
    score += guide.hotword_weight * step(guide.hotwords, int(state[_HOTWORDS]), NO_SYMBOL)[0]
    _extend_histories(guide, state, guide.end, True)
    return score + _settle_histories(state)


@compiled
def read_letter(guide: Guide, state: State, letter: int) -> float:
    spelled = int(state[_SPELLER])
    if letter == SPACE and spelled == ROOT:
        return 0.0
    bonus, state[_HOTWORDS] = step(guide.hotwords, int(state[_HOTWORDS]), letter)
    if letter == SPACE:
        if guide.rewards_once and guide.rewards[int(state[_HOTWORDS])] > 0 and _was_won(state):
            bonus -= guide.rewards[int(state[_HOTWORDS])]
        return guide.hotword_weight * bonus + _end_word(guide, state)
    weight = UNKNOWN_LETTER * LETTERS[letter]
    if spelled != _OFF_THE_TREE:
        entered = child(guide.speller, spelled, letter)
        weight = (
            guide.speller.weights[entered] if entered else weight + guide.speller.fallback_weights[spelled]
        )
        state[_SPELLER] = entered if entered else _OFF_THE_TREE
    return guide.hotword_weight * bonus + _weighted(guide, weight)


@compiled
def _was_won(state: State) -> bool:
    """Whether the hotword that ends here is among the last few. It becomes the latest."""
    held = state[_HOTWORDS]
    for place in range(_REWARDED, _HISTORIES):
        state[place], held = held, state[place]
        if held == state[_HOTWORDS]:
            return True
    return False


@compiled
def _end_word(guide: Guide, state: State) -> float:
    spelled, speller, words = int(state[_SPELLER]), guide.speller, 0
    state[_SPELLER], weight = ROOT, -guide.unknown_paid
    if spelled != _OFF_THE_TREE:
        weight += speller.fallback_weights[spelled]
        for arc in range(speller.first_children[spelled + 1] - 1, speller.first_children[spelled] - 1, -1):
            if speller.symbols[arc] < WORD_ARCS + NO_SYMBOL:
                break
            _extend_histories(guide, state, speller.symbols[arc] - WORD_ARCS, words == 0)
            weight, words = speller.weights[arc], words + 1
    if len(guide.token_symbols):
        return _weighted(guide, weight)
    if words == 0:
        _extend_histories(guide, state, guide.unknown, True)
    return _weighted(guide, weight) + _settle_histories(state) + guide.word_bonus


@compiled
def _weighted(guide: Guide, weight: float) -> float:
    """What a lexicon forbids stays forbidden, and without a model over words nothing else counts."""
    return weight if weight == -np.inf else 0.0 if len(guide.token_symbols) else guide.lm_weight * weight


@compiled
def _extend_histories(guide: Guide, state: State, symbol: int, is_first: bool) -> None:
    """Add each history with this word to the spare ones, which stay sorted."""
    for spare in range(_SPARE, _STATE_SIZE if is_first else _SPARE):
        state[spare] = -np.inf
    for history in range(_HISTORIES, _SPARE, 2):
        if state[history + 1] == -np.inf:
            break
        weight, entered = step(guide.ngrams, int(state[history]), symbol)
        held, score = np.float64(entered), state[history + 1] + guide.lm_weight * weight
        for spare in range(_SPARE, _STATE_SIZE, 2):
            is_same = state[spare] == entered
            if score > state[spare + 1]:
                state[spare], held, state[spare + 1], score = held, state[spare], score, state[spare + 1]
            if is_same:
                break


@compiled
def _settle_histories(state: State) -> float:
    """Go on from the spare histories, and return the score of the best."""
    best = state[_SPARE + 1]
    for place in range(0, 2 * _MOST_HISTORIES, 2):
        state[_HISTORIES + place] = state[_SPARE + place]
        state[_HISTORIES + place + 1] = state[_SPARE + place + 1] - best
    return best
