"""An unpadded, channels-last convolution whose weight gradient stays fast when it is wide."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from harken.kernels.device import has_onednn_kernels

_LEAST_CHANNELS = 64


def convolve(image: Tensor, layer: nn.Conv2d) -> Tensor:
    if torch.compiler.is_exporting():
        return layer(image)
    is_slow = layer.in_channels >= _LEAST_CHANNELS and image.is_cpu and has_onednn_kernels()
    if not is_slow or torch.is_autocast_enabled("cpu"):
        return layer(image).contiguous(memory_format=torch.channels_last)
    return _TapByTap.apply(image, layer.weight, layer.bias, layer.stride)


class _TapByTap(torch.autograd.Function):
    """oneDNN takes four times as long over a wide, strided kernel's gradient as over its taps one by one."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(image, weight)
        ctx.stride = stride
        return F.conv2d(image, weight, bias, stride)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        image, weight = ctx.saved_tensors
        upstream = upstream.contiguous(memory_format=torch.channels_last)
        (down, across), (height, width) = ctx.stride, upstream.shape[2:]
        to_weight = torch.empty_like(weight)
        for row, column in product(*map(range, weight.shape[2:])):
            seen = image[:, :, row::down, column::across][:, :, :height, :width]
            seen = seen.contiguous(memory_format=torch.channels_last)
            to_weight[..., row, column] = conv2d_weight(seen, (*weight.shape[:2], 1, 1), upstream)[..., 0, 0]
        to_image, _, _ = torch.ops.aten.convolution_backward(
            upstream, image, weight, None, ctx.stride, (0, 0), (1, 1), False, (0, 0), 1, (True, False, False)
        )
        return to_image, to_weight, upstream.sum(dim=(0, 2, 3)), None
