"""Dropout without the cost of drawing a mask, which on a CPU exceeds that of the layer it follows."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_OFFSETS = 2**20


class Dropout(nn.Module):
    """Each mask is a window, at a random offset, on one long mask that is drawn once."""

    def __init__(self, rate: float, per_channel: bool = False) -> None:
        super().__init__()
        self.rate = rate
        self.per_channel = per_channel

    def forward(self, inputs: Tensor) -> Tensor:  # (batch, steps, channels)
        if not self.training or self.rate == 0:
            return inputs
        shape = torch.Size((len(inputs), 1, inputs.size(2))) if self.per_channel else inputs.shape
        if not inputs.is_cpu:
            return inputs * F.dropout(inputs.new_ones(shape), self.rate)
        count = shape.numel()
        offset = int(torch.randint(_OFFSETS, ()))
        mask = _long_mask(_OFFSETS + max(_OFFSETS, 1 << count.bit_length()), self.rate, inputs.dtype)
        return inputs * mask[offset : offset + count].view(shape)


@cache
def _long_mask(size: int, rate: float, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(dtype)
