"""The bookkeeping of a beam of hypotheses for each utterance of a batch."""

from dataclasses import dataclass
from itertools import islice
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from harken.search.scorer import Hypothesis, Mark, follow

_BLOCK, _LEAST_BLOCKS = 128, 16  # The second is for each place in the beam.


@dataclass(frozen=True)
class Beam:
    scores: Tensor  # (utterances, beam), best first; -inf marks an empty place
    labels: Tensor  # (utterances, beam, steps), with blanks where a step added nothing
    blank: int
    marks: Tensor | None = None  # (utterances, beam, steps, 3), the fields of a Mark

    @classmethod
    def start(
        cls, utterances: int, blank: int, device: torch.device, score: float = 0.0, timed: bool = False
    ) -> Self:
        scores = torch.full((utterances, 1), score, device=device)
        marks = scores.new_zeros(utterances, 1, 0, 3) if timed else None
        return cls(scores, torch.zeros(utterances, 1, 0, dtype=torch.long, device=device), blank, marks)

    def reordered(self, scores: Tensor, parents: Tensor) -> Beam:
        marks = None if self.marks is None else follow(self.marks, parents)
        return Beam(scores, follow(self.labels, parents), self.blank, marks)

    def extended(self, scores: Tensor, parents: Tensor, labels: Tensor, marks: Tensor | None = None) -> Beam:
        if self.marks is not None and marks is not None:
            marks = torch.cat([follow(self.marks, parents), marks[:, :, None]], dim=2)
        return Beam(
            scores, torch.cat([follow(self.labels, parents), labels[..., None]], dim=2), self.blank, marks
        )

    def joined(self, later: Beam, width: int) -> Beam:
        """The best `width` hypotheses of this beam and one from a later step."""
        labels = F.pad(self.labels, (0, later.labels.size(2) - self.labels.size(2)), value=self.blank)
        scores, places = best(torch.cat([self.scores, later.scores], dim=1), width)
        return Beam(scores, follow(torch.cat([labels, later.labels], dim=1), places), self.blank)

    def only(self, utterances: Tensor) -> Beam:
        marks = None if self.marks is None else self.marks[utterances]
        return Beam(self.scores[utterances], self.labels[utterances], self.blank, marks)

    def hypotheses(self) -> list[list[Hypothesis]]:
        is_label = self.labels != self.blank
        labels = iter(self.labels[is_label].tolist())
        marks = map(Mark._make, [] if self.marks is None else self.marks[is_label].tolist())
        found = [
            [
                Hypothesis(tuple(islice(labels, length)), score, tuple(islice(marks, length)))
                for length, score in zip(lengths, scores, strict=True)
            ]
            for lengths, scores in zip(is_label.sum(dim=2).tolist(), self.scores.tolist(), strict=True)
        ]
        return [[hypothesis for hypothesis in row if hypothesis.score > -torch.inf] for row in found]


def best(scores: Tensor, width: int) -> tuple[Tensor, Tensor]:  # (utterances, width) each
    """The highest scores of each utterance, and their places among its flattened candidates."""
    scores = scores.flatten(1)
    count = scores.size(1)
    if count < _LEAST_BLOCKS * _BLOCK * width:
        return scores.topk(min(width, count), dim=1)
    # A maximum is far quicker than a ranking, and the best can only be in the blocks with the best maxima.
    blocks = scores.unfold(1, _BLOCK, _BLOCK).amax(dim=2).topk(width, dim=1).indices
    within, rest = (
        torch.arange(*ends, device=scores.device) for ends in ((_BLOCK,), (count - count % _BLOCK, count))
    )
    places = torch.cat(
        [(blocks[..., None] * _BLOCK + within).flatten(1), rest.expand(len(scores), -1)], dim=1
    )
    scores, order = scores.gather(1, places).topk(width, dim=1)
    return scores, places.gather(1, order)
