"""What every encoder offers."""

from abc import ABC, abstractmethod
from typing import Literal, TypeVar

from pydantic import Field
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.settings import Part

Count = TypeVar("Count", int, Tensor)
Subsampling = Literal[1, 2, 4, 8]
ALL_LAYERS = slice(None)


class Encoder(nn.Module, ABC):
    """An utterance's output never depends on what shares its batch."""

    width: int

    @abstractmethod
    def forward(self, features: Padded, chunk: int | None = None, layers: slice = ALL_LAYERS) -> Padded:
        """(batch, frames, features) -> (batch, fewer frames, width)

        Given `chunk`, a causal encoder returns what `step` would, that many frames at a time.
        `layers` of `:n` stops after n layers, and `n:` goes on from there.
        """

    @abstractmethod
    def above(self, layers: int) -> list[nn.Module]:
        """All that runs after this many layers."""

    @abstractmethod
    def output_length(self, frames: Count) -> Count:
        """How many frames come out when this many go in."""

    def start(self, streams: int) -> list[Tensor]:
        """A causal encoder's state for new streams: tensors of fixed size, with a row per stream."""
        raise NotImplementedError

    def step(self, features: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Encode a chunk of each stream. Only its last may end between two output frames."""
        raise NotImplementedError


class EncoderConfig(Part):
    layers: int = Field(4, ge=1, le=64)
    width: int = Field(144, ge=2, le=4096)
    subsampling: Subsampling = 4
    causal: bool = False

    def build(self, input_width: int) -> Encoder:
        raise NotImplementedError
