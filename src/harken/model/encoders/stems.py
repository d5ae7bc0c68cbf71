"""The convolutions that turn features into fewer, wider frames. Each sees only its own utterance."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.errors import HarkenError
from harken.kernels.convolution import convolve
from harken.kernels.linear import Linear
from harken.model.encoders.base import Count

_CPU_VALUES = 2**22


class Stem(nn.Module, ABC):
    def __init__(self, subsampling: int) -> None:
        super().__init__()
        self.subsampling = subsampling
        self.halvings = subsampling.bit_length() - 1
        self.reach = subsampling  # How many input frames one output frame needs.

    @abstractmethod
    def forward(self, features: Padded) -> Tensor: ...  # (batch, frames, features) -> (batch, fewer, width)

    def output_length(self, frames: Count) -> Count:
        return (frames + self.subsampling - 1) // self.subsampling


class UnpaddedStem(Stem):
    """3 × 3 convolutions with no padding."""

    def __init__(self, input_width: int, channels: int, width: int, subsampling: int) -> None:
        super().__init__(subsampling)
        self.convolutions = nn.ModuleList()
        self.reach, self.channels = 1, channels
        for index, stride in enumerate([2] * self.halvings + [1] * (2 - self.halvings)):
            self.convolutions.append(nn.Conv2d(channels if index else 1, channels, 3, stride=(stride, 2)))
            self.reach += 2 * min(2**index, subsampling)
            input_width = (input_width - 1) // 2
        if input_width < 1:
            raise HarkenError(f"Bad setting: features.mels is too small for subsampling by {subsampling}.")
        self.project = Linear(input_width * channels, width)

    def forward(self, features: Padded) -> Tensor:
        missing = torch.sym_max(0, self.reach - features.values.size(1))
        values = F.pad(features.values, (0, 0, 0, missing))  # type: ignore[arg-type]
        return self.project(_in_rows(self._convolve, self.channels, values))

    def _convolve(self, features: Tensor) -> Tensor:
        image = features[..., None].permute(0, 3, 1, 2)  # (batch, 1, frames, features), channels last
        for convolution in self.convolutions:
            image = convolve(image, convolution).relu_()  # type: ignore[arg-type]
        return image.permute(0, 2, 3, 1).flatten(2)

    def output_length(self, frames: Count) -> Count:
        return ((frames - self.reach) // self.subsampling + 1) * (frames >= self.reach)


class SeparableStem(Stem):
    """One padded 3 × 3 convolution, then depthwise separable ones (Rekesh et al., 2023)."""

    def __init__(self, input_width: int, channels: int, width: int, subsampling: int) -> None:
        super().__init__(subsampling)
        self.first = nn.Conv2d(1, channels, 3, stride=2, padding=1)
        later = range(self.halvings - 1)
        self.depthwise = nn.ModuleList(nn.Conv2d(channels, channels, 3, 2, 1, groups=channels) for _ in later)
        self.pointwise = nn.ModuleList(Linear(channels, channels) for _ in later)
        self.project = Linear(self.output_length(input_width) * channels, width)

    def forward(self, features: Padded) -> Tensor:
        return self.project(_in_rows(self._convolve, self.first.out_channels, *features))

    def _convolve(self, features: Tensor, lengths: Tensor) -> Tensor:
        image = _convolved(_cleared(features.clone(), lengths)[..., None], self.first)
        for depthwise, pointwise in zip(self.depthwise, self.pointwise, strict=True):
            lengths = (lengths + 1) // 2
            image = pointwise(_convolved(_cleared(image, lengths).relu_(), depthwise))
        return image.relu().mT.flatten(2)


class TemporalStem(Stem):
    """Two padded convolutions over time alone, for features of a fixed length (Radford et al., 2022)."""

    def __init__(self, input_width: int, channels: int, width: int, subsampling: int) -> None:
        super().__init__(subsampling)
        self.first = nn.Conv1d(input_width, channels, 3, padding=1)
        self.second = nn.Conv1d(channels, width, 3, stride=subsampling, padding=1)

    def forward(self, features: Padded) -> Tensor:
        return F.gelu(self.second(F.gelu(self.first(features.values.mT)))).mT.contiguous()


STEMS: dict[str, Callable[[int, int, int, int], Stem]] = {
    "unpadded": UnpaddedStem,
    "separable": SeparableStem,
    "temporal": TemporalStem,
}


def _in_rows(convolve: Callable[..., Tensor], channels: int, features: Tensor, *more: Tensor) -> Tensor:
    """The first convolution's output dwarfs every other tensor, so a CPU takes a few rows at a time."""
    if not features.is_cpu or torch.compiler.is_exporting():
        return convolve(features, *more)
    rows = max(1, _CPU_VALUES // (features[0].numel() // 4 * channels))
    return torch.cat(
        [*map(convolve, features.split(rows), *(each.split(rows) for each in more), strict=True)]
    )


def _cleared(steps: Tensor, lengths: Tensor) -> Tensor:
    """With zeros after each utterance's end, in place."""
    valid = Padded(steps, lengths).valid()
    if torch.compiler.is_exporting() or not steps.is_cpu:
        return steps * valid[(..., *[None] * (steps.ndim - 2))]
    steps[(~valid).nonzero(as_tuple=True)] = 0
    return steps


def _convolved(image: Tensor, convolution: nn.Module) -> Tensor:  # (batch, frames, features, channels)
    return convolution(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
