"""An LSTM decoder with content-based or location-based attention (Chorowski et al., 2015)."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.errors import HarkenError
from harken.kernels.dropout import Dropout
from harken.kernels.linear import Linear
from harken.kernels.recurrent_linear import RecurrentLinear
from harken.model.heads.additive import AdditiveAttention, Attention
from harken.model.heads.attention import Decoded, Decoder, DecoderConfig, Memory, State
from harken.model.layers import merge_heads, split_heads


class LstmDecoderConfig(DecoderConfig):
    kind: Literal["lstm"] = "lstm"
    width: int = Field(320, ge=1, le=4096)
    scoring: Literal["content", "location"] = "location"
    heads: int = Field(1, ge=1, le=64)  # Each attends on its own, and reads its share of the channels.
    scoring_width: int = Field(320, ge=1, le=4096)
    location_filters: int = Field(10, ge=1, le=256)
    location_reach: int = Field(100, ge=0, le=1000)  # Frames each way.
    sharpening: float = Field(1, gt=0, le=100)
    window: int | None = Field(None, ge=1)  # Frames each way from the last step's peak.

    def build(self, encoder_width: int, labels: int) -> Decoder:
        if encoder_width % self.heads:
            raise HarkenError(
                f"Bad setting: attention.heads must divide the encoder's width, {encoder_width}."
            )
        return LstmDecoder(self, encoder_width, labels)

    def build_attention(self, encoder_width: int) -> Attention:
        location = (self.location_filters, self.location_reach) if self.scoring == "location" else None
        return AdditiveAttention(encoder_width, self.width, self.scoring_width, self.heads, location)


class LstmDecoder(Decoder):
    """Its state comes from its last state, label and context; that state then picks the next context."""

    def __init__(self, config: LstmDecoderConfig, encoder_width: int, labels: int) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(labels, config.width)
        self.dropout = Dropout(config.dropout)
        self.label_gates = Linear(config.width, 4 * config.width)
        self.recurrent_gates = Linear(config.width + encoder_width, 4 * config.width, bias=False)
        self.attention = config.build_attention(encoder_width)
        self.output = Linear(config.width + encoder_width, labels)

    def start(self, encoded: Padded) -> tuple[Memory, State]:
        utterances, frames, _ = encoded.values.shape
        device = encoded.values.device
        summary = torch.zeros(utterances, 1, self.output.in_features, device=device)
        cell = torch.zeros(utterances, 1, self.embedding.embedding_dim, device=device)
        heads = self.config.heads
        on_first_frame = torch.eye(1, frames, device=device).expand(utterances, 1, heads, -1)
        (values,) = split_heads(encoded.values, 1, heads)
        memory = [values.contiguous(), self.attention.key(encoded.values), encoded.valid()]
        return memory, [summary, cell, on_first_frame]

    def forward(self, labels: Tensor, memory: Memory, state: State, need_weights: bool = False) -> Decoded:
        embedded = self.dropout(self.embedding(labels.flatten(0, 1))).unflatten(0, labels.shape[:2])
        next_gates = RecurrentLinear(self.recurrent_gates.weight, self.label_gates(embedded).float())
        values, keys, valid = memory
        values, score = values.float(), self.attention.over(keys.float(), texts=labels.size(1))
        summary, cell, weights = state  # The summary is the LSTM's output beside the context.
        summaries, all_weights = [], []
        # Each step's products are too small to repay a cast to bfloat16.
        with torch.autocast(labels.device.type, enabled=False):
            for _ in range(labels.size(2)):
                gates, update = next_gates(summary).split(3 * cell.size(2), dim=2)
                write, keep, read = gates.sigmoid().chunk(3, dim=2)
                cell = keep * cell + write * update.tanh()
                hidden = read * cell.tanh()  # (utterances, texts, width)
                weights = self._weights(score(hidden, weights), valid, weights)
                summary = torch.cat([hidden, merge_heads(weights.transpose(1, 2) @ values)], dim=2)
                summaries.append(summary)
                all_weights.append(weights)
        logits = self.output(self.dropout(torch.stack(summaries, dim=2).flatten(0, 1))).view(
            *labels.shape, -1
        )
        mean_weights = torch.stack(all_weights, dim=2).mean(dim=3) if need_weights else None
        return Decoded(logits, [summary, cell, weights], mean_weights)

    def _weights(self, scores: Tensor, valid: Tensor, previous: Tensor) -> Tensor:
        """All but `valid` are (utterances, texts, heads, frames)."""
        allowed, window = valid[:, None, None], self.config.window
        if window is not None:
            steps = torch.arange(valid.size(1), device=valid.device)
            allowed = allowed & ((steps - previous.argmax(dim=3, keepdim=True)).abs() <= window)
        return (self.config.sharpening * scores).masked_fill(~allowed, -torch.inf).softmax(dim=3)
