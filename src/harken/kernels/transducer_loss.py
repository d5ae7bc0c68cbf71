"""The transducer's joint network and likelihood, without the frames × labels × vocabulary tensor.

The joint network runs on a few cells at a time, and only the scores that the lattice needs are kept.
The backward pass runs it again, on just the cells that some path passes through.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from harken.kernels.linear import linear
from harken.kernels.tanh import tanh_
from harken.kernels.transducer_lattice import BLANK, DURATIONS, LABEL, sum_paths

_CPU_TILE_VALUES = 2**20  # Small enough for the processor's cache.
_GPU_TILE_VALUES = 2**24


@dataclass(frozen=True)
class Joint:
    """The joint network's fixed choices. Its last outputs are for the durations, if there are several."""

    blank: int
    activation: Literal["tanh", "relu"] = "tanh"
    durations: tuple[int, ...] | None = None  # None is Graves's: a label takes no frame, and a blank one.
    blank_always_moves: bool = False

    @property
    def blank_steps(self) -> tuple[int, ...]:
        return tuple(max(step, int(self.blank_always_moves)) for step in self.durations or (1,))

    @property
    def label_steps(self) -> tuple[int, ...]:
        return self.durations or (0,)

    @property
    def duration_outputs(self) -> int:
        return len(self.blank_steps) if len(self.blank_steps) > 1 else 0

    def hidden(self, frames: Tensor, predictions: Tensor) -> Tensor:
        summed = frames + predictions
        return tanh_(summed) if self.activation == "tanh" else summed.relu_()

    def log_probs(self, logits: Tensor) -> tuple[Tensor, Tensor]:  # (..., labels), (..., durations)
        if not self.duration_outputs:
            return logits.log_softmax(dim=-1), torch.zeros_like(logits[..., :1])
        labels, durations = logits.tensor_split([-self.duration_outputs], dim=-1)
        return labels.log_softmax(dim=-1), durations.log_softmax(dim=-1)


def transducer_log_likelihood(
    joint: Joint,
    labels: Tensor,  # (batch, labels)
    frame_lengths: Tensor,  # (batch,)
    label_lengths: Tensor,  # (batch,)
    frames: Tensor,  # (batch, frames, width)
    predictions: Tensor,  # (batch, labels + 1, width)
    weight: Tensor,  # (outputs, width)
    bias: Tensor,  # (outputs,)
) -> Tensor:  # (batch,); -inf, with no gradient, where no path exists
    device = frames.device.type
    is_mixed = not frames.is_cpu and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if is_mixed else weight.dtype
    with torch.autocast(device, enabled=False):
        lattices = _Lattices.of(joint, labels, frame_lengths, label_lengths, frames.size(1))
        inputs = _prepared(joint, frames, predictions, weight, bias)
        return _LogLikelihood.apply(joint, lattices, dtype, *inputs)


@torch.no_grad()
def label_shares(
    joint: Joint,
    labels: Tensor,
    frame_lengths: Tensor,
    label_lengths: Tensor,
    frames: Tensor,
    *inputs: Tensor,
) -> Tensor:  # (batch, labels, frames)
    """From the same arguments, the probability that each label is spelled at each frame."""
    lattices = _Lattices.of(joint, labels, frame_lengths, label_lengths, frames.size(1))
    _, shares = _walk(joint, lattices, *_prepared(joint, frames, *inputs))
    spelled = shares.new_zeros(lattices.is_cell.shape).masked_scatter_(lattices.is_cell, shares[:, LABEL])
    return spelled[..., :-1].mT


class _Lattices(NamedTuple):
    """The cells of a whole batch, in one list with no padding."""

    sizes: Tensor  # (batch, 2): frames, and places in the text
    is_cell: Tensor  # (batch, frames, places)
    sides: Tensor  # (cells, 2): the rows of its frame and its prediction in the table
    arcs: Tensor  # (cells, 2): the outputs that matter there, which are the blank and the next label

    @classmethod
    def of(
        cls, joint: Joint, labels: Tensor, frame_lengths: Tensor, label_lengths: Tensor, frames: int
    ) -> _Lattices:
        upcoming = F.pad(labels, (0, 1), value=joint.blank)
        batch, places = upcoming.shape
        has_frame = torch.arange(frames, device=labels.device) < frame_lengths[:, None]
        has_place = torch.arange(places, device=labels.device) <= label_lengths[:, None]
        is_cell = has_frame[:, :, None] & has_place[:, None]
        row, frame, place = is_cell.nonzero(as_tuple=True)
        sides = torch.stack([row * frames + frame, batch * frames + row * places + place], dim=1)
        arcs = F.pad(upcoming[row, place, None], (1, 0), value=joint.blank)
        return cls(torch.stack([frame_lengths, label_lengths + 1], dim=1), is_cell, sides, arcs)


