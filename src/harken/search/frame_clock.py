"""Beam search that takes one step per frame: CTC prefix search and the transducer, offline or live."""

from typing import Protocol

import torch
from torch import Tensor

from harken.kernels.device import steps_between_looks
from harken.search.beam import Beam, best
from harken.search.scorer import TWIN, Aid, Hypothesis

_MOST_LABELS_PER_FRAME = 10  # Without a limit, a transducer that never says blank would never finish.
# A text is known by a 64-bit hash. These odd multipliers wrap around.
LABEL_FACTOR, _FRAME_FACTOR = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D


class FrameScorer(Protocol):
    """A head that reads the frames in order. It holds state for a beam of hypotheses per utterance."""

    # How many frames each duration moves on, without a label (0 if it cannot) and with one.
    blank_steps: tuple[int, ...]
    label_steps: tuple[int, ...]
    state: list[Tensor]  # All that it holds of the hypotheses; each (utterances, beam, ...).

    def listen(self, frames: Tensor) -> None:  # (utterances, frames, width)
        """Take the frames that `scores` will be asked about."""

    def scores(
        self, rows: Tensor, frame: Tensor
    ) -> Tensor:  # (utterances,) each -> (.., beam, durations, labels)
        """Log probabilities at one frame of each row. The blank's column keeps the text as it is."""

    def advance(
        self, parents: Tensor, labels: Tensor, gains: Tensor | None
    ) -> None:  # (utterances, new beam)
        """As for a Scorer, with blank for no label.

        `gains` is each one's score over its parent's, merges included, or None if no frame was read.
        """

    def keep(self, utterances: Tensor) -> None:
        """Forget the state of every utterance but these."""


