"""CTC prefix search under a guide, compiled whole: the frame clock's result without its cost for each step.

The guide leaves only a few labels of each frame worth trying, which is too little work for tensors.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.search.automaton import SPACE, Floats, compiled
from harken.search.frame_clock import LABEL_FACTOR
from harken.search.guide import Guide, copy_state, end_all, reaches_of, read_label, read_letter, start_state
from harken.search.scorer import Hypothesis

Doubles = NDArray[np.float64]
Longs = NDArray[np.int64]

# A hypothesis's probabilities, the guide's factors included, over the best one's of the frame before;
# then the guide's factors for its last label, and for ending its word if that has been asked.
_AFTER_BLANK, _AFTER_LABEL, _GAIN, _WORD_END = range(4)
# Its node in the tree of labels, hashes of its text with and without the last label, and that label.
_NODE, _TEXT, _STEM, _LAST = range(4)
_UNASKED = -1.0
_LARGEST_LOG = 300  # Of a factor, either way, so that the product of two is still a float.


class _Beam(NamedTuple):
    chances: Doubles  # (width, 4)
    keys: Longs  # (width, 4)
    states: Doubles  # (width, state), the guide's


class _Room(NamedTuple):
    old: _Beam
    new: _Beam
    nodes: Longs  # (nodes, 2): the parent, and the label
    tried: Longs  # (labels,)
    probabilities: Doubles  # (labels,), of this frame; 0 for those not tried
    sources: Longs  # (width, 2): for each of the new beam, its place in the old and any label added
    stems: Longs  # (width,): the place of each hypothesis's stem, or -1
    state: Doubles


class GuidedCtc:
    def __init__(self, guide: Guide) -> None:
        self._guide = guide
        reaches, self._opens = reaches_of(guide)
        self._reaches = np.exp(reaches.astype(np.float64).clip(max=_LARGEST_LOG))

    def search(self, log_probs: Floats, nbest: int) -> list[Hypothesis]:  # (frames, labels)
        guide, start, (frames, labels) = self._guide, start_state(self._guide), log_probs.shape
        old, new = (
            _Beam(
                np.zeros((guide.width, 4)),
                np.zeros((guide.width, 4), np.int64),
                np.tile(start, (guide.width, 1)),
            )
            for _ in range(2)
        )
        old.chances[0], old.keys[0] = (1, 0, 1, _UNASKED), (0, 1, 0, guide.blank)
        nodes, sources = (
            np.empty((1 + frames * guide.width, 2), np.int64),
            np.empty((guide.width, 2), np.int64),
        )
        room = _Room(
            old,
            new,
            nodes,
            np.empty(labels, np.int64),
            np.zeros(labels),
            sources,
            np.empty(guide.width, np.int64),
            start,
        )
        count, scale = _search(guide, log_probs, self._reaches, self._opens, room)

        with np.errstate(divide="ignore"):
            scores = scale + np.log(old.chances[:count, :_GAIN].sum(axis=1))
        end_all(guide, old.states[None, :count], endings := np.empty((1, count), np.float32))
        ended = scores + endings[0]
        # If every text stops in the middle of a word, they are still better than none.
        scores = ended if np.isfinite(ended).any() else scores
        spelled = np.empty(frames, np.int64)
        return [
            Hypothesis(
                (*spelled[_spell(nodes, old.keys[place, _NODE], spelled) :].tolist(),), float(scores[place])
            )
            for place in np.argsort(-scores)[:nbest]
            if scores[place] > -np.inf
        ]


@compiled
def _search(
    guide: Guide, log_probs: Floats, reaches: Doubles, opens: NDArray[np.bool_], room: _Room
) -> tuple[int, float]:
    """Leaves the last beam in `room.old`, and returns its size and the log of what it was divided by."""
    count, node_count, scale = 1, 1, 0.0
    for frame in range(len(log_probs)):
        tried_count, best = _choose_labels(guide, log_probs[frame], reaches, room)
        _continue_texts(guide.blank, count, tried_count > 0, room)
        new_count = _extend_texts(guide, count, tried_count, reaches, opens, room) if tried_count else count
        node_count, highest = _advance(guide, new_count, node_count, room)
        count, scale = new_count, scale + best + math.log(highest)
        for turn in range(tried_count):
            room.probabilities[room.tried[turn]] = 0
    return count, scale


@compiled
def _choose_labels(guide: Guide, scores: Floats, reaches: Doubles, room: _Room) -> tuple[int, float]:
    """Those within the margin, the likeliest first. Their probabilities are relative to the frame's best."""
    best, count = scores[guide.blank], 0
    for label in range(len(scores)):
        if scores[label] > best and reaches[label] > 0:
            best = scores[label]
    for label in range(len(scores)):
        if scores[label] > best - guide.margin and reaches[label] > 0:
            room.probabilities[label], room.tried[count] = math.exp(scores[label] - best), label
            if scores[label] > scores[room.tried[0]]:
                room.tried[0], room.tried[count] = label, room.tried[0]
            count += 1
    room.probabilities[guide.blank] = math.exp(max(scores[guide.blank] - best, -_LARGEST_LOG))
    return count, best


