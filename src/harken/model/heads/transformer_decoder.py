"""A Transformer decoder that caches keys and values."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.kernels.attention import attend, attention_weights, mask_bias
from harken.kernels.dropout import Dropout
from harken.kernels.int8 import use_int8
from harken.kernels.linear import Linear, linear
from harken.model.heads.attention import Decoded, Decoder, DecoderConfig, Memory, State
from harken.model.layers import Activation, FeedForward, merge_heads, split_heads, with_positions

_ROOM = 16  # Steps by which a search's keys and values grow.


class TransformerDecoderConfig(DecoderConfig):
    kind: Literal["transformer"] = "transformer"
    layers: int = Field(1, ge=1, le=64)
    width: int = Field(144, ge=2, le=4096)
    heads: int = Field(4, ge=1, le=64)
    feed_forward: int = Field(576, ge=1, le=16_384)
    activation: Activation = "relu"
    # An encoder that knows only distances leaves the decoder no way to tell two equal words apart.
    frame_positions: bool = True
    learned_positions: int | None = Field(None, ge=8, le=8192)  # How many. None is sinusoids.
    tied: bool = False  # Whether the embeddings are also the output's weights.
    hears_padding: bool = False  # For an encoder whose input has a fixed length.
    # The (layer, head) pairs whose attention follows the speech. None takes all.
    alignment_heads: tuple[tuple[int, int], ...] | None = None

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        for layer, head in self.alignment_heads or ():
            if not (0 <= layer < self.layers and 0 <= head < self.heads):
                raise ValueError(f"alignment_heads names head {head} of layer {layer}, which is not there")
        return self

    def build(self, encoder_width: int, labels: int) -> Decoder:
        return TransformerDecoder(self, encoder_width, labels)


class TransformerDecoder(Decoder):
    def __init__(self, config: TransformerDecoderConfig, encoder_width: int, labels: int) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(labels, config.width)
        self.dropout = Dropout(config.dropout)
        self.remember = nn.ModuleList(Linear(encoder_width, 2 * config.width) for _ in range(config.layers))
        self.layers = nn.ModuleList(_Layer(config, index) for index in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.output = None if config.tied else Linear(config.width, labels)
        if config.learned_positions:
            self.most_steps = config.learned_positions
            self.positions = nn.Parameter(torch.zeros(config.learned_positions, config.width))

    def use_int8(self) -> None:
        """For all but `remember`, whose weights are also used the other way round."""
        if self.output is None:
            self.output = Linear(self.config.width, self.embedding.num_embeddings, bias=False, device="meta")
            self.output.weight = nn.Parameter(self.embedding.weight)
        use_int8(self, but=self.remember)

    def start(self, encoded: Padded) -> tuple[Memory, State]:
        frames = with_positions(encoded.values) if self.config.frame_positions else encoded.values
        frames = frames.to(self.norm.weight.dtype)
        # The first is empty, and as long as the steps read. The rest are each layer's keys and values.
        widths = (0, *[2 * self.config.width] * len(self.layers))
        state = [frames.new_zeros(len(frames), 1, 0, width) for width in widths]
        if self.config.hears_padding:
            return [frames], state
        return [frames, mask_bias(encoded.valid(), frames.dtype)[:, None, None]], state

    def for_many(self, memory: Memory) -> Memory:
        """Instead of the frames, each layer's keys and values: (utterances, heads, frames, head width)."""
        frames, *padding = memory
        pairs = (split_heads(remember(frames), 2, self.config.heads) for remember in self.remember)
        return [*(part.contiguous() for pair in pairs for part in pair), *padding]

    def forward(self, labels: Tensor, memory: Memory, state: State, need_weights: bool = False) -> Decoded:
        has_keys, head_width = memory[0].ndim == 4, self.config.width // self.config.heads
        if not has_keys and (self.training or labels[0].numel() > head_width):
            has_keys, memory = True, self.for_many(memory)
        padding = None if self.config.hears_padding else memory[-1]
        pairs = (
            zip(memory[::2], memory[1::2], strict=False)
            if has_keys
            else ((memory[0], each) for each in self.remember)
        )
        hidden, first = self.embedding(labels.flatten(0, 1)), state[0].size(2)
        if self.config.learned_positions:
            hidden = self.dropout(hidden + self.positions[first : first + labels.size(2)])
        else:
            hidden = self.dropout(with_positions(hidden, first))
        new_state, weights = [hidden.new_empty(*labels.shape[:2], first + labels.size(2), 0)], []
        for layer, frames, past in zip(self.layers, pairs, state[1:], strict=True):
            hidden, past, layer_weights = layer(
                hidden, past.flatten(0, 1), first, frames, padding, need_weights
            )
            new_state.append(past.unflatten(0, labels.shape[:2]))
            weights.append(layer_weights)
        mean_weights = torch.cat(weights, dim=1).mean(dim=1).view(*labels.shape, -1) if need_weights else None
        hidden = self.norm(hidden)
        logits = linear(hidden, self.embedding.weight) if self.output is None else self.output(hidden)
        return Decoded(logits.view(*labels.shape, -1), new_state, mean_weights)


