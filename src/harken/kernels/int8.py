"""A linear layer that multiplies 8-bit integers, for inference on x86 processors.

Each row of the input gets a range of its own, so its output does not depend on what shares its batch.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harken.kernels.device import sums_bytes_exactly
from harken.kernels.jit import compile_kernel

_LEAST_WEIGHTS = 2**17  # In a smaller layer, rounding the input takes as long as the product saves.
_TINY = np.float32(1e-20)

Floats = NDArray[np.float32]
Bits = NDArray[np.int16] | NDArray[np.int32]


def use_int8(module: nn.Module, but: nn.Module | None = None) -> None:
    """Replace the large linear layers within a module."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear) and child.weight.numel() >= _LEAST_WEIGHTS:
            setattr(module, name, Int8Linear(child))
        elif child is not but:
            use_int8(child)


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach().contiguous()
        codes = torch.empty_like(weight, dtype=torch.int8)
        self._scales, self._sums = torch.empty(len(weight)), np.empty(len(weight), np.float32)
        # Older processors add pairs of products in 16 bits, which 7-bit weights cannot overflow.
        largest = 127 if sums_bytes_exactly() else 63
        _round_weights(_bits(weight), largest, codes.numpy(), self._scales.numpy(), self._sums)
        self._packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._bias = np.zeros_like(self._sums) if layer.bias is None else layer.bias.detach().numpy().copy()

    def forward(self, inputs: Tensor) -> Tensor:  # float32 or bfloat16, in and out
        rows = inputs.reshape(-1, inputs.size(-1)).contiguous()
        codes, ranges = torch.empty_like(rows, dtype=torch.uint8), np.empty((len(rows), 2), np.float32)
        _round_inputs(_bits(rows), codes.numpy(), ranges)
        products = torch.ops.onednn.qlinear_pointwise(
            *(codes, 1.0, 0), *(self._packed, self._scales, self._zero_points), None,
            *(1.0, 0, torch.float32), *("none", [], ""),
        )  # fmt: skip
        outputs = torch.empty_like(products, dtype=inputs.dtype)
        _restore(products.numpy(), ranges, self._sums, self._bias, _bits(outputs))
        return outputs.view(*inputs.shape[:-1], -1)


def _bits(values: Tensor) -> Bits:
    """Numba has no bfloat16, but that is just the upper half of a float32."""
    return values.view(torch.int16 if values.dtype == torch.bfloat16 else torch.int32).numpy()


@numba.njit(inline="always")
def _value(bits: Any, size: int) -> np.float32:
    return np.int32(bits << (32 - 8 * size)).view(np.float32)


@numba.njit(inline="always")
def _rank(bits: Any) -> np.int32:
    """An integer that sorts as the float with these bits does, and the other way round."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compile_kernel(fastmath=True)
def _extremes(row: Bits) -> tuple[np.float32, np.float32]:
    """With zero between them. The compiler vectorises this for integers only."""
    size = row.itemsize
    lowest = highest = np.int32(0)
    for column in range(len(row)):
        rank = _rank(np.int32(row[column] << (32 - 8 * size)))
        lowest, highest = min(lowest, rank), max(highest, rank)
    return _value(_rank(lowest), 4), _value(highest, 4)


@compile_kernel(fastmath=True)
def _round_weights(weight: Bits, largest: int, codes: NDArray[np.int8], scales: Floats, sums: Floats) -> None:
    for row in range(len(weight)):
        lowest, highest = _extremes(weight[row])
        scales[row] = max(highest, -lowest, _TINY) / largest
        factor, total = np.float32(1 / scales[row]), np.float32(0)
        for column in range(weight.shape[1]):
            code = np.rint(_value(weight[row, column], 4) * factor)
            codes[row, column] = np.int32(code)
            total += code
        sums[row] = total * scales[row]


@compile_kernel(fastmath=True)
def _round_inputs(rows: Bits, codes: NDArray[np.uint8], ranges: Floats) -> None:
    """Each value is about lowest + step · code, and `ranges` gets those two for each row."""
    for row in range(len(rows)):
        lowest, highest = _extremes(rows[row])
        step = np.float32(max(highest - lowest, _TINY) / 255)
        factor, zero = np.float32(1 / step), np.float32(np.rint(-lowest / step))
        # Zero gets a code of its own, since most values after an activation are close to it.
        ranges[row, 0], ranges[row, 1] = -zero * step, step
        shift = zero + np.float32(0.5)
        for column in range(rows.shape[1]):
            code = np.int32(_value(rows[row, column], rows.itemsize) * factor + shift)
            codes[row, column] = min(code, np.int32(255))


@compile_kernel(fastmath=True)
def _restore(products: Floats, ranges: Floats, sums: Floats, bias: Floats, outputs: Bits) -> None:
    dropped = 32 - 8 * outputs.itemsize
    for row in range(len(products)):
        lowest, step = ranges[row, 0], ranges[row, 1]
        for column in range(products.shape[1]):
            value = np.float32(products[row, column] * step + lowest * sums[column] + bias[column])
            outputs[row, column] = np.int32(value.view(np.int32) + (1 << dropped >> 1)) >> dropped
