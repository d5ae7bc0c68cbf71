"""The model's parts, with the inputs and outputs that sherpa-onnx expects. It binds them by position."""

import math

import torch
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.model.model import Model


class Part(nn.Module):
    def __init__(self, model: Model, head: str, order: list[int]) -> None:
        """`order` has our label for each of sherpa-onnx's."""
        super().__init__()
        self.model, self.head = model, head
        self.order = None if order == sorted(order) else torch.tensor(order)

    def through_head(self, frames: Tensor) -> Tensor:
        if self.head == "transducer":
            return self.model.transducer.from_frame(frames)
        return self.reordered(self.model.ctc.log_probs(frames))

    def reordered(self, scores: Tensor) -> Tensor:
        """Any durations stay after the labels."""
        if self.order is None:
            return scores
        return torch.cat([scores[..., self.order], scores[..., len(self.order) :]], dim=-1)


class Encoder(Part):
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:  # (batch, frames, mels)
        frames, lengths = self.model.encode(Padded(features, lengths))
        return self.through_head(frames), lengths


class NemoEncoder(Encoder):
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:  # (batch, mels, frames)
        frames, lengths = super().forward(features.mT, lengths)
        return frames.mT if self.head == "transducer" else frames, lengths


class ChunkEncoder(Part):
    """Our whole state travels as a layout's first, of shape (1, streams, size). The rest pass through."""

    def __init__(self, model: Model, head: str, order: list[int]) -> None:
        super().__init__(model, head, order)
        self.starts = [part.detach() for part in model.start(1)]
        self.sizes = [math.prod(part.shape) for part in self.starts]

    def forward(self, features: Tensor, packed: Tensor, *unused: Tensor) -> tuple[Tensor, ...]:
        streams = features.size(0)
        # sherpa-onnx starts from zeros, so what travels is the difference from a new stream's state.
        state = [
            (part.reshape(streams, *start.shape[1:]) + start).to(start.dtype)
            if part.size(1)
            else start.expand(streams, *start.shape[1:])
            for part, start in zip(packed[0].split(self.sizes, dim=1), self.starts, strict=True)
        ]
        lengths = torch.full((streams,), features.size(1))
        frames, state = self.model.encode_chunk(Padded(features, lengths), state)
        changes = [
            (part.float() - start.float()).flatten(1)
            for part, start in zip(state, self.starts, strict=True)
            if start.numel()
        ]
        return self.through_head(frames), torch.cat(changes, dim=1)[None], *(part.clone() for part in unused)


class StatelessPredictor(Part):
    def forward(self, labels: Tensor) -> Tensor:  # (texts, context), with -1 before the start
        earlier = self.model.transducer.embedding(labels[:, :-1].clamp(min=0)) * (labels[:, :-1, None] >= 0)
        return self.model.transducer.predict(labels[:, -1:], earlier)[0][:, 0]


class NemoPredictor(Part):
    def forward(self, labels: Tensor, lengths: Tensor, outputs: Tensor, cells: Tensor) -> tuple[Tensor, ...]:
        """`labels` is (texts, 1), and each state is (layers, texts, width)."""
        ours = labels.long() if self.order is None else self.order[labels.long()]
        predictions, state = self.model.transducer.predict(ours, torch.cat([outputs, cells]).transpose(0, 1))
        return predictions.mT, lengths.clone(), *state.transpose(0, 1).chunk(2)


class Joiner(Part):
    def forward(self, frames: Tensor, predictions: Tensor) -> Tensor:  # (texts, width) each, or (.., 1)
        head = self.model.transducer
        return self.reordered(head.output(head.joint.hidden(frames.flatten(1), predictions.flatten(1))))