class _Layer(nn.Module):
    def __init__(self, config: TransformerDecoderConfig, index: int) -> None:
        super().__init__()
        chosen = config.alignment_heads
        self.aligned = [head for head in range(config.heads) if not chosen or (index, head) in chosen]
        width = config.width
        self.heads = config.heads
        self.dropout = Dropout(config.dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.self_expand = Linear(width, 3 * width)
        self.self_project = Linear(width, width)
        self.frame_query = Linear(width, width)
        self.frame_project = Linear(width, width)
        self.feed_forward = FeedForward(width, config.feed_forward, config.activation, self.dropout)

    def forward(
        self,
        hidden: Tensor,  # (utterances · texts, steps, width)
        past: Tensor,  # (utterances · texts, earlier steps or more, 2 · width)
        first: int,  # How many earlier steps there are.
        frames: tuple[Tensor, Tensor | Linear],  # keys and values, or frames and the layer that makes those
        padding: Tensor | None,  # (utterances, 1, 1, frames)
        need_weights: bool,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        _, steps, width = hidden.shape
        queries, present = self.self_expand(self.norms[0](hidden)).split([width, 2 * width], dim=2)
        if first == 0:
            past = present
        else:
            past = F.pad(past, (0, 0, 0, _ROOM)) if first == past.size(1) else past
            past[:, first : first + 1] = present
        (queries,) = split_heads(queries, 1, self.heads)
        keys, values = split_heads(past[:, : first + steps], 2, self.heads)
        future = queries.new_full((steps, steps), -torch.inf).triu(1) if steps > 1 else None
        attended = attend(queries, keys, values, future)
        hidden = hidden + self.dropout(self.self_project(merge_heads(attended)))

        # All the texts of an utterance query its frames as one long sequence.
        queries = self.frame_query(self.norms[1](hidden)).view(len(frames[0]), -1, width)
        (queries,), (keys, second) = split_heads(queries, 1, self.heads), frames
        weights = None
        if isinstance(second, Linear):
            attended, of_all_heads = _attend_unprojected(queries, keys, second, padding)
            if need_weights:
                weights = of_all_heads[:, self.aligned]
        else:
            attended = attend(queries, keys, second, padding)
            if need_weights:
                weights = attention_weights(queries[:, self.aligned], keys[:, self.aligned], padding)
        hidden = hidden + self.dropout(self.frame_project(merge_heads(attended)).view(hidden.shape))

        return hidden + self.dropout(self.feed_forward(self.norms[2](hidden))), past, weights


def _attend_unprojected(
    queries: Tensor,  # (utterances, heads, queries, head width)
    frames: Tensor,  # (utterances, frames, encoder width)
    remember: Linear,
    padding: Tensor | None,
) -> tuple[Tensor, Tensor]:  # as the queries; (utterances, heads, queries, frames)
    """Project the few queries and answers instead of the many frames. The keys' bias changes no weight."""
    _, heads, count, head_width = queries.shape
    to_keys, to_values = remember.weight.view(2, heads, head_width, -1)
    probes = torch.einsum("uhqw,hwe->uhqe", queries * head_width**-0.5, to_keys).flatten(1, 2)
    scores = (frames @ probes.mT).mT.unflatten(1, (heads, count))
    weights = (scores if padding is None else scores + padding).softmax(dim=3)
    answers = (weights.flatten(1, 2) @ frames).unflatten(1, (heads, count))
    _, value_bias = remember.bias.view(2, heads, 1, head_width)
    return torch.einsum("uhqe,hwe->uhqw", answers, to_values) + value_bias, weights
