"""The sublayers of a Conformer block. Each takes frames and its past, and returns both."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.kernels.attention import attend
from harken.kernels.linear import Linear, linear_each
from harken.model.layers import FeedForward, merge_heads, sinusoids, split_heads

ConvolutionNorm = Literal["layer", "batch", "none"]


@dataclass(frozen=True)
class Layout:
    """What every block needs to know about the batch, worked out once."""

    valid: Tensor  # (batch, frames, 1), 0 on padding
    bias: Tensor | None  # (batch, heads or 1, frames or 1, past + frames), added to the attention scores
    chunk: int | None  # No frame sees past the end of its chunk.


class FeedForwardSublayer(FeedForward):
    past_shape = (0, 0)

    def forward(self, frames: Tensor, layout: Layout, past: Tensor | None) -> tuple[Tensor, Tensor | None]:  # type: ignore[override]
        return super().forward(frames), past


class Convolution(nn.Module):
    def __init__(self, width: int, kernel: int, norm: ConvolutionNorm) -> None:
        super().__init__()
        self.behind, self.ahead = kernel // 2, (kernel - 1) // 2
        self.past_shape = (self.behind, width)
        self.expand = Linear(width, 2 * width)
        # Time runs down a channels-last image: oneDNN has fast depthwise kernels for no other layout.
        self.depthwise = nn.Conv2d(width, width, (kernel, 1), groups=width)
        self.norm = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d, "none": nn.Identity}[norm](width)
        self.project = Linear(width, width)

    def forward(self, frames: Tensor, layout: Layout, past: Tensor | None) -> tuple[Tensor, Tensor | None]:
        batch, length, width = frames.shape
        gated = F.glu(self.expand(frames)) * layout.valid
        if past is not None:
            gated = torch.cat([past, gated], dim=1)
            past, gated = gated[:, length:], F.pad(gated, (0, 0, 0, self.ahead))
        elif layout.chunk is None:
            gated = F.pad(gated, (0, 0, self.behind, self.ahead))
        else:
            # Each chunk goes alone, with the frames before it and zeros after it (Li et al., 2023).
            gated = F.pad(gated, (0, 0, self.behind, -length % layout.chunk))
            chunks = gated.unfold(1, self.behind + layout.chunk, layout.chunk).mT
            gated = F.pad(chunks, (0, 0, 0, self.ahead)).flatten(0, 1)
        mixed = self.depthwise(gated[:, :, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        mixed = mixed.reshape(batch, -1, width)[:, :length].flatten(0, 1)
        return self.project(F.silu(self.norm(mixed))).view(frames.shape), past


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, relative: bool, left_frames: int) -> None:
        super().__init__()
        self.heads = heads
        self.past_shape = (left_frames, 2 * width)  # Keys and values.
        self.expand = Linear(width, 3 * width)
        self.relative = _RelativePositions(width, heads) if relative else None
        self.project = Linear(width, width)

    def forward(self, frames: Tensor, layout: Layout, past: Tensor | None) -> tuple[Tensor, Tensor | None]:
        packed = self.expand(frames)
        queries, keys, values = split_heads(packed, 3, self.heads)
        if past is not None:
            packed = torch.cat([past, packed[..., frames.size(2) :]], dim=1)
            (keys, values), past = split_heads(packed, 2, self.heads), packed[:, frames.size(1) :]
        bias = layout.bias
        if self.relative is not None:
            queries, by_position = self.relative(queries)
            bias = by_position + bias
        return self.project(merge_heads(attend(queries, keys, values, bias))), past


def _offsets_to_keys(scores: Tensor) -> Tensor:  # (batch, frames, 2 · frames) -> (batch, frames, frames)
    """Reading with rows one shorter shifts each row by one more place than the last."""
    batch, frames, offsets = scores.shape
    return scores.flatten(1)[:, frames:].view(batch, frames, offsets - 1)[..., :frames]


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _offset_table(frames: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return sinusoids(torch.arange(frames, -frames, -1, device=device), width).to(dtype)


class _RelativePositions(nn.Module):
    """Transformer-XL's scores for the offset between query and key (Dai et al., 2019)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.embed = Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))
        self.position_bias = nn.Parameter(torch.zeros(self.content_bias.shape))
        self._longest = torch.zeros(0, 0)  # Embedded offsets, kept if the weights cannot change.

    def forward(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return the queries to match with keys, and scores of shape (batch, heads, frames, frames)."""
        batch, heads, frames, head_width = queries.shape
        tables = self._embedded(frames, heads * head_width, queries.device, queries.dtype)
        scaled = ((queries + self.position_bias) * head_width**-0.5).transpose(0, 1).flatten(1, 2)
        scores = linear_each(scaled, tables.view(-1, heads, head_width).transpose(0, 1))
        shifted = (
            _offsets_to_keys(scores.view(heads * batch, frames, -1))
            .unflatten(0, (heads, batch))
            .transpose(0, 1)
        )
        return (queries + self.content_bias).to(queries.dtype), shifted

    def _embedded(self, frames: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
        """(2 · frames, width). For a lone utterance they would be a twelfth of a block's work."""
        if torch.compiler.is_exporting():
            return self.embed(_offset_table.__wrapped__(frames, width, device, dtype))
        if self.content_bias.requires_grad:
            return self.embed(_offset_table(frames, width, device, dtype))
        if len(longest := self._longest) < 2 * frames or (longest.device, longest.dtype) != (device, dtype):
            self._longest = longest = self.embed(_offset_table(frames, width, device, dtype))
        return longest[len(longest) // 2 - frames :][: 2 * frames]
