"""A linear layer inside a loop, whose weight gradient is one product at the end instead of one per step."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class RecurrentLinear:
    """Call it once per step, for `offsets[..., step, :] + inputs @ weightᵀ`."""

    def __init__(self, weight: Tensor, offsets: Tensor) -> None:  # (outputs, inputs), (..., steps, outputs)
        self._weight = weight.detach()
        self._inputs: list[Tensor] = []
        tapped = _Tap.apply(offsets, weight, self._inputs)
        self._offsets: Iterator[Tensor] = iter(tapped.unbind(-2))

    def __call__(self, inputs: Tensor) -> Tensor:
        self._inputs.append(inputs.detach())
        return next(self._offsets) + F.linear(inputs, self._weight)


class _Tap(torch.autograd.Function):
    """The offsets' gradient is also the outputs', and it arrives for all the steps at once."""

    @staticmethod
    def forward(ctx: Any, offsets: Tensor, weight: Tensor, inputs: list[Tensor]) -> Tensor:
        ctx.inputs = inputs
        return offsets.view_as(offsets)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs = torch.stack(ctx.inputs, dim=-2)
        return upstream, upstream.flatten(0, -2).T @ inputs.flatten(0, -2), None
