"""Layers that encoders and decoders share."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from harken.kernels.device import choose_dtype
from harken.kernels.dropout import Dropout
from harken.kernels.linear import Linear

Activation = Literal["relu", "silu", "gelu"]
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU}


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, activation: Activation, dropout: Dropout) -> None:
        super().__init__()
        self.expand = Linear(width, hidden)
        self.activation = ACTIVATIONS[activation]()
        self.dropout = dropout
        self.project = Linear(hidden, width)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.project(self.dropout(self.activation(self.expand(inputs))))


def sinusoids(positions: Tensor, width: int) -> Tensor:  # (positions,) -> (positions, width)
    rates = torch.exp(torch.arange(0, width, 2, device=positions.device) * (-math.log(10_000) / width))
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]


def with_positions(steps: Tensor, first: int = 0) -> Tensor:  # (batch, steps, width)
    positions = torch.arange(first, first + steps.size(1), device=steps.device)
    return steps + sinusoids(positions, steps.size(2)).to(steps.dtype)


def split_heads(packed: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """(batch, steps, parts · width) -> `parts` views of shape (batch, heads, steps, width / heads)."""
    return tuple(part.transpose(1, 2) for part in packed.unflatten(2, (parts, heads, -1)).unbind(2))


def merge_heads(attended: Tensor) -> Tensor:  # (batch, heads, steps, width / heads) -> (batch, steps, width)
    return attended.transpose(1, 2).flatten(2)


def run_lstm(lstm: nn.LSTM, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """The outputs and cells are one state, of shape (batch, 2 · layers, width)."""
    pair = None if state is None else state.transpose(0, 1).contiguous().chunk(2)
    if pair and inputs.size(1) == 1 and not torch.compiler.is_exporting():
        return _step_lstm(lstm, inputs, *pair)
    if inputs.is_cpu and choose_dtype(inputs.device) == torch.bfloat16:
        outputs, pair = lstm(inputs, pair)
    else:
        # oneDNN cannot emulate an LSTM in bfloat16. cuDNN's would be cast to float16, where small
        # gradients vanish; in float32 it still uses the tensor cores.
        with torch.autocast(inputs.device.type, enabled=False):
            outputs, pair = lstm(inputs.to(next(lstm.parameters()).dtype), pair)
    return outputs, torch.cat(pair).transpose(0, 1)


def _step_lstm(lstm: nn.LSTM, inputs: Tensor, outputs: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """For a single step, oneDNN spends most of its time laying out the weights."""
    hidden, pairs = inputs[:, 0], []
    for weights, output, cell in zip(lstm.all_weights, outputs, cells, strict=True):
        pairs.append(torch.lstm_cell(hidden, (output, cell), *weights))
        hidden = pairs[-1][0]
    return hidden[:, None], torch.stack([pair[part] for part in range(2) for pair in pairs], dim=1)
