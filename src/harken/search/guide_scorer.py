"""A guide as the aid of a whole batch. It reads only the labels that could enter the beam."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harken.search.automaton import SPACE, Floats, compiled
from harken.search.guide import (
    Guide,
    State,
    copy_state,
    end_all,
    end_text,
    is_within_hotword,
    reaches_of,
    read_label,
    read_letter,
    start_state,
)
from harken.search.scorer import TWIN

Labels = NDArray[np.int64]

_LIKELY = 4  # Within this of the best, a label is read in the first round.
_BLOCK = 64  # Labels that are ruled out together.


class _Room(NamedTuple):
    """What the kernels work with, since they allocate nothing."""

    state: State
    scores: Floats  # (labels,)
    reaches: Floats  # (labels,)
    opens: NDArray[np.bool_]  # (labels,): whether it starts with a space
    leaders: Floats  # The best scores so far of one utterance's candidates.


class GuideScorer:
    def __init__(self, guide: Guide, utterances: int) -> None:
        self._guide = guide
        self._states = np.tile(start_state(guide), (utterances, 1, 1))  # (utterances, beam, state)
        reaches, opens = reaches_of(guide)
        scores = np.empty_like(reaches)
        self._room = _Room(start_state(guide), scores, reaches, opens, np.empty(guide.width, np.float32))

    def add_to(self, candidates: Tensor, kinship: Tensor | None) -> None:
        on_cpu = candidates.cpu()
        kin = np.zeros((*on_cpu.shape[:2], 0), np.int64) if kinship is None else kinship.cpu().numpy()
        _add_scores(self._guide, self._states, on_cpu.numpy(), kin, self._room)
        if on_cpu is not candidates:
            candidates.copy_(on_cpu)

    def endings(self, utterances: Tensor) -> Tensor:
        states = self._states[utterances.cpu().numpy()]
        scores = np.empty(states.shape[:2], np.float32)
        end_all(self._guide, states, scores)
        return torch.from_numpy(scores).to(utterances.device)

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        states = np.empty((*parents.shape, self._states.shape[2]))
        _advance(self._guide, self._states, parents.cpu().numpy(), labels.cpu().numpy(), states)
        self._states = states

    def keep(self, utterances: Tensor) -> None:
        self._states = self._states[utterances.cpu().numpy()]

    def restart(self) -> None:
        self._states[:] = start_state(self._guide)


@compiled
def _add_scores(guide: Guide, states: State, candidates: Floats, kinship: Labels, room: _Room) -> None:
    utterances, beam, durations, labels = candidates.shape
    for utterance in range(utterances):
        room.leaders[:] = -np.inf
        for place in range(kinship.shape[2]):
            unchanged = np.float32(-np.inf)
            for duration in range(durations):
                unchanged = max(unchanged, candidates[utterance, place, duration, guide.blank])
            for earlier in range(place):
                if kinship[utterance, place, earlier] == TWIN:
                    unchanged = np.float32(-np.inf)
            _admit(room.leaders, np.float64(unchanged))
        for place in range(beam):
            _score_labels(
                guide, states[utterance, place], candidates[utterance, place], kinship[utterance, place], room
            )
            for duration in range(durations):
                row = candidates[utterance, place, duration]
                for label in range(labels):
                    row[label] += room.scores[label]


@compiled
def _score_labels(guide: Guide, start: State, candidates: Floats, kin: Labels, room: _Room) -> None:
    """For one hypothesis. A label is read only if it is near the best, and could join or enter the beam."""
    state, scores, reaches, opens, leaders = room
    heard, blank = candidates[len(candidates) - 1], guide.blank
    scores[:] = -np.inf
    copy_state(start, state)
    scores[blank] = 0 if len(kin) else end_text(guide, state)
    for label in kin:
        if label != blank and label != TWIN and heard[label] > heard[blank] - guide.margin:
            copy_state(start, state)
            scores[label] = read_label(guide, state, label)

    lead, any_label = np.float32(0), int(blank == 0)  # The likeliest duration's lead over the last.
    for duration in range(len(candidates)):
        lead = max(lead, candidates[duration, any_label] - heard[any_label])
    copy_state(start, state)
    word_end = np.float32(read_letter(guide, state, SPACE))
    may_grow = is_within_hotword(start) or len(guide.token_symbols) > 0
    if not _has_hope(heard, reaches, -np.inf, leaders[0] - lead - max(word_end, 0)):
        return

    floor = np.float64(max(_highest(heard, reaches), heard[blank])) - guide.margin
    for least in (floor, -np.inf):
        # The likelier labels go first, since they raise the bar for the rest.
        for lowest in (floor + guide.margin - _LIKELY, least):
            for start_label in range(0, len(heard), _BLOCK):
                block = slice(start_label, start_label + _BLOCK)
                bar = leaders[0] - lead
                if not _has_hope(heard[block], reaches[block], max(lowest, least), bar - max(word_end, 0)):
                    continue
                for label in range(start_label, min(start_label + _BLOCK, len(heard))):
                    reach = reaches[label]
                    if reach < np.inf:
                        reach = reach + word_end if opens[label] else reach if may_grow else min(reach, 0)
                    if (
                        heard[label] + reach > bar
                        and heard[label] > max(lowest, least)
                        and scores[label] == -np.inf
                    ):
                        copy_state(start, state)
                        scores[label] = read_label(guide, state, label)
                        _admit(leaders, heard[label] + lead + scores[label])
                        bar = leaders[0] - lead
        # A decoder must spell something or end, so it looks further if all that is near is ruled out.
        if len(kin) or leaders[-1] > -np.inf or (heard[blank] > floor and scores[blank] > -np.inf):
            break


@compiled
def _has_hope(heard: Floats, reaches: Floats, least: float, bar: float) -> bool:
    count, least32, bar32 = np.int32(0), np.float32(least), np.float32(bar)
    for label in range(len(heard)):  # The compiler vectorises this.
        count = np.int32(count + ((heard[label] > least32) & (heard[label] + reaches[label] > bar32)))
    return bool(count)


@compiled
def _highest(heard: Floats, reaches: Floats) -> np.float32:
    """Of the labels that are allowed."""
    best = np.float32(-np.inf)
    for label in range(len(heard)):
        if heard[label] > best and reaches[label] > -np.inf:
            best = heard[label]
    return best


@compiled
def _admit(leaders: Floats, score: float) -> None:
    """Keep the highest scores, lowest first."""
    place = 0
    while place < len(leaders) and leaders[place] < score:
        if place:
            leaders[place - 1] = leaders[place]
        place += 1
    if place:
        leaders[place - 1] = score


@compiled
def _advance(
    guide: Guide, states: State, parents: NDArray[np.int64], labels: NDArray[np.int64], new: State
) -> None:
    for utterance in range(len(parents)):
        for place in range(parents.shape[1]):
            copy_state(states[utterance, parents[utterance, place]], new[utterance, place])
            if labels[utterance, place] != guide.blank:
                read_label(guide, new[utterance, place], labels[utterance, place])
