"""The scores of additive attention, without a new frames × width tensor for every label.

Autograd would keep one per decoder step, which is most of the memory of training such a model. Here all
the steps share a few buffers, and the backward pass works each step's values out again.
"""

from typing import Any

import torch
from torch import Tensor

from harken.kernels.tanh import tanh_


class AdditiveScores:
    """Call it once per step, for tanh(keys + clues @ mixers) @ weightᵀ."""

    def __init__(self, keys: Tensor, texts: int) -> None:  # (utterances, frames, width)
        self._buffers = _Buffers(keys.detach(), texts)
        self._keys = _Keys.apply(keys, self._buffers)

    def __call__(
        self,
        clues: Tensor,  # (utterances, texts, frames, clues)
        mixers: Tensor,  # (utterances, texts, clues, width); a query is the mixer of a clue that is always 1
        weight: Tensor,  # (heads, width)
    ) -> Tensor:  # (utterances, texts, frames, heads)
        return _Step.apply(self._keys, clues, mixers, weight, self._buffers)


class _Buffers:
    """Each is (utterances, texts, frames, width)."""

    def __init__(self, keys: Tensor, texts: int) -> None:
        self._keys = keys[:, None]
        self._hidden = keys.new_empty(len(keys), texts, *keys.shape[1:])
        self.to_sum: Tensor | None = None  # These two exist only during a backward pass.
        self.to_keys: Tensor | None = None

    def hidden(self, clues: Tensor, mixers: Tensor) -> Tensor:
        return tanh_(torch.matmul(clues, mixers, out=self._hidden).add_(self._keys))


class _Keys(torch.autograd.Function):
    """Its backward pass follows every step's, and hands on the gradient that they have added up."""

    @staticmethod
    def forward(ctx: Any, keys: Tensor, buffers: _Buffers) -> Tensor:
        ctx.buffers = buffers
        return keys.view_as(keys)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        to_keys, ctx.buffers.to_keys = ctx.buffers.to_keys, None
        return to_keys.sum(dim=1), None


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, keys: Tensor, clues: Tensor, mixers: Tensor, weight: Tensor, buffers: _Buffers
    ) -> Tensor:
        ctx.save_for_backward(clues, mixers, weight)
        ctx.buffers = buffers
        return buffers.hidden(clues, mixers) @ weight.T

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (clues, mixers, weight), buffers = ctx.saved_tensors, ctx.buffers
        hidden = buffers.hidden(clues, mixers)
        if buffers.to_keys is None:
            buffers.to_sum, buffers.to_keys = torch.empty_like(hidden), torch.zeros_like(hidden)
        upstream, to_sum = upstream.flatten(0, 2), buffers.to_sum
        torch.mm(upstream, weight, out=to_sum.flatten(0, 2))
        torch.ops.aten.tanh_backward(to_sum, hidden, grad_input=to_sum)
        buffers.to_keys += to_sum
        return None, to_sum @ mixers.mT, clues.mT @ to_sum, upstream.T @ hidden.flatten(0, 2), None
