"""A linear layer that takes the fastest route to a matrix product."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.kernels.device import onednn_multiplies_faster

_LEAST_MULTIPLICATIONS = 20_000_000  # Below this, oneDNN's set-up costs more than it saves.


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, which on some processors is twice as fast when written as a 1 × 1 convolution."""
    if (
        torch.compiler.is_exporting()
        or inputs.numel() * len(weight) < _LEAST_MULTIPLICATIONS
        or not inputs.is_cpu
        or inputs.dtype != torch.float32
        or torch.is_autocast_enabled("cpu")
        or not onednn_multiplies_faster()
    ):
        return F.linear(inputs, weight, bias)
    # Rows become the pixels of one channels-last image, which needs no copy.
    image = inputs.reshape(1, -1, 1, inputs.size(-1)).permute(0, 3, 1, 2)  # (1, inputs, rows, 1)
    outputs = F.conv2d(image, weight[:, :, None, None], bias)  # (1, outputs, rows, 1)
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


def linear_each(inputs: Tensor, weights: Tensor) -> Tensor:  # (n, rows, in), (n, out, in) -> (n, rows, out)
    is_plain = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if inputs.is_cpu and is_plain and not torch.compiler.is_exporting():
        return torch.stack([*map(linear, inputs, weights, strict=True)])
    return inputs.contiguous() @ weights.contiguous().mT


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)
