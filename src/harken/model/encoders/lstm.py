"""A stack of LSTM layers whose top layers run at a lower frame rate."""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.kernels.dropout import Dropout
from harken.kernels.linear import Linear
from harken.model.encoders.base import ALL_LAYERS, Count, Encoder, EncoderConfig
from harken.model.layers import run_lstm
from harken.search.scorer import follow


class LstmEncoderConfig(EncoderConfig):
    kind: Literal["lstm"] = "lstm"
    layers: int = Field(4, ge=1, le=16)
    width: int = Field(320, ge=1, le=4096)  # Cells each way, and the projection after each layer.
    # A pyramid halves the rate by concatenating neighbours (Chan et al., 2016) instead of skipping one.
    pyramid: bool = False
    dropout: float = Field(0, ge=0, lt=1)

    @property
    def halvings(self) -> int:
        return self.subsampling.bit_length() - 1

    @model_validator(mode="after")
    def _has_a_layer_for_each_halving(self) -> Self:
        if self.halvings > self.layers:
            raise ValueError(f"subsampling by {self.subsampling} needs at least {self.halvings} layers")
        return self

    def build(self, input_width: int) -> Encoder:
        return LstmEncoder(self, input_width)


class LstmEncoder(Encoder):
    def __init__(self, config: LstmEncoderConfig, input_width: int) -> None:
        super().__init__()
        self.config = config
        self.width = config.width
        self.dropout = Dropout(config.dropout)
        self.halves = [index >= config.layers - config.halvings for index in range(config.layers)]
        self.layers = nn.ModuleList(
            _Layer((config.width if index else input_width) * (2 if halves and config.pyramid else 1), config)
            for index, halves in enumerate(self.halves)
        )

    def forward(self, features: Padded, chunk: int | None = None, layers: slice = ALL_LAYERS) -> Padded:
        return self._run(features, self.start(features.lengths.size(0)), layers)[0]

    def above(self, layers: int) -> list[nn.Module]:
        return [*self.layers][layers:]

    def output_length(self, frames: Count) -> Count:
        rounding_up = 0 if self.config.pyramid else self.config.subsampling - 1
        return (frames + rounding_up) // self.config.subsampling

    def start(self, streams: int) -> list[Tensor]:
        return [next(self.parameters()).new_zeros(streams, 2, self.width) for _ in self.layers]

    def step(self, features: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        lengths = torch.full((features.size(0),), features.size(1), device=features.device)
        (frames, _), state = self._run(Padded(features, lengths), state, ALL_LAYERS)
        return frames, state

    def _run(self, features: Padded, state: list[Tensor], layers: slice) -> tuple[Padded, list[Tensor]]:
        (frames, lengths), new_state = features, []
        for index in range(len(self.layers))[layers]:
            layer, halves, past = self.layers[index], self.halves[index], state[index]
            if halves and self.config.pyramid:
                frames, lengths = frames.unfold(1, 2, 2).flatten(2), lengths // 2
            elif halves:
                frames, lengths = frames[:, ::2], (lengths + 1) // 2
            frames, past = layer(self.dropout(frames).tanh() if index else frames, lengths, past)
            new_state.append(past)
        return Padded(frames, lengths), new_state


class _Layer(nn.Module):
    """One-way LSTMs on dense input, which on a CPU is a hundred times faster than a PackedSequence."""

    def __init__(self, input_width: int, config: LstmEncoderConfig) -> None:
        super().__init__()
        self.forwards = nn.LSTM(input_width, config.width, batch_first=True)
        self.backwards = None if config.causal else nn.LSTM(input_width, config.width, batch_first=True)
        self.project = Linear(config.width * (1 if config.causal else 2), config.width)

    def forward(self, frames: Tensor, lengths: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs, state = run_lstm(self.forwards, frames, state)
        if self.backwards is not None:
            # Reversing each utterance within its own length keeps the padding last, where it affects nothing.
            steps = torch.arange(frames.size(1), device=frames.device)
            mirror = (lengths[:, None] - 1 - steps) % frames.size(1)  # (batch, frames)
            backwards, _ = run_lstm(self.backwards, follow(frames, mirror), None)
            outputs = torch.cat([outputs, follow(backwards, mirror)], dim=2)
        return self.project(outputs), state
