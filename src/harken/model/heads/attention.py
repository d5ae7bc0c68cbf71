"""The attention head: loss, likelihood and search for any decoder that spells one label at a time."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.errors import HarkenError
from harken.kernels.best_alignment import warp
from harken.model.heads.base import LabelHead
from harken.search.scorer import Mark, Scorer, follow
from harken.settings import Part, Settings

Memory = list[Tensor]  # What a decoder works out once from the encoder; each (utterances, ...).
State = list[Tensor]  # What it carries from label to label; each (utterances, texts, ...).


class Decoded(NamedTuple):
    logits: Tensor  # (utterances, texts, steps, labels)
    state: State
    weights: Tensor | None  # (utterances, texts, steps, frames)


class Decoder(nn.Module, ABC):
    """The texts of an utterance share its memory, so a beam never copies the encoder's output."""

    most_steps = 2**31  # With the prompt.

    @abstractmethod
    def start(self, encoded: Padded) -> tuple[Memory, State]:
        """The state is for one empty text per utterance."""

    def for_many(self, memory: Memory) -> Memory:
        """The memory in the form that suits a beam of many texts. It is asked once at most."""
        return memory

    @abstractmethod
    def forward(self, labels: Tensor, memory: Memory, state: State, need_weights: bool = False) -> Decoded:
        """Read labels of shape (utterances, texts, steps): whole texts from the start, or one more step."""


class Prompt(Settings):
    """What a pretrained decoder reads before the text, and the labels that search may not choose."""

    labels: tuple[NonNegativeInt, ...] = Field(min_length=1)
    languages: dict[str, NonNegativeInt] = Field(default_factory=dict)  # One of these is the second label.
    no_speech: NonNegativeInt | None = None  # What it expects in that place when nobody speaks.
    barred: tuple[NonNegativeInt, ...] = ()
    barred_first: tuple[NonNegativeInt, ...] = ()

    def in_language(self, language: str | None) -> tuple[int, ...]:
        if language not in self.languages:
            return self.labels
        return (self.labels[0], self.languages[language], *self.labels[2:])


class DecoderConfig(Part):
    prompt: Prompt | None = None  # Without one, a text starts with the blank.
    label_smoothing: float = Field(0, ge=0, lt=1)
    # The chance that, in training, the decoder reads a label sampled from itself instead of the true one.
    scheduled_sampling: float = Field(0, ge=0, le=1)
    dropout: float = Field(0, ge=0, lt=1)

    def build(self, encoder_width: int, labels: int) -> Decoder:
        raise NotImplementedError


