"""Scaled dot-product attention by the fastest route."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Finite, so that a query with nothing to attend to does not become NaN.
MASKED = -1e9


def attend(
    queries: Tensor,  # (batch, heads, queries, width)
    keys: Tensor,  # (batch, heads, keys, width)
    values: Tensor,  # (batch, heads, keys, width)
    bias: Tensor | None,  # broadcasts to (batch, heads, queries, keys)
) -> Tensor:  # (batch, heads, queries, width)
    # On a CPU the fused kernel takes two to six times as long as plain products: backwards, and in bfloat16.
    if queries.is_cpu and torch.is_grad_enabled():
        return attention_weights(queries, keys, bias) @ values
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        return attention_weights(queries.contiguous(), keys.contiguous(), bias) @ values.contiguous()
    return F.scaled_dot_product_attention(queries, keys, values, bias)


def attention_weights(queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
    scores = (queries * queries.size(3) ** -0.5) @ keys.mT
    return (scores if bias is None else scores.add_(bias)).softmax(dim=3)


def mask_bias(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(allowed, 0, MASKED).to(dtype)
