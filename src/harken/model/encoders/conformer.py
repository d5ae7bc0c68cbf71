"""The Conformer (Gulati et al., 2020) and the Transformer, as one block whose sublayers are a setting."""

from collections.abc import Iterator
from itertools import repeat
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.kernels.attention import MASKED, mask_bias
from harken.kernels.dropout import Dropout
from harken.model.encoders.base import ALL_LAYERS, Count, Encoder, EncoderConfig
from harken.model.encoders.stems import STEMS, Stem
from harken.model.encoders.sublayers import (
    Convolution,
    ConvolutionNorm,
    FeedForwardSublayer,
    Layout,
    SelfAttention,
)
from harken.model.layers import Activation, with_positions

SublayerName = Literal["convolution", "attention", "feed_forward", "half_feed_forward"]

# Past this a weight is as good as zero, and further on it would be a denormal number, which is slow.
_LARGEST_PENALTY = 40
# A causal encoder hears most batches in chunks of these sizes, and the rest whole (Zhang et al., 2020).
_CHUNKED_SHARE = 0.75
_TRAINING_CHUNKS = (3, 5, 7, 7, 10, 16)


class ConformerConfig(EncoderConfig):
    kind: Literal["conformer"] = "conformer"
    sublayers: tuple[SublayerName, ...] = Field(
        ("convolution", "attention", "feed_forward"), min_length=1, max_length=8
    )
    heads: int = Field(4, ge=1, le=64)
    positions: Literal["distance", "relative", "sinusoidal", "table"] = "distance"
    # With a table of positions, every input has this many frames, and its padding is heard as silence.
    table_frames: int = Field(1500, ge=1, le=12_000)
    feed_forward: int = Field(576, ge=1, le=16_384)
    activation: Activation = "silu"
    kernel: int = Field(15, ge=1, le=127)
    convolution_norm: ConvolutionNorm = "layer"
    norm_after_block: bool = False
    norm_at_end: bool = True
    stem: Literal["unpadded", "separable", "temporal"] = "unpadded"
    stem_channels: int = Field(32, ge=1, le=4096)
    left_frames: int = Field(64, ge=1, le=4096)  # How far before its chunk a causal encoder attends.
    dropout: float = Field(0.1, ge=0, lt=1)
    dropout_per_channel: bool = True

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        return self

    @model_validator(mode="after")
    def _parts_suit_each_other(self) -> Self:
        if self.causal and (self.positions, self.stem) != ("distance", "unpadded"):
            raise ValueError("a causal encoder needs positions=distance and stem=unpadded")
        if (self.stem == "temporal") != (self.positions == "table"):
            raise ValueError("stem=temporal and positions=table go together")
        if self.stem == "separable" and self.subsampling == 1:
            raise ValueError("stem=separable needs subsampling of 2 or more")
        return self

    def build(self, input_width: int) -> Encoder:
        return Conformer(self, input_width)