class AttentionHead(LabelHead):
    def __init__(
        self, config: DecoderConfig, encoder_width: int, labels: int, blank: int, language: str | None = None
    ) -> None:
        super().__init__()
        self.decoder = config.build(encoder_width, labels)
        self.config = config
        self.blank = blank
        self.prompt = prompt = config.prompt or Prompt(labels=(blank,))
        named = (*prompt.labels, *prompt.languages.values(), *prompt.barred, *prompt.barred_first)
        if max(*named, prompt.no_speech or 0) >= labels:
            raise HarkenError("Bad setting: attention.prompt has labels that the vocabulary lacks.")
        self._start = prompt.in_language(language)
        self.most_labels = self.decoder.most_steps - len(self._start)

    def in_language(self, language: str | None) -> AttentionHead:
        """The same weights with another prompt."""
        head = copy.copy(self)
        head._start = self.prompt.in_language(language) if language else self._start
        return head

    def detect_languages(self, encoded: Padded) -> list[str]:
        """The one that the decoder expects after the first label of its prompt, for each utterance."""
        codes = list(self.prompt.languages)
        log_probs, _ = self.predict_language(encoded)
        return [codes[index] for index in log_probs.argmax(dim=1).tolist()]

    def predict_language(self, encoded: Padded) -> tuple[Tensor, Tensor]:
        """Return the decoder's prediction after the first token of its prompt.

        The results are the log probabilities of `prompt.languages`, (utterances, languages), and the
        probability of `prompt.no_speech`, (utterances,), which is 0 if there is no such token.
        """
        first = torch.full_like(encoded.lengths, self._start[0])[:, None, None]
        logits = self.decoder(first, *self.decoder.start(encoded)).logits[:, 0, 0]  # (utterances, labels)
        log_probs = logits.float().log_softmax(dim=1)
        no_speech_ids = [] if self.prompt.no_speech is None else [self.prompt.no_speech]
        language_ids = list(self.prompt.languages.values())
        return log_probs[:, language_ids], log_probs[:, no_speech_ids].exp().sum(dim=1)

    def log_likelihood(self, encoded: Padded, texts: Padded) -> Tensor:
        return -self._cross_entropy(self._read(encoded, texts.values).logits, texts, smoothing=0)

    def loss(self, encoded: Padded, texts: Padded) -> Tensor:
        labels = texts.values
        if self.training and self.config.scheduled_sampling:
            labels = self._with_own_guesses(encoded, labels)
        return self._cross_entropy(self._read(encoded, labels).logits, texts, self.config.label_smoothing)

    def alignment(self, encoded: Padded, texts: Padded) -> Tensor:
        weights = self._read(encoded, texts.values, need_weights=True).weights
        assert weights is not None
        return weights[:, 0, :-1]

    def marks(self, encoded: Padded, labels: Sequence[int]) -> list[Mark]:
        """Where each label falls in one utterance, on the rising path that best follows the attention."""
        text = torch.tensor([labels], device=encoded.lengths.device)
        logits, _, weights = self._read(encoded, text, need_weights=True)
        assert weights is not None
        weights = weights[0, 0, :, : int(encoded.lengths)].float()  # (labels + 1, frames)
        # Some frames draw every label's attention. What counts is how much more than the others'.
        spread, mean = torch.std_mean(weights, dim=0)
        starts = warp(((weights - mean) / (spread + 1e-9)).nan_to_num().cpu().numpy()).tolist()
        log_probs = -F.cross_entropy(logits[0, 0, :-1].float(), text[0], reduction="none")
        return [*map(Mark, starts[:-1], starts[1:], log_probs.tolist(), strict=True)]

    def scorer(self, encoded: Padded) -> Scorer:
        return _DecoderScorer(self.decoder, encoded, self._start, self.prompt)

    def _read(self, encoded: Padded, labels: Tensor, need_weights: bool = False) -> Decoded:
        """The outputs are from the prompt's last step on."""
        inputs = torch.cat([labels.new_tensor(self._start).expand(len(labels), -1), labels], dim=1)
        inputs = inputs[:, : self.decoder.most_steps].unflatten(0, (len(encoded.lengths), -1))
        memory, state = self.decoder.start(encoded)
        first = inputs.new_zeros(inputs.shape[:2])
        logits, state, weights = self.decoder(
            inputs, memory, [follow(part, first) for part in state], need_weights
        )
        if len(self._start) == 1:
            return Decoded(logits, state, weights)
        steps = slice(len(self._start) - 1, None)
        return Decoded(logits[:, :, steps], state, None if weights is None else weights[:, :, steps])

    def _with_own_guesses(self, encoded: Padded, labels: Tensor) -> Tensor:
        """Sample in a first pass over the true text (Duckworth et al., 2019), which suits any decoder."""
        # Autocast would otherwise cache the weights that it casts here without their gradient.
        with torch.no_grad(), torch.autocast(labels.device.type, enabled=False):
            logits = self._read(Padded(encoded.values.float(), encoded.lengths), labels).logits[:, 0, :-1]
        logits[..., self.blank] = -torch.inf
        guesses = (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=2)
        return torch.where(torch.rand_like(logits[..., 0]) < self.config.scheduled_sampling, guesses, labels)

    def _cross_entropy(self, logits: Tensor, texts: Padded, smoothing: float) -> Tensor:  # (texts,)
        targets = F.pad(texts.values.masked_fill(~texts.valid(), -1), (0, 1), value=-1)  # (texts, steps)
        targets.scatter_(1, texts.lengths[:, None], self.blank)
        targets = targets[:, : logits.size(2)]  # Padding may run past the decoder's last position.
        losses = F.cross_entropy(
            logits.flatten(0, 2).float(),
            targets.flatten(),
            ignore_index=-1,
            reduction="none",
            label_smoothing=smoothing,
        )
        return losses.view(targets.shape).sum(dim=1)


class _DecoderScorer:
    _log_probs: Tensor  # (utterances, beam, labels)

    def __init__(self, decoder: Decoder, encoded: Padded, start: Sequence[int], prompt: Prompt) -> None:
        self._decoder = decoder
        self._memory, self._state = decoder.start(encoded)
        self._spare: list[Tensor | None] = [None] * len(self._state)
        self._has_widened = False  # Until then, each utterance's one hypothesis keeps its state.
        self._owns_memory = False  # At first it may be the encoder's output itself.
        self._barred = encoded.lengths.new_tensor(prompt.barred)
        self._step(encoded.lengths.new_tensor(start).expand(len(encoded.lengths), 1, -1))
        self._log_probs[..., [*prompt.barred_first]] = -torch.inf

    def scores(self) -> Tensor:
        return self._log_probs

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        if parents.size(1) > 1 and not self._has_widened:
            self._memory, self._has_widened = self._decoder.for_many(self._memory), True
        if self._has_widened:
            # Two sets of tensors take turns, since fresh memory costs more than the copy.
            rooms, self._spare = self._spare, [*self._state]
            self._state = [follow(part, parents, room) for part, room in zip(self._state, rooms, strict=True)]
        self._step(labels[..., None])

    def keep(self, utterances: Tensor) -> None:
        if self._owns_memory:
            # Whisper's can be tens of megabytes a row, so rows that keep their place are not copied.
            moved = (utterances != torch.arange(len(utterances), device=utterances.device)).nonzero()[:, 0]
            self._memory = [
                part.index_copy_(0, moved, part[utterances[moved]])[: len(utterances)]
                for part in self._memory
            ]
        else:
            self._memory, self._owns_memory = [part[utterances] for part in self._memory], True
        self._state = [part[utterances] for part in self._state]
        self._log_probs = self._log_probs[utterances]

    def _step(self, labels: Tensor) -> None:  # (utterances, beam, steps)
        logits, self._state, _ = self._decoder(labels, self._memory, self._state)
        self._log_probs = logits[:, :, -1].float().index_fill_(2, self._barred, -torch.inf).log_softmax(dim=2)
