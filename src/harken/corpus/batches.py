"""Grouping utterances of like length, and padding them into tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


class Padded(NamedTuple):
    """Sequences of unequal length: features, encoder frames or labels."""

    values: Tensor  # (batch, steps, ...)
    lengths: Tensor  # (batch,)

    @classmethod
    def of(cls, sequences: Sequence[NDArray[Any]], multiple: int = 1) -> Self:
        lengths = [len(sequence) for sequence in sequences]
        steps = -(-max(*lengths, 1) // multiple) * multiple
        values = np.zeros((len(sequences), steps, *sequences[0].shape[1:]), sequences[0].dtype)
        for row, sequence in zip(values, sequences, strict=True):
            row[: len(sequence)] = sequence
        return cls(torch.from_numpy(values), torch.tensor(lengths))

    @classmethod
    def of_labels(cls, texts: Sequence[Sequence[int]], multiple: int = 1) -> Self:
        return cls.of([np.array(labels, np.int64) for labels in texts], multiple)

    def valid(self) -> Tensor:  # (batch, steps), False on padding
        return torch.arange(self.values.size(1), device=self.lengths.device) < self.lengths[:, None]

    def only(self, rows: Sequence[int]) -> Padded:
        return Padded(self.values[[*rows]], self.lengths[[*rows]])

    def trimmed(self) -> Padded:
        """Without the steps that are padding in every row, if they are most of them."""
        steps = max(1, int(self.lengths.max()))
        return Padded(self.values[:, :steps], self.lengths) if steps < 0.75 * self.values.size(1) else self

    def to(self, device: torch.device) -> Padded:
        return Padded(self.values.to(device), self.lengths.to(device))


def group_by_length(
    lengths: ArrayLike, capacity: float, most_rows: int | None = None, least_share: float = 0
) -> list[list[int]]:
    """Batches of indices, longest first, that pad to at most `capacity` unless one alone exceeds it.

    None is shorter than `least_share` of its batch's longest.
    """
    sizes = np.asarray(lengths)
    order = np.argsort(-sizes, kind="stable")
    batches, start = [], 0
    while start < len(order):
        rows = max(1, int(capacity / max(sizes[order[start]], 1e-3)))
        batch = order[start : start + min(rows, most_rows or rows)]
        batches.append(batch[sizes[batch] >= least_share * sizes[batch[0]]].tolist())
        start += len(batches[-1])
    return batches
