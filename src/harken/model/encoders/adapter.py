"""A small Conformer between a large trained encoder and heads for a new vocabulary."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from harken.corpus.batches import Padded
from harken.kernels.dropout import Dropout
from harken.kernels.linear import Linear
from harken.model.encoders.base import Count, Encoder
from harken.model.encoders.conformer import Conformer, ConformerConfig
from harken.model.encoders.stems import Stem
from harken.settings import Settings


class AdapterConfig(Settings):
    upsampling: Literal[1, 2, 4] = 1  # Each of the encoder's frames becomes this many.
    layers: int = Field(3, ge=1, le=64)
    width: int = Field(192, ge=4, le=4096, multiple_of=4)
    # A large encoder's output tells utterances apart so well that a few hours are soon learnt by heart.
    channel_dropout: float = Field(0.4, ge=0, lt=1)
    frame_dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, input_width: int) -> Encoder:
        blocks = ConformerConfig(layers=self.layers, width=self.width, feed_forward=4 * self.width, kernel=9)
        return Conformer(blocks, input_width, _UpsamplingStem(self, input_width))


class _UpsamplingStem(Stem):
    def __init__(self, config: AdapterConfig, input_width: int) -> None:
        super().__init__(1)
        self.config = config
        self.dropout = Dropout(config.channel_dropout, per_channel=True)
        self.project = Linear(input_width, config.upsampling * config.width)

    def forward(self, features: Padded) -> Tensor:
        frames = self.dropout(F.layer_norm(features.values, features.values.shape[2:]))
        if self.training:
            frames = frames * (torch.rand_like(frames[..., :1]) >= self.config.frame_dropout)
        return self.project(frames).reshape(frames.size(0), -1, self.config.width)

    def output_length(self, frames: Count) -> Count:
        return frames * self.config.upsampling
