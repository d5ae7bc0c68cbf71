"""Assigning decoded frames their sample positions on a player's time axis."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from harken.audio.samples import Channels

MAX_JITTER_SECONDS = 0.1  # A timestamp this close to the sample count is not acted on.
MAX_OVERLAP_SECONDS = 1.0  # A timestamp that goes back further starts a new clock.
MAX_ROUNDING_SECONDS = 0.0015  # Matroska and FLV round each timestamp to a millisecond.

_LOOKAHEAD_SECONDS = 1.0  # For which a timestamp offset must persist.
_CATCH_UP_INTERVAL = 100  # While samples run ahead of their timestamps, one in this many is dropped.


class Frame(NamedTuple):
    timestamp: int | None  # In samples, on the container's clock.
    channels: Channels
    byte_offset: int | None = None  # Only for the first frame at each offset in the container.
    is_corrupt: bool = False  # `channels` is silence in place of a packet that failed to decode.


def round_to_frames(sample_count: int, frame_size: int, sample_rate: int) -> int | None:
    """Return the multiple of `frame_size` within timestamp rounding of `sample_count`, if there is one."""
    multiple = round(sample_count / max(frame_size, 1)) * frame_size
    return multiple if abs(multiple - sample_count) <= MAX_ROUNDING_SECONDS * sample_rate else None


class Timeline:
    """Follows timestamps across gaps and clock resets, and sample counts across jitter.

    `position` is that of the next frame, and `origin` is the timestamp of position 0. `is_gap` takes the
    timestamps before and after a forward jump and the position after it. It returns False for a
    discontinuity, which takes no time.
    """

    def __init__(
        self, sample_rate: int, position: int, origin: int, is_gap: Callable[[int, int, int], bool]
    ) -> None:
        self.position = position
        self.origin = origin
        self._sample_rate = sample_rate
        self._is_gap = is_gap
        self._lookahead: deque[Frame] = deque()

    def assign_positions(self, frames: Iterable[Frame]) -> Iterator[tuple[int, Frame]]:
        """Yield each frame with the position of its first sample. Frames never overlap."""
        frames = iter(frames)
        rounding = MAX_ROUNDING_SECONDS * self._sample_rate
        is_synchronized = False
        while frame := (self._lookahead.popleft() if self._lookahead else next(frames, None)):
            if (timestamp := frame.timestamp) is not None:
                lag = timestamp - self.origin - self.position
                if abs(lag) > rounding:
                    frame = self._synchronize(frame, lag, is_synchronized, frames)
                is_synchronized = abs(timestamp - self.origin - self.position) <= rounding
            yield self.position, frame
            self.position += len(frame.channels)

    def _synchronize(self, frame: Frame, lag: int, was_synchronized: bool, frames: Iterator[Frame]) -> Frame:
        """Update `position` or `origin` for a frame whose timestamp is `lag` samples after `position`."""
        rate = self._sample_rate
        max_jitter = MAX_JITTER_SECONDS * rate
        frame_size = len(frame.channels)
        may_be_packet_loss = was_synchronized and lag > 0 and round_to_frames(lag, frame_size, rate)
        if abs(lag) <= max_jitter and not may_be_packet_loss:
            return frame
        lags = [lag, *self._get_lookahead_lags(frame_size, frames)]
        min_lag = min(lags)
        max_lag = max(lags)
        if min_lag > max_jitter or (may_be_packet_loss and lag - min_lag <= MAX_ROUNDING_SECONDS * rate):
            jump = round_to_frames(min_lag, frame_size, rate) or min_lag
            timestamp = self.origin + self.position
            if self._is_gap(timestamp, timestamp + jump, self.position + jump):
                self.position += jump
            else:
                self.origin += jump
        elif max_lag < -MAX_OVERLAP_SECONDS * rate:
            self.origin += lag
        elif max_lag < -max_jitter and max_lag - min_lag < max_jitter:
            # Dropping the overlap at once could remove a syllable.
            dropped = slice(_CATCH_UP_INTERVAL // 2, None, _CATCH_UP_INTERVAL)
            return frame._replace(channels=np.delete(frame.channels, dropped, axis=0))
        return frame

    def _get_lookahead_lags(self, frame_size: int, frames: Iterator[Frame]) -> Iterator[int]:
        """Yield the lags of the frames that follow the current one, which has `frame_size` samples."""
        sample_count = sum(len(frame.channels) for frame in self._lookahead)
        while sample_count < _LOOKAHEAD_SECONDS * self._sample_rate and (frame := next(frames, None)):
            self._lookahead.append(frame)
            sample_count += max(len(frame.channels), 1)
        timestamp = self.origin + self.position + frame_size
        for frame in self._lookahead:
            if frame.timestamp is not None:
                yield frame.timestamp - timestamp
            timestamp += len(frame.channels)
