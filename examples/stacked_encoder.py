"""An encoder: each few frames side by side, and then convolutions. `--set encoder.kind=stacked`"""

from typing import Literal

from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.model.encoders.base import ALL_LAYERS, Count, Encoder, EncoderConfig


class StackedConfig(EncoderConfig):
    kind: Literal["stacked"] = "stacked"
    causal: Literal[False] = False  # A causal encoder also needs `start` and `step`.

    def build(self, input_width: int) -> Encoder:
        return Stacked(self, input_width)


class Stacked(Encoder):
    def __init__(self, config: StackedConfig, input_width: int) -> None:
        super().__init__()
        self.width, self.stack = config.width, config.subsampling
        self.project = nn.Linear(self.stack * input_width, self.width)
        self.layers = nn.ModuleList(
            nn.Conv1d(self.width, self.width, 5, padding=2) for _ in range(config.layers)
        )

    def forward(self, features: Padded, chunk: int | None = None, layers: slice = ALL_LAYERS) -> Padded:
        frames, lengths = features if layers.start else self._begin(features)
        valid = Padded(frames, lengths).valid()[..., None]  # So that padding never reaches a real frame.
        for layer in [*self.layers][layers]:
            frames = frames + layer((frames * valid).mT).mT.relu()
        return Padded(frames, lengths)

    def above(self, layers: int) -> list[nn.Module]:
        return [*self.layers][layers:]

    def output_length(self, frames: Count) -> Count:
        return frames // self.stack

    def _begin(self, features: Padded) -> Padded:
        stacked: Tensor = features.values.unfold(1, self.stack, self.stack).flatten(2)
        return Padded(self.project(stacked), self.output_length(features.lengths))