@compiled
def _ready(chances: Doubles, keys: Longs, place: int, label: int) -> float:
    """The same label again is a new one only after a blank."""
    return chances[place, _AFTER_BLANK] + (0 if label == keys[place, _LAST] else chances[place, _AFTER_LABEL])


@compiled
def _continue_texts(blank: int, count: int, has_labels: bool, room: _Room) -> None:
    """Each text goes on as it is, and is also reached from its stem, if that is in the beam."""
    (chances, keys, _), new, probabilities = room.old, room.new.chances, room.probabilities
    for place in range(count):
        last, after_label, room.stems[place] = keys[place, _LAST], 0.0, -1
        if has_labels and last != blank and probabilities[last] > 0:
            after_label = chances[place, _AFTER_LABEL]
            for stem in range(count):
                if keys[stem, _TEXT] == keys[place, _STEM]:
                    after_label += _ready(chances, keys, stem, last) * chances[place, _GAIN]
                    room.stems[place] = stem
        new[place, _AFTER_BLANK] = _ready(chances, keys, place, -1) * probabilities[blank]
        new[place, _AFTER_LABEL] = after_label * probabilities[last]
        room.sources[place, 0], room.sources[place, 1] = place, blank


@compiled
def _extend_texts(
    guide: Guide, count: int, tried_count: int, reaches: Doubles, opens: NDArray[np.bool_], room: _Room
) -> int:
    """Let new texts take the places of the weakest. Returns the size of the new beam."""
    (chances, keys, states), new, new_count = room.old, room.new.chances, count
    weakest, bar = _weakest(new, count)
    for turn in range(tried_count):
        label = room.tried[turn]
        for place in range(count):
            chance = _ready(chances, keys, place, label) * room.probabilities[label]
            if opens[label] and chances[place, _WORD_END] == _UNASKED:
                copy_state(states[place], room.state)
                chances[place, _WORD_END] = _factor(read_letter(guide, room.state, SPACE))
            if chance * reaches[label] * (chances[place, _WORD_END] if opens[label] else 1) <= bar:
                continue
            is_there = False
            for other in range(count):
                is_there |= room.stems[other] == place and keys[other, _LAST] == label
            if is_there:
                continue
            copy_state(states[place], room.state)
            gain = _factor(read_label(guide, room.state, label))
            if chance * gain > bar:
                new[weakest, _AFTER_BLANK], new[weakest, _AFTER_LABEL], new[weakest, _GAIN] = (
                    0,
                    chance * gain,
                    gain,
                )
                room.sources[weakest, 0], room.sources[weakest, 1] = place, label
                copy_state(room.state, room.new.states[weakest])
                new_count = max(new_count, weakest + 1)
                weakest, bar = _weakest(new, new_count)
    return new_count


@compiled
def _factor(score: float) -> float:
    return 0.0 if score == -np.inf else math.exp(min(max(score, -_LARGEST_LOG), _LARGEST_LOG))


@compiled
def _weakest(chances: Doubles, count: int) -> tuple[int, float]:
    """The place that a new text would take, and the probability that it must beat."""
    if count < len(chances):
        return count, 0.0
    weakest, bar = 0, np.inf
    for place in range(count):
        total = chances[place, _AFTER_BLANK] + chances[place, _AFTER_LABEL]
        if total < bar:
            weakest, bar = place, total
    return weakest, bar


@compiled
def _advance(guide: Guide, count: int, node_count: int, room: _Room) -> tuple[int, float]:
    """Make the new beam the old one. Returns the number of nodes, and what the beam was divided by."""
    old, new, highest = room.old, room.new, 1e-300
    for place in range(count):
        highest = max(highest, new.chances[place, _AFTER_BLANK] + new.chances[place, _AFTER_LABEL])
        source, label = room.sources[place, 0], room.sources[place, 1]
        if label != guide.blank:
            text = old.keys[source, _TEXT]
            room.nodes[node_count, 0], room.nodes[node_count, 1] = old.keys[source, _NODE], label
            new.keys[place, _NODE], new.keys[place, _STEM], new.keys[place, _LAST] = node_count, text, label
            new.keys[place, _TEXT] = (text ^ (text >> 31)) * LABEL_FACTOR + label
            node_count += 1
    for place in range(count):
        for part in (_AFTER_BLANK, _AFTER_LABEL):
            old.chances[place, part] = new.chances[place, part] / highest
        if room.sources[place, 1] != guide.blank:
            old.chances[place, _GAIN], old.chances[place, _WORD_END] = new.chances[place, _GAIN], _UNASKED
            copy_state(new.states[place], old.states[place])
            for part in range(4):
                old.keys[place, part] = new.keys[place, part]
    return node_count, highest


@compiled
def _spell(nodes: Longs, node: int, labels: Longs) -> int:
    """Write a node's text at the end of `labels`, and return where it starts."""
    first = len(labels)
    while node:
        first -= 1
        labels[first], node = nodes[node, 1], nodes[node, 0]
    return first
