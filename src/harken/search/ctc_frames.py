"""CTC as a frame scorer, which makes the frame clock a prefix beam search (Hannun et al., 2014)."""

from collections.abc import Callable

import torch
from torch import Tensor


class CtcFrameScorer:
    """A hypothesis is a text; its state is the share of its probability that ends in a blank."""

    blank_steps: tuple[int, ...] = (1,)
    label_steps: tuple[int, ...] = (1,)

    def __init__(
        self, to_log_probs: Callable[[Tensor], Tensor], utterances: int, blank: int, device: torch.device
    ) -> None:
        self._to_log_probs = to_log_probs
        self._blank = blank
        self._last = torch.full((utterances, 1), blank, device=device)  # (utterances, beam)
        self._after_blank = torch.ones(utterances, 1, device=device)  # (utterances, beam)
        self._blank_score = torch.zeros(utterances, 1, device=device)  # At the frame last scored.

    @property
    def state(self) -> list[Tensor]:
        return [self._last, self._after_blank]

    @state.setter
    def state(self, state: list[Tensor]) -> None:
        self._last, self._after_blank = state

    def listen(self, frames: Tensor) -> None:
        self._log_probs = self._to_log_probs(frames)  # (utterances, frames, labels)

    def scores(self, rows: Tensor, frame: Tensor) -> Tensor:
        log_probs = self._log_probs[rows, frame]  # (utterances, labels)
        self._blank_score = log_probs[:, self._blank, None]
        # The last label again is a new label after a blank, and otherwise the same one going on.
        again = log_probs.gather(1, self._last)  # (utterances, beam)
        scores = log_probs[:, None].repeat(1, self._last.size(1), 1)
        scores.scatter_(2, self._last[..., None], (again + self._after_blank.log())[..., None])
        scores[..., self._blank] = torch.logaddexp(self._blank_score, again + (-self._after_blank).log1p())
        return scores[:, :, None]

    def advance(self, parents: Tensor, labels: Tensor, gains: Tensor | None) -> None:
        is_blank = labels == self._blank
        self._last = torch.where(is_blank, self._last.gather(1, parents), labels)
        if gains is None:
            self._after_blank = self._after_blank.gather(1, parents)
            return
        # Rounding could leave the share above 1, and an empty place in the beam has none.
        self._after_blank = (self._blank_score - gains).exp().nan_to_num(0).clamp(max=1) * is_blank

    def keep(self, utterances: Tensor) -> None:
        self._last, self._after_blank = self._last[utterances], self._after_blank[utterances]
