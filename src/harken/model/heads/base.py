"""What every head offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.kernels.best_alignment import warp
from harken.search.frame_clock import FrameScorer
from harken.search.scorer import Mark, Scorer
from harken.settings import Part


class Head(nn.Module, ABC):
    """Reads encoder frames of shape (utterances, frames, width), and assumes nothing about audio."""

    @abstractmethod
    def log_likelihood(self, encoded: Padded, texts: Padded) -> Tensor:  # (texts,)
        """Differentiable. There may be n texts per utterance, each utterance's in consecutive rows."""

    def loss(self, encoded: Padded, texts: Padded) -> Tensor:  # (utterances,)
        return -self.log_likelihood(encoded, texts)

    @abstractmethod
    def frames_needed(self, labels: Sequence[int]) -> int:
        """The fewest encoder frames from which this head can spell the labels."""

    @abstractmethod
    def alignment(self, encoded: Padded, texts: Padded) -> Tensor:  # (utterances, labels, frames)
        """How much each label of the text belongs to each frame."""


class FrameHead(Head):
    """A head that reads the frames in order, and so can also listen to a stream."""

    @abstractmethod
    def frame_scorer(self, utterances: int) -> FrameScorer: ...


class LabelHead(Head):
    """A head that scores one more label at a time, given all the frames."""

    most_labels = 2**31

    @abstractmethod
    def scorer(self, encoded: Padded) -> Scorer: ...

    def frames_needed(self, labels: Sequence[int]) -> int:
        return 1 if len(labels) <= self.most_labels else 2**31

    def marks(self, encoded: Padded, labels: Sequence[int]) -> list[Mark]:
        """Where each label falls in one utterance. Each gets an equal share of the text's log probability."""
        text, frames = Padded.of_labels([labels]).to(encoded.lengths.device), int(encoded.lengths)
        starts = warp(self.alignment(encoded, text)[0, :, :frames].float().cpu().numpy()).tolist()
        log_prob = float(self.log_likelihood(encoded, text)) / len(labels)
        return [Mark(start, end, log_prob) for start, end in pairwise([*starts, frames])]


class HeadConfig(Part):
    """Of a head besides CTC, the attention decoder and the transducer."""

    def build(self, encoder_width: int, labels: int, blank: int) -> LabelHead:
        raise NotImplementedError