class FrameSearch:
    """Each step expands the hypotheses that are furthest behind; any that a duration carried ahead wait.

    Paths that reach the same frame with the same text are summed before the beam is cut. An `aid`
    adds its score for each label. A `timed` search also keeps where the likelier of those paths put each.
    With a `margin`, a hypothesis is dropped when its log probability is that far below the best one's.
    """

    def __init__(
        self,
        scorer: FrameScorer,
        utterances: int,
        blank: int,
        width: int,
        device: torch.device,
        aid: Aid | None = None,
        timed: bool = False,
        margin: float | None = None,
    ) -> None:
        self.beam = Beam.start(utterances, blank, device, timed=timed)
        self._aid, self._timed, self._margin = aid, timed, margin
        self._frames_fed = torch.zeros(1, 1, dtype=torch.long, device=device)  # Or a row for each stream.
        self._scorer, self._blank, self._width = scorer, blank, width
        self._blank_steps = torch.tensor(scorer.blank_steps, device=device)
        self._label_steps = torch.tensor(scorer.label_steps, device=device)
        self._in_lockstep = scorer.blank_steps == scorer.label_steps == (1,)

        self._rows = torch.arange(utterances, device=device)  # Those still being searched.
        self._steps_on_frame = torch.zeros_like(self._rows)
        # Each is (utterances, beam). The stem is the text without its last label.
        self._frame = torch.zeros_like(self._rows)[:, None]
        self._text, self._stem, self._last = self._frame + 1, self._frame, self._frame + blank

    def finish(self, frames: Tensor, lengths: Tensor, nbest: int) -> list[list[Hypothesis]]:
        """Search whole utterances. Each leaves the batch when its frames run out."""
        self._scorer.listen(frames)
        results: list[list[Hypothesis]] = [[] for _ in lengths]
        while len(self._rows):
            is_done = self._earliest() >= lengths
            if is_done.any():
                found = self._ranked(is_done, nbest)[0].hypotheses()
                for row, hypotheses in zip(self._rows[is_done].tolist(), found, strict=True):
                    results[row] = hypotheses
                self._keep(kept := (~is_done).nonzero()[:, 0])
                lengths = lengths[kept]
            if len(self._rows):
                self._step_until_a_look(lengths)
        return results

    def _step_until_a_look(self, lengths: Tensor) -> None:
        """Every utterance has a frame left. One that runs out of them idles on its last."""
        self._step(self._earliest())
        for _ in range(steps_between_looks(lengths.device) - 1):
            now = self._earliest()
            self._step(now.minimum(lengths - 1), is_idle=now >= lengths)

    def _earliest(self) -> Tensor:  # (utterances,)
        if self._in_lockstep:
            return self._frame[:, 0]
        return self._frame.masked_fill(self.beam.scores.isneginf(), torch.iinfo(torch.long).max).amin(dim=1)

    def _step(self, now: Tensor, is_idle: Tensor | None = None) -> None:
        old = self.beam.scores
        heard = self._scorer.scores(self._rows, now)  # (utterances, beam, durations, labels)
        if is_idle is not None:
            heard = heard.masked_fill(is_idle[:, None, None, None], -torch.inf)
            heard[..., self._blank].masked_fill_(is_idle[:, None, None], 0)
        candidates = old[..., None, None] + heard
        arrivals = self._frame[..., None] + self._blank_steps  # (utterances, beam, durations), text unchanged
        if not self._in_lockstep:
            arrivals = self._apply_timing(candidates, arrivals, now)
        if self._aid is not None:
            self._aid.add_to(candidates, self._kinship())
        likelier = self._merge(candidates, arrivals) if old.size(1) > 1 else None

        _, _, durations, label_count = candidates.shape
        scores, places = best(candidates, self._width)
        if self._margin is not None:
            scores, places = self._within_margin(scores, places, self._margin)
        arcs, labels = places // label_count, places % label_count
        parents, is_blank = arcs // durations, labels == self._blank
        text = self._text.gather(1, parents)
        self._stem = torch.where(is_blank, self._stem.gather(1, parents), text)
        self._text = torch.where(is_blank, text, (text ^ (text >> 31)) * LABEL_FACTOR + labels)
        self._last = torch.where(is_blank, self._last.gather(1, parents), labels)
        self._frame = torch.where(
            is_blank, arrivals.flatten(1).gather(1, arcs), now[:, None] + self._label_steps[arcs % durations]
        )
        if self._timed:
            if likelier is not None:
                others = likelier.gather(1, arcs)
                places = torch.where(is_blank & (others >= 0), others, places)
            self.beam = self.beam.extended(scores, *self._history(places, heard, now))
        else:
            self.beam = self.beam.extended(scores, parents, labels)
        if self._aid is not None:
            self._aid.advance(parents, labels)
        self._scorer.advance(parents, labels, scores - old.gather(1, parents))
        if not self._in_lockstep:
            self._steps_on_frame = (self._steps_on_frame + 1) * (self._earliest() == now)

    def _within_margin(self, scores: Tensor, places: Tensor, margin: float) -> tuple[Tensor, Tensor]:
        is_kept = scores >= scores[:, :1] - margin
        if scores.is_cpu:  # Where asking is free, the beam narrows to what is left of it.
            width = int(is_kept.sum(dim=1).max())
            scores, places, is_kept = scores[:, :width], places[:, :width], is_kept[:, :width]
        # An empty place spells nothing, so that it costs the scorer nothing.
        return scores.where(is_kept, -torch.inf), places.where(is_kept, self._blank)

    def _kinship(self) -> Tensor:  # (utterances, beam, beam)
        texts = self._text[..., None]
        labels = torch.where(texts == self._stem[:, None], self._last[:, None], self._blank)
        return labels if self._in_lockstep else labels.masked_fill_(texts == self._text[:, None], TWIN)

    def _history(self, places: Tensor, heard: Tensor, now: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The parents, labels and marks of the candidates at these places."""
        _, _, durations, label_count = heard.shape
        arcs, labels = places // label_count, places % label_count
        parents, rows = arcs // durations, torch.arange(len(places), device=places.device)[:, None]
        start = (now[:, None] + self._frames_fed).expand_as(places)
        end = start + self._label_steps[arcs % durations].clamp(min=1)
        log_probs = heard[rows, parents, :, labels].logsumexp(dim=2)
        if durations == 1:
            # Such a head spreads a label over many frames, which says nothing against the label itself.
            log_probs -= (-heard[rows, parents, 0, self._blank].expm1()).clamp(min=1e-6).log()
        return parents, labels, torch.stack([start, end, log_probs], dim=2)

    def _apply_timing(self, candidates: Tensor, arrivals: Tensor, now: Tensor) -> Tensor:
        """Rule out the arcs that would stand still for ever, and let hypotheses that are ahead wait."""
        is_stuck = (self._steps_on_frame >= _MOST_LABELS_PER_FRAME)[:, None] & (self._label_steps == 0)
        is_ahead = self._frame > now[:, None]  # (utterances, beam)
        unchanged = candidates[..., self._blank].masked_fill(
            is_ahead[..., None] | (self._blank_steps == 0), -torch.inf
        )
        unchanged[..., 0] = torch.where(is_ahead, self.beam.scores, unchanged[..., 0])
        candidates.masked_fill_((is_ahead[..., None] | is_stuck[:, None])[..., None], -torch.inf)
        candidates[..., self._blank] = unchanged
        return torch.where(is_ahead[..., None], self._frame[..., None], arrivals)

    def _merge(self, candidates: Tensor, arrivals: Tensor) -> Tensor | None:
        """Add every candidate to the one that has its text and frame already, if there is one.

        A timed search is told the place of each added candidate that was the likelier of the two, else -1.
        """
        utterances, beam, durations, label_count = candidates.shape
        unchanged = candidates[..., self._blank].flatten(1)  # (utterances, beam · durations)
        if not self._in_lockstep:
            unchanged = _sum_equals(unchanged, _key(self._text, arrivals))

        # A hypothesis is also reached by adding its last label to the one that spells its stem.
        extensions = _key(self._text, self._frame[..., None] + self._label_steps)
        extensions.masked_fill_(self.beam.scores.isneginf().repeat_interleave(durations, dim=1), -1)
        is_found, sources = (_key(self._stem, arrivals)[..., None] == extensions[:, None]).max(dim=2)
        is_found &= unchanged > -torch.inf
        # Those with no source point at a blank, which is overwritten last.
        places = sources * label_count + torch.where(
            is_found, self._last.repeat_interleave(durations, dim=1), self._blank
        )
        flat = candidates.view(utterances, -1)
        added = flat.gather(1, places)
        merged = torch.where(is_found, torch.logaddexp(unchanged, added), unchanged)
        flat.scatter_(1, places, -torch.inf)
        candidates[..., self._blank] = merged.view(utterances, beam, durations)
        return torch.where(is_found & (added > unchanged), places, -1) if self._timed else None

    def _ranked(self, utterances: Tensor, count: int, ending: bool = True) -> tuple[Beam, Tensor]:
        """The best texts, summed over the frames at which their paths end."""
        beam = self.beam.only(utterances)
        scores = beam.scores if self._in_lockstep else _sum_equals(beam.scores, self._text[utterances])
        if self._aid is not None and ending:
            ended = scores + self._aid.endings(utterances)
            # If every text stops in the middle of a word, they are still better than none.
            scores = torch.where(ended.isneginf().all(dim=1, keepdim=True), scores, ended)
        scores, places = best(scores, count)
        return beam.reordered(scores, places), places

    def _keep(self, kept: Tensor) -> None:
        self._scorer.keep(kept)
        if self._aid is not None:
            self._aid.keep(kept)
        self.beam = self.beam.only(kept)
        self._rows, self._steps_on_frame = self._rows[kept], self._steps_on_frame[kept]
        self._frame, self._text, self._stem, self._last = (
            state[kept] for state in (self._frame, self._text, self._stem, self._last)
        )


def _key(
    texts: Tensor, frames: Tensor
) -> Tensor:  # (.., beam), (.., beam, durations) -> (.., beam · durations)
    return (texts[..., None] + frames * _FRAME_FACTOR).flatten(1)


def _sum_equals(scores: Tensor, keys: Tensor) -> Tensor:  # (utterances, candidates) each
    """Give the first candidate of each key the summed probability of them all, and the others none."""
    is_same = (keys[..., None] == keys[:, None]) & (scores > -torch.inf)[:, None]
    total = torch.where(is_same, scores[:, None], -torch.inf).logsumexp(dim=2)
    return total.masked_fill(is_same.tril(-1).any(dim=2) | scores.isneginf(), -torch.inf)
