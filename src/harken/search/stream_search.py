"""The frame clock for live audio: fed a chunk at a time, and many streams at once."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from harken.search.beam import Beam
from harken.search.frame_clock import FrameSearch
from harken.search.scorer import Hypothesis


class StreamSearch(FrameSearch):
    """For one utterance that has no known end."""

    def feed(self, frames: Tensor) -> None:  # (1, frames, width)
        """Search the next frames of a stream."""
        self._scorer.listen(frames)
        if self._in_lockstep:
            for _ in range(frames.size(1)):
                self._step(self._earliest())
        while not self._in_lockstep and self._earliest()[0] < frames.size(1):
            self._step_until_a_look(torch.full_like(self._rows, frames.size(1)))
        self._frame = self._frame - frames.size(1)
        self._frames_fed = self._frames_fed + frames.size(1)

    @staticmethod
    def feed_together(searches: Sequence[StreamSearch], frames: Tensor) -> None:  # (streams, frames, width)
        """As `feed` for each. Those alike that move frame by frame, unaided, share every step."""
        groups: dict[object, list[int]] = {}
        for row, each in enumerate(searches):
            can_share = each._in_lockstep and each._aid is None and each._timed
            groups.setdefault((type(each._scorer), each._width) if can_share else row, []).append(row)
        for rows in groups.values():
            if len(rows) == 1:
                searches[rows[0]].feed(frames[rows])
                continue
            joint = StreamSearch._joined([searches[row] for row in rows])
            joint.feed(frames[rows])
            for place, row in enumerate(rows):
                searches[row]._take(joint, slice(place, place + 1))

    @staticmethod
    def _joined(searches: Sequence[StreamSearch]) -> StreamSearch:
        """For a history, each hypothesis has one label: its place in the beam that it came from."""
        joint, width = copy.copy(searches[0]), max(each.beam.scores.size(1) for each in searches)
        joint._scorer = copy.copy(joint._scorer)

        def stacked(parts: Sequence[Tensor]) -> Tensor:
            """A narrow beam is filled up with copies, which get no score."""
            return torch.cat(
                [part if part.size(1) == width else part[:, fill % part.size(1)] for part in parts]
            )

        fill = torch.arange(width, device=joint._rows.device)
        joint._state = [*map(stacked, zip(*(each._state for each in searches), strict=True))]
        scores = torch.cat(
            [
                F.pad(each.beam.scores, (0, width - each.beam.scores.size(1)), value=-torch.inf)
                for each in searches
            ]
        )
        places = stacked([fill[None, : each.beam.scores.size(1)] for each in searches])
        joint.beam = Beam(scores, places[..., None], joint._blank, scores.new_zeros(*scores.shape, 1, 3))
        joint._rows = torch.arange(len(searches), device=fill.device)
        joint._frames_fed = torch.cat([each._frames_fed for each in searches])
        return joint

    def _take(self, joint: StreamSearch, row: slice) -> None:
        self._state, self._frames_fed = [part[row] for part in joint._state], joint._frames_fed[row]
        new = joint.beam
        old = self.beam.reordered(new.scores[row], new.labels[row, :, 0])
        assert old.marks is not None and new.marks is not None
        labels, marks = (
            torch.cat([earlier, later[row, :, 1:]], dim=2)
            for earlier, later in ((old.labels, new.labels), (old.marks, new.marks))
        )
        self.beam = Beam(old.scores, labels, self._blank, marks)

    @property
    def _state(self) -> list[Tensor]:
        return [self._frame, self._text, self._stem, self._last, *self._scorer.state]

    @_state.setter
    def _state(self, state: list[Tensor]) -> None:
        self._frame, self._text, self._stem, self._last, *self._scorer.state = state

    def leading_labels(self) -> tuple[int, ...]:
        """Of a stream's best text so far."""
        if not self._in_lockstep:
            return self.leaders(1)[0][0].labels
        return tuple(label for label in self.beam.labels[0, 0].tolist() if label != self._blank)

    def leaders(self, count: int, ending: bool = False) -> tuple[list[Hypothesis], list[int]]:
        """A stream's best texts so far, and their places in the beam."""
        beam, places = self._ranked(self._rows, count, ending)
        return beam.hypotheses()[0], places[0].tolist()

    def settle(self, place: int, ending: bool = False) -> None:
        """Go on from one hypothesis of a stream alone, and forget its labels."""
        parents = torch.full_like(self._rows, place)[:, None]
        self._frame, self._text, self._stem, self._last = (
            state.gather(1, parents) for state in (self._frame, self._text, self._stem, self._last)
        )
        self._scorer.advance(parents, torch.full_like(parents, self._blank), None)
        if self._aid is not None:
            self._aid.advance(parents, torch.full_like(parents, self._blank))
            if ending:
                self._aid.restart()
        self.beam = Beam.start(1, self._blank, parents.device, timed=self._timed)