class Conformer(Encoder):
    def __init__(self, config: ConformerConfig, input_width: int, stem: Stem | None = None) -> None:
        super().__init__()
        self.config = config
        self.width = config.width
        self.stem = stem or STEMS[config.stem](
            input_width, config.stem_channels, config.width, config.subsampling
        )
        # A causal stem is given this many earlier frames, so that it needs no later ones.
        self.overlap = self.stem.reach - config.subsampling if config.causal else 0
        self.input_width = input_width
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width) if config.norm_at_end else nn.Identity()
        if config.positions == "table":
            self.positions = nn.Parameter(torch.zeros(config.table_frames, config.width))

    def forward(self, features: Padded, chunk: int | None = None, layers: slice = ALL_LAYERS) -> Padded:
        if self.training and self.config.causal and torch.rand(()) < _CHUNKED_SHARE:
            chunk = _TRAINING_CHUNKS[int(torch.randint(len(_TRAINING_CHUNKS), ()))]
        frames, lengths = features if layers.start else self._begin(features)
        valid = Padded(frames, lengths).valid()
        visible = valid[:, None]  # (batch, 1 or frames, frames)
        if chunk is not None:
            steps = torch.arange(frames.size(1), device=frames.device)
            from_chunk_start = steps - steps[:, None] // chunk * chunk
            visible = visible & (-self.config.left_frames <= from_chunk_start) & (from_chunk_start < chunk)
        layout = Layout(valid[..., None].to(frames.dtype), self._bias(frames, visible), chunk)
        return Padded(self._run(frames, layout, repeat(None), layers)[0], lengths)

    def above(self, layers: int) -> list[nn.Module]:
        return [*self.blocks[layers:], self.norm]

    def output_length(self, frames: Count) -> Count:
        return self.stem.output_length(frames + self.overlap)

    def start(self, streams: int) -> list[Tensor]:
        """The stem's overlap, which of the remembered frames are real, and each sublayer's past."""
        zeros = next(self.parameters()).new_zeros
        pasts = [zeros(streams, *shape) for block in self.blocks for shape in block.past_shapes]  # type: ignore[union-attr]
        is_real = zeros(streams, self.config.left_frames, dtype=torch.bool)
        return [zeros(streams, self.overlap, self.input_width), is_real, *pasts]

    def step(self, features: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        overlap, is_real, *pasts = state
        features = torch.cat([overlap, features], dim=1)
        frames = self.stem(Padded(features, torch.full((features.size(0),), features.size(1))))
        is_real = F.pad(is_real, (0, frames.size(1)), value=True)
        layout = Layout(frames.new_ones(1, 1, 1), self._bias(frames, is_real[:, None]), None)
        frames, pasts = self._run(frames, layout, iter(pasts), ALL_LAYERS)
        return frames, [features[:, -self.overlap :], is_real[:, frames.size(1) :], *pasts]

    def _begin(self, features: Padded) -> Padded:
        frames = self.stem(
            Padded(F.pad(features.values, (0, 0, self.overlap, 0)), features.lengths + self.overlap)
        )
        if self.config.positions == "sinusoidal":
            frames = with_positions(frames)
        elif self.config.positions == "table":
            frames = frames + self.positions
        return Padded(frames, self.output_length(features.lengths))

    def _run(
        self, frames: Tensor, layout: Layout, pasts: Iterator[Tensor | None], layers: slice
    ) -> tuple[Tensor, list[Tensor]]:
        new_pasts = []
        for block in [*self.blocks][layers]:
            frames, block_pasts = block(frames, layout, pasts)
            new_pasts += block_pasts
        return self.norm(frames) if layers.stop is None else frames, new_pasts

    def _bias(self, frames: Tensor, visible: Tensor) -> Tensor | None:
        """What is added to the attention scores of `frames`, which are the last of the keys."""
        if self.config.positions == "table":
            return None
        bias = mask_bias(visible, frames.dtype)[:, None]
        if self.config.positions != "distance":
            return bias
        # Each head's penalty grows with distance at its own rate (Press et al., 2022).
        keys = torch.arange(visible.size(2), device=visible.device)
        queries = torch.arange(frames.size(1), device=visible.device) + (visible.size(2) - frames.size(1))
        rates = torch.logspace(-1, -6, self.config.heads, base=2, device=visible.device)
        penalty = rates[:, None, None] * (queries[:, None] - keys).abs()
        return bias + torch.where(penalty < _LARGEST_PENALTY, -penalty, MASKED).to(frames.dtype)


class _Block(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.dropout = Dropout(config.dropout, config.dropout_per_channel)
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in config.sublayers)
        self.sublayers = nn.ModuleList(self._sublayer(name, config) for name in config.sublayers)
        self.past_shapes = [sublayer.past_shape for sublayer in self.sublayers]
        self.steps = [0.5 if name == "half_feed_forward" else 1 for name in config.sublayers]
        self.norm = nn.LayerNorm(config.width) if config.norm_after_block else nn.Identity()

    def forward(
        self, frames: Tensor, layout: Layout, pasts: Iterator[Tensor | None]
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Each sublayer takes the next of `pasts`."""
        new_pasts = []
        for norm, sublayer, step in zip(self.norms, self.sublayers, self.steps, strict=True):
            change, past = sublayer(norm(frames), layout, next(pasts))
            frames = frames.add(self.dropout(change), alpha=step)
            new_pasts.append(past)
        return self.norm(frames), new_pasts

    def _sublayer(self, name: SublayerName, config: ConformerConfig) -> nn.Module:
        if name == "convolution":
            return Convolution(config.width, config.kernel, config.convolution_norm)
        if name == "attention":
            return SelfAttention(
                config.width, config.heads, config.positions == "relative", config.left_frames
            )
        return FeedForwardSublayer(config.width, config.feed_forward, config.activation, self.dropout)
