"""The CTC prefix score, with no loop over frames. docs/architecture.md derives it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from harken.search.scorer import follow

# The scans subtract running sums of log probabilities, so those must be finite. This one's exp is 0.
_NEVER = -1000.0
SHORTLIST = 512  # Labels of each utterance. A minute of speech has about 250 word pieces.


class CtcPrefixScorer:
    """Scores a label by how it changes the probability that CTC's output starts with the hypothesis.

    Of a large vocabulary, the labels that peak lowest in an utterance get only an estimate. One that is
    chosen all the same has the difference made up at the next step, so a text's total is always exact.
    """

    def __init__(
        self,
        log_probs: Tensor,  # (utterances, frames, labels)
        lengths: Tensor,  # (utterances,)
        blank: int,
    ) -> None:
        utterances, frames, labels = log_probs.shape
        self._log_probs, self._blank = log_probs, blank
        self._rows = torch.arange(utterances, device=lengths.device)[:, None]
        self._padding = (torch.arange(frames, device=lengths.device) >= lengths[:, None])[:, None]
        self._listed = torch.arange(labels, device=lengths.device).expand(utterances, -1)
        self._estimates = None  # (utterances, 1, labels): as if the peak were spread over all the frames
        if labels > SHORTLIST:
            peaks = log_probs.masked_fill(self._padding.mT, _NEVER).amax(dim=1).clamp_(min=_NEVER)
            self._listed = peaks.topk(SHORTLIST, dim=1).indices
            self._estimates = (peaks - lengths[:, None].log())[:, None]
        self._probs = self._heard(self._listed).exp_()  # (utterances, listed, frames)

        self._last = torch.full_like(self._rows, blank)  # (utterances, beam)
        self._last_heard = self._heard(self._last)  # (utterances, beam, frames)
        # A padded frame is a certain blank, which changes no text's probability.
        self._blank_sums = _running_sums(self._last_heard.masked_fill(self._padding, 0))
        # Log probability of having spelled it after 0, 1, ... frames: at all, and ending in a blank.
        self._spelled = self._spelled_then_blank = self._blank_sums  # (utterances, beam, 1 + frames)
        self._prefix = self._probs.new_zeros(utterances, 1, 1)  # (utterances, beam, 1): the scores so far
        self._scores = self._prefix  # (utterances, beam, labels), set by scores()

    def scores(self) -> Tensor:
        # An impossible hypothesis stays impossible, where the subtraction would make it NaN.
        prefix = self._prefix.nan_to_num(neginf=0)
        ready, scale = _scaled_exp(self._spelled[..., :-1])
        scores = (ready @ self._probs.mT).log_().add_(scale - prefix)
        if self._estimates is not None:
            anywhere = (
                ready.masked_fill_(self._padding, 0).sum(dim=2, keepdim=True).log_().add_(scale - prefix)
            )
            estimates = anywhere.to(self._estimates.dtype) + self._estimates
            scores = estimates.scatter_(
                2, self._listed[:, None].expand_as(scores), scores.to(estimates.dtype)
            )

        # The same label again starts a new one only after a blank.
        repeated = (self._spelled_then_blank[..., :-1] + self._last_heard).logsumexp(dim=2, keepdim=True)
        repeated.masked_fill_(repeated < prefix + _NEVER / 2, -torch.inf)  # It had no frame but padding.
        scores.scatter_(2, self._last[..., None], (repeated - prefix).to(scores.dtype))
        scores[..., self._blank] = self._spelled[..., -1] - prefix[..., 0]
        self._scores = scores
        return scores

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        repeats = (labels == self._last.gather(1, parents))[..., None]
        ready = torch.where(
            repeats, follow(self._spelled_then_blank, parents), follow(self._spelled, parents)
        )
        self._last, self._last_heard = labels, self._heard(labels)
        then_label = _enter_and_stay(ready, _running_sums(self._last_heard))
        self._spelled_then_blank = _enter_and_stay(then_label, self._blank_sums)
        self._spelled = torch.logaddexp(then_label, self._spelled_then_blank)
        gains = self._scores.flatten(1).gather(1, parents * self._scores.size(2) + labels)
        self._prefix = follow(self._prefix, parents) + gains[..., None]

    def keep(self, utterances: Tensor) -> None:
        for name, state in vars(self).items():
            if isinstance(state, Tensor) and state is not self._log_probs:  # That is too large to copy.
                setattr(self, name, state.index_select(0, utterances))

    def _heard(self, labels: Tensor) -> Tensor:  # (utterances, n) -> (utterances, n, frames)
        log_probs = self._log_probs[self._rows, :, labels]
        return log_probs.double().clamp_(min=_NEVER).masked_fill_(self._padding, _NEVER)


def _running_sums(log_probs: Tensor) -> Tensor:  # (.., frames) -> (.., 1 + frames)
    return F.pad(log_probs.cumsum(dim=2), (1, 0))


def _scaled_exp(log_values: Tensor) -> tuple[Tensor, Tensor]:
    """Leave the log domain without underflow: the values over each row's largest, and its log."""
    scale = log_values.amax(dim=2, keepdim=True).nan_to_num_(neginf=0)
    return (log_values - scale).exp_(), scale


def _enter_and_stay(entering: Tensor, sums: Tensor) -> Tensor:  # (utterances, beam, 1 + frames) each
    """Solve x[t] = (x[t-1] + entering[t-1]) · p[t] in the log domain, given the running sums of log p."""
    scan = (entering - sums)[..., :-1].logcumsumexp(dim=2)
    return F.pad(scan, (1, 0), value=-torch.inf).add_(sums)