def _prepared(
    joint: Joint, frames: Tensor, predictions: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Frames and predictions as one table, and the output layer.

    tanh(x) = 2·sigmoid(2x) - 1, and a CPU's sigmoid is far quicker. The rest is done here, once.
    """
    table = torch.cat([side.flatten(0, 1).to(weight.dtype) for side in (frames, predictions)])
    if joint.activation == "tanh":
        return 2 * table, 2 * weight, bias - weight.sum(dim=1)
    return table, weight, bias


def _tiles(joint: Joint, sides: Tensor, table: Tensor, weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Some of the cells, and their hidden layer, of shape (cells, width)."""
    step = max(1, (_CPU_TILE_VALUES if table.is_cpu else _GPU_TILE_VALUES) // max(weight.shape))
    for start in range(0, len(sides), step):
        summed = F.embedding_bag(sides[start : start + step], table, mode="sum")
        yield slice(start, start + step), summed.sigmoid_() if joint.activation == "tanh" else summed.relu_()


def _logits(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """In the precision of the bias, whatever that of the product."""
    return linear(hidden, weight, bias) if bias.dtype == weight.dtype else bias + linear(hidden, weight)


def _walk(
    joint: Joint, lattices: _Lattices, table: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Score every cell, and return what `sum_paths` makes of them."""
    scores = bias.new_empty(len(lattices.sides), DURATIONS + len(joint.blank_steps))
    for tile, hidden in _tiles(joint, lattices.sides, table, weight):
        of_labels, scores[tile, DURATIONS:] = joint.log_probs(_logits(hidden, weight, bias))
        scores[tile, :DURATIONS] = of_labels.gather(1, lattices.arcs[tile])
    return sum_paths(scores, lattices.sizes, joint.blank_steps, joint.label_steps)


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        joint: Joint,
        lattices: _Lattices,
        dtype: torch.dtype,  # Of the joint network's products.
        table: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> Tensor:
        table, weight = table.detach().to(dtype), weight.detach().to(dtype)
        totals, shares = _walk(joint, lattices, table, weight, bias)
        ctx.joint, ctx.lattices = joint, lattices
        ctx.save_for_backward(shares, table, weight, bias)
        return totals

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        joint, lattices, (shares, table, weight, bias) = ctx.joint, ctx.lattices, ctx.saved_tensors
        passed = (shares[:, BLANK] + shares[:, LABEL] > torch.finfo(bias.dtype).eps / 100).nonzero()[:, 0]
        sides, arcs = lattices.sides[passed], lattices.arcs[passed]
        shares = shares[passed] * upstream[sides[:, 0] // lattices.is_cell.size(1), None]
        to_table, to_weight, to_bias = gradients = [
            bias.new_zeros(each.shape) for each in (table, weight, bias)
        ]
        for tile, hidden in _tiles(joint, sides, table, weight):
            to_logits = _logit_gradient(joint, _logits(hidden, weight, bias), shares[tile], arcs[tile])
            to_bias += to_logits.sum(dim=0)
            to_logits = to_logits.to(weight.dtype)
            to_weight += to_logits.T @ hidden
            to_sum = linear(to_logits, weight.T)
            if joint.activation == "tanh":
                torch.ops.aten.sigmoid_backward(to_sum, hidden, grad_input=to_sum)
            else:
                to_sum.mul_(hidden.sign_())
            to_sum = to_sum.to(bias.dtype)
            for rows in sides[tile].T.contiguous():
                to_table.scatter_add_(0, rows[:, None].expand_as(to_sum), to_sum)
        return None, None, None, *gradients


def _logit_gradient(joint: Joint, logits: Tensor, shares: Tensor, arcs: Tensor) -> Tensor:
    """For each output: the share of paths that chose it, less all that pass times its probability."""
    passing = -shares[..., :DURATIONS].sum(dim=1, keepdim=True)  # (cells, 1)
    of_labels, of_durations = joint.log_probs(logits)
    gradient = of_labels.exp_().mul_(passing)
    gradient.scatter_add_(1, arcs, shares[..., :DURATIONS])
    if not joint.duration_outputs:
        return gradient
    return torch.cat([gradient, of_durations.exp() * passing + shares[..., DURATIONS:]], dim=1)
