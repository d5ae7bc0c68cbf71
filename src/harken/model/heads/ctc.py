"""Connectionist temporal classification (Graves et al., 2006)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from harken.corpus.batches import Padded
from harken.kernels.best_alignment import ctc_marks
from harken.kernels.linear import Linear
from harken.model.heads.base import FrameHead, LabelHead
from harken.search.ctc_frames import CtcFrameScorer
from harken.search.ctc_prefix import CtcPrefixScorer
from harken.search.frame_clock import FrameScorer
from harken.search.scorer import Mark, Scorer, follow


class CtcHead(FrameHead, LabelHead):
    def __init__(self, encoder_width: int, labels: int, blank: int) -> None:
        super().__init__()
        self.blank = blank
        self.output = Linear(encoder_width, labels)

    def log_probs(self, frames: Tensor) -> Tensor:  # (utterances, frames, labels)
        return self.output(frames).float().log_softmax(dim=2)

    def log_likelihood(self, encoded: Padded, texts: Padded) -> Tensor:
        copies = len(texts.lengths) // len(encoded.lengths)
        lengths = encoded.lengths.repeat_interleave(copies)
        log_probs = self.log_probs(encoded.trimmed().values).repeat_interleave(copies, dim=0).transpose(0, 1)
        # An impossible text gets -inf below, without the NaN gradient that torch would give it.
        losses = F.ctc_loss(
            log_probs, texts.values, lengths, texts.lengths, self.blank, "none", zero_infinity=True
        )
        doubled = ((texts.values[:, 1:] == texts.values[:, :-1]) & texts.valid()[:, 1:]).sum(dim=1)
        return (-losses).masked_fill(texts.lengths + doubled > lengths, -torch.inf)

    def frames_needed(self, labels: Sequence[int]) -> int:
        """One frame per label, and one for the blank that keeps equal neighbours apart."""
        return len(labels) + sum(left == right for left, right in pairwise(labels))

    def alignment(self, encoded: Padded, texts: Padded) -> Tensor:
        """The probability that a frame spells a label, given the text, read off the loss's gradient."""
        # Each place in the text becomes a label of its own, so that equal labels can be told apart.
        places = torch.arange(1, texts.values.size(1) + 1, device=texts.values.device).expand_as(texts.values)
        columns = F.pad(texts.values, (1, 0), value=self.blank)
        logits = follow(self.log_probs(encoded.values).mT, columns).permute(2, 0, 1).detach().requires_grad_()
        with torch.enable_grad():
            log_probs = logits.log_softmax(dim=2)  # (frames, utterances, 1 + labels)
            loss = F.ctc_loss(log_probs, places, encoded.lengths, texts.lengths, reduction="sum")
            (gradient,) = torch.autograd.grad(loss, logits)
        return (log_probs.detach().exp() - gradient).permute(1, 2, 0)[:, 1:]

    def marks(self, encoded: Padded, labels: Sequence[int]) -> list[Mark]:
        """Where the likeliest path through one utterance puts each label."""
        log_probs = self.log_probs(encoded.values[:, : int(encoded.lengths)])[0].cpu().numpy()
        return [*map(Mark._make, ctc_marks(log_probs, np.array(labels, np.int64), self.blank).tolist())]

    def scorer(self, encoded: Padded) -> Scorer:
        return CtcPrefixScorer(self.log_probs(encoded.trimmed().values), encoded.lengths, self.blank)

    def frame_scorer(self, utterances: int) -> FrameScorer:
        return CtcFrameScorer(self.log_probs, utterances, self.blank, self.output.weight.device)
