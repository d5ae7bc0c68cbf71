"""The transducer (Graves, 2012), with optional durations (Xu et al., 2023)."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.kernels.dropout import Dropout
from harken.kernels.linear import Linear
from harken.kernels.transducer_loss import Joint, label_shares, transducer_log_likelihood
from harken.model.heads.base import FrameHead
from harken.model.layers import run_lstm
from harken.search.frame_clock import FrameScorer
from harken.search.scorer import follow
from harken.settings import Settings


class TransducerConfig(Settings):
    predictor: Literal["stateless", "lstm"] = "stateless"
    context: int = Field(4, ge=1, le=16)  # How many labels a stateless predictor sees.
    layers: int = Field(1, ge=1, le=8)  # Of an LSTM predictor.
    width: int = Field(144, ge=1, le=4096)
    joint_width: int = Field(160, ge=1, le=4096)
    activation: Literal["tanh", "relu"] = "tanh"
    # How many frames an output may take. [1] is one label per frame; None is any number, as Graves has it.
    durations: tuple[Annotated[int, Field(ge=0, le=32)], ...] | None = None
    blank_always_moves: bool = False  # A blank of duration 0 takes a frame, instead of being ruled out.
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _durations_can_reach_every_frame(self) -> Self:
        if self.durations is not None and (
            1 not in self.durations or len({*self.durations}) < len(self.durations)
        ):
            raise ValueError("durations must include 1 and repeat nothing, as in [0, 1, 2, 3, 4]")
        return self


class TransducerHead(FrameHead):
    def __init__(self, config: TransducerConfig, encoder_width: int, labels: int, blank: int) -> None:
        super().__init__()
        self.joint = Joint(blank, config.activation, config.durations, config.blank_always_moves)
        self.embedding = nn.Embedding(labels, config.width)
        self.predictor = _Recurrent(config) if config.predictor == "lstm" else _Stateless(config)
        self.dropout = Dropout(config.dropout)
        self.from_prediction = Linear(config.width, config.joint_width, bias=False)
        self.from_frame = Linear(encoder_width, config.joint_width)
        self.output = Linear(config.joint_width, labels + self.joint.duration_outputs)

    def predict(self, labels: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Read labels of shape (texts, steps), from the start if there is no state."""
        hidden, new_state = self.predictor(self.dropout(self.embedding(labels)), state)
        return self.from_prediction(self.dropout(hidden)), new_state

    def log_likelihood(self, encoded: Padded, texts: Padded) -> Tensor:
        return transducer_log_likelihood(self.joint, *self._lattice_inputs(encoded, texts))

    def frames_needed(self, labels: Sequence[int]) -> int:
        return len(labels) * min(self.joint.label_steps)

    def alignment(self, encoded: Padded, texts: Padded) -> Tensor:
        return label_shares(self.joint, *self._lattice_inputs(encoded, texts))

    def frame_scorer(self, utterances: int) -> FrameScorer:
        return _Scorer(self, utterances)

    def _lattice_inputs(self, encoded: Padded, texts: Padded) -> tuple[Tensor, ...]:
        copies = len(texts.lengths) // len(encoded.lengths)
        frames = self.from_frame(encoded.values).repeat_interleave(copies, dim=0)
        predictions, _ = self.predict(F.pad(texts.values, (1, 0), value=self.joint.blank), None)
        lengths = encoded.lengths.repeat_interleave(copies)
        return texts.values, lengths, texts.lengths, frames, predictions, self.output.weight, self.output.bias


class _Stateless(nn.Module):
    """A function of the last few labels alone (Ghodsi et al., 2020). Its state is their embeddings."""

    def __init__(self, config: TransducerConfig) -> None:
        super().__init__()
        self.context = config.context
        self.mix = Linear(config.context * config.width, config.width)

    def forward(self, embedded: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = embedded.new_zeros(len(embedded), self.context - 1, embedded.size(2))
        history = torch.cat([state, embedded], dim=1)  # (texts, context - 1 + steps, width)
        return self.mix(history.unfold(1, self.context, 1).flatten(2)).relu(), history[:, embedded.size(1) :]


class _Recurrent(nn.Module):
    def __init__(self, config: TransducerConfig) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.width, config.width, config.layers, batch_first=True)

    def forward(self, embedded: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return run_lstm(self.lstm, embedded, state)


class _Scorer:
    def __init__(self, head: TransducerHead, utterances: int) -> None:
        self._head = head
        self.blank_steps, self.label_steps = head.joint.blank_steps, head.joint.label_steps
        start = torch.full((utterances, 1), head.joint.blank, device=head.output.weight.device)
        self._predictions, state = head.predict(start, None)  # (utterances, beam, joint width)
        self._state = state[:, None]  # (utterances, beam, ...)

    @property
    def state(self) -> list[Tensor]:
        return [self._predictions, self._state]

    @state.setter
    def state(self, state: list[Tensor]) -> None:
        self._predictions, self._state = state

    def listen(self, frames: Tensor) -> None:
        self._frames = self._head.from_frame(frames)

    def scores(self, rows: Tensor, frame: Tensor) -> Tensor:
        hidden = self._head.joint.hidden(self._frames[rows, frame, None], self._predictions)
        of_labels, of_durations = self._head.joint.log_probs(self._head.output(hidden).float())
        return of_labels[:, :, None] + of_durations[..., None]

    def advance(self, parents: Tensor, labels: Tensor, gains: Tensor | None) -> None:
        self._predictions, self._state = follow(self._predictions, parents), follow(self._state, parents)
        is_grown = labels != self._head.joint.blank
        if not labels.is_cpu:  # Finding the few that have grown would wait for the GPU.
            predictions, state = self._head.predict(labels.reshape(-1, 1), self._state.flatten(0, 1))
            self._predictions = predictions.view_as(self._predictions).where(
                is_grown[..., None], self._predictions
            )
            self._state = state.reshape_as(self._state).where(is_grown[..., None, None], self._state)
        elif len((grown := is_grown.nonzero(as_tuple=True))[0]):
            predictions, self._state[grown] = self._head.predict(labels[grown][:, None], self._state[grown])
            self._predictions[grown] = predictions[:, 0]

    def keep(self, utterances: Tensor) -> None:
        self._predictions, self._state = self._predictions[utterances], self._state[utterances]
