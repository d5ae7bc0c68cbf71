"""torchaudio's side of the transducer benchmark. This runs in the peers' environment."""

from typing import Any

import torch
from joint_network import measure
from torch import Tensor
from torchaudio.functional import rnnt_loss


def transducer_loss(**job: Any) -> dict[str, Any]:
    def loss(labels: Tensor, frames: Tensor, predictions: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        logits = torch.nn.functional.linear((frames[:, :, None] + predictions[:, None]).tanh_(), weight, bias)
        lengths = (
            torch.full((len(labels),), side.size(1), dtype=torch.int32, device=side.device)
            for side in (frames, labels)
        )
        return rnnt_loss(logits, labels.int(), *lengths, blank=0, reduction="sum")

    return measure(loss, **job)
