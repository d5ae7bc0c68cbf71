"""What a search asks of anything that has an opinion on the next label."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

TWIN = -1


class Mark(NamedTuple):
    """Where a label was heard, in frames, and how sure its head was."""

    start: float
    end: float
    log_prob: float


@dataclass(frozen=True, slots=True)
class Hypothesis:
    labels: tuple[int, ...]
    score: float
    marks: tuple[Mark, ...] = ()  # One for each label, from a search that keeps times.


class Scorer(Protocol):
    """Holds state for a beam of hypotheses per utterance. Each beam starts as one empty hypothesis."""

    def scores(self) -> Tensor:  # (utterances, beam, labels)
        """The log score that each next label would add. The blank's column is for ending the text."""

    def advance(self, parents: Tensor, labels: Tensor) -> None:  # (utterances, new beam) each
        """Replace each beam by the hypotheses `parents`, extended with `labels`."""

    def keep(self, utterances: Tensor) -> None:  # (kept,)
        """Forget every utterance but these."""


class Aid(Protocol):
    """A scorer beside the heads. It sees their scores first, so it need not look at hopeless labels."""

    def add_to(self, candidates: Tensor, kinship: Tensor | None) -> None:  # (.., beam, durations, labels)
        """Add each label's score, in place, or -inf if it cannot enter the beam.

        Without `kinship`, the blank ends the text. With it, the blank leaves the text as it is, and equal
        texts will be merged: for each pair of hypotheses, it has the label that makes the first into the
        second, or TWIN if they are equal, or else the blank.
        """

    def endings(self, utterances: Tensor) -> Tensor:  # (utterances, beam)
        """What ending each text of these utterances would add."""

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        """As for a Scorer, with blank for no label."""

    def keep(self, utterances: Tensor) -> None: ...

    def restart(self) -> None:
        """Go on as if no text had been read."""


def follow(
    state: Tensor,  # (utterances, beam, ...)
    parents: Tensor,  # (utterances, new beam)
    room: Tensor | None = None,  # To write to, if it has the right shape.
) -> Tensor:  # (utterances, new beam, ...)
    """Give each new hypothesis its parent's state."""
    rows = parents + state.size(1) * torch.arange(parents.size(0), device=parents.device)[:, None]
    if room is not None and room.shape == (*parents.shape, *state.shape[2:]) and room.is_contiguous():
        torch.index_select(state.flatten(0, 1), 0, rows.flatten(), out=room.flatten(0, 1))
        return room
    return state.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, parents.shape)
