"""The frames of a track from any position, at the positions that decoding from the start gives them.

Most files are sought by timestamp. Those whose timestamps do not determine positions (concatenated files,
discontinuities, jitter) are decoded once to build an index of seek points.
"""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av

from harken.audio.demuxing import TrackReader, open_track
from harken.audio.probing import PCM_FORMATS, Clock, get_header_seconds, probe_clock
from harken.audio.sections import find_sections
from harken.audio.timeline import MAX_ROUNDING_SECONDS, Frame, Timeline, round_to_frames
from harken.errors import HarkenError
from harken.files import file_version

_PRE_ROLL_SECONDS = 1  # A lossy decoder needs this much input after a seek before its output is right.
_SEEK_POINT_INTERVAL_SECONDS = 2
# The timestamps of these formats are sample counts, so a gap means that frames are corrupt.
_COUNTED_FORMATS = (*PCM_FORMATS, "mp3", "aac", "flac", "nistsphere")


class TrackInfo(NamedTuple):
    seconds: float  # Up to the last sample, on the player's time axis.
    channels: int
    track: int  # Counted from 1.
    track_count: int


class _SeekPoint(NamedTuple):
    position: int
    section_index: int
    byte_offset: int | None = None  # None for the start of a section.
    timestamp: int = 0
    origin: int = 0  # The timeline's.


class _Cursor(NamedTuple):
    """The state from which decoding continues after a seek."""

    frames: Iterator[Frame]
    position: int
    origin: int


class TrackDecoder:
    """Decodes a track through all sections of its file, to the rate and layout of `reader`, the first."""

    def __init__(self, reader: TrackReader, track: int | None) -> None:
        self.corrupt_seconds = 0.0  # Replaced by silence, after the position that decoding was asked for.
        self.truncated_seconds = 0.0  # Declared by a header, but absent.
        self.has_partial_page = False  # Decoding has reached an incomplete Ogg page.
        self._reader = reader
        self._is_reader_unused = True
        self._track = track
        self._sections = find_sections(reader.path)
        self._start = 0
        self._section_index = 0
        self._timeline = Timeline(reader.sample_rate, 0, 0, reader.is_gap)

    def decode_from(self, start: int) -> Iterator[tuple[int, Frame]]:
        """Yield frames with their positions. The first may precede position `start`, or follow a gap."""
        self._start = start
        path = self._reader.path
        pre_roll = _PRE_ROLL_SECONDS * self._reader.sample_rate
        if start <= 2 * pre_roll or self._reader.stream.cctx.name == "shorten":  # Shorten cannot seek.
            yield from self._decode_sections(0, 0)
            return
        if len(self._sections) == 1 and (cursor := self._seek_by_timestamp(start - pre_roll, start)):
            yield from self._decode_section(self._reader, cursor)
            return

        points, _ = _build_index(path, self._track, *file_version(path))
        index = bisect_right(points, start, key=lambda point: point.position) - 1
        section_index = points[index].section_index
        # The previous point is the pre-roll. The first of a section may lie within the codec delay.
        if index >= 3 and points[index - 3].section_index == section_index:
            with self._open_section(section_index) as reader:
                if cursor := _seek_to_point(reader, points[index - 1], points[index]):
                    yield from self._decode_section(reader, cursor)
                    yield from self._decode_sections(section_index + 1, self._timeline.position)
                    return
        section_start = next(point for point in points if point.section_index == section_index)
        yield from self._decode_sections(section_index, section_start.position)

    def build_index(self) -> tuple[list[_SeekPoint], int]:
        """Decode the whole track. Return its seek points and the position after its last sample."""
        points = [_SeekPoint(0, 0)]
        interval = _SEEK_POINT_INTERVAL_SECONDS * self._reader.sample_rate
        end = 0
        for position, frame in self._decode_sections(0, 0):
            if self._section_index != points[-1].section_index:
                points.append(_SeekPoint(end, self._section_index))
            is_due = position - points[-1].position >= interval or points[-1].byte_offset is None
            if is_due and frame.byte_offset is not None and frame.timestamp is not None:
                origin = self._timeline.origin
                points.append(
                    _SeekPoint(position, self._section_index, frame.byte_offset, frame.timestamp, origin)
                )
            end = position + len(frame.channels)
        return points, end

    def _decode_sections(self, first_index: int, position: int) -> Iterator[tuple[int, Frame]]:
        for index in range(first_index, len(self._sections)):
            self._section_index = index
            try:
                with self._open_section(index) as reader:
                    frames = reader.decode_frames()
                    if (first_frame := next(frames, None)) is None:
                        self.truncated_seconds += reader.get_declared_seconds()
                        self.has_partial_page |= reader.section.has_partial_page
                        continue
                    origin = reader.get_origin(first_frame)
                    timestamp = first_frame.timestamp or 0
                    delay = timestamp - origin
                    if reader.is_gap(origin, timestamp, position + delay):
                        position += delay
                    cursor = _Cursor(chain([first_frame], frames), position, timestamp - position)
                    yield from self._decode_section(reader, cursor)
                    position = self._timeline.position
            except av.FFmpegError, HarkenError:
                if index == 0:
                    raise
                self.corrupt_seconds += self._estimate_section_seconds(index, position)

    def _decode_section(self, reader: TrackReader, cursor: _Cursor) -> Iterator[tuple[int, Frame]]:
        rate = reader.sample_rate
        timeline = Timeline(rate, cursor.position, cursor.origin, reader.is_gap)
        self._timeline = timeline
        is_counted = reader.format_name in _COUNTED_FORMATS
        previous_end = cursor.position
        for position, frame in timeline.assign_positions(cursor.frames):
            end = position + len(frame.channels)
            if is_counted and position > previous_end and position > self._start:
                self.corrupt_seconds += (position - previous_end) / rate
            if frame.is_corrupt and end > self._start:
                self.corrupt_seconds += len(frame.channels) / rate
            previous_end = end
            yield position, frame
        self.has_partial_page |= reader.section.has_partial_page
        if declared_seconds := reader.get_declared_seconds():
            declared_end = reader.to_seconds(reader.stream.start_time) + declared_seconds
            self.truncated_seconds += max(0, declared_end - (timeline.origin + timeline.position) / rate)

    def _estimate_section_seconds(self, index: int, position: int) -> float:
        """Estimate a section's duration from its size and the bit rate up to its start, `position`."""
        section = self._sections[index]
        return position / self._reader.sample_rate * (section.end - section.start) / section.start

    @contextmanager
    def _open_section(self, index: int) -> Iterator[TrackReader]:
        if index == 0 and self._is_reader_unused:
            self._is_reader_unused = False
            yield self._reader
            return
        with open_track(self._reader.path, self._sections[index], self._track) as reader:
            reader.convert_to(self._reader.sample_rate, self._reader.layout)
            yield reader

    def _seek_by_timestamp(self, target: int, start: int) -> _Cursor | None:
        """Seek to position `target`. Return None unless the timestamps up to `start` match the samples."""
        reader = self._reader
        rate = reader.sample_rate
        clock = None
        if reader.format_name == "ogg" and reader.stream.cctx.name not in ("opus", "vorbis"):
            return None  # FFmpeg can misdate the first page after a seek.
        if reader.format_name in _COUNTED_FORMATS:
            origin = round(reader.to_seconds(reader.stream.start_time) * rate)
        elif clock := _read_clock(reader.path, self._track, *file_version(reader.path)):
            origin = clock.origin
        else:
            return None
        self._is_reader_unused = False
        try:
            reader.seek((origin + target) / rate)
        except av.FFmpegError:
            return None
        frames = reader.decode_frames()
        pre_roll = _read_contiguous_frames(frames, origin + start, rate)
        if not pre_roll or pre_roll[0].timestamp is None:
            return None
        position = pre_roll[0].timestamp - origin
        if position > (target + start) / 2:
            return None
        if clock and reader.to_seconds(1) * rate > 1:  # The timestamps are coarser than the samples.
            distance = position + len(pre_roll[0].channels) - clock.frame_boundary
            frame_size = max(len(frame.channels) for frame in pre_roll)
            if (exact_distance := round_to_frames(distance, frame_size, rate)) is not None:
                position += exact_distance - distance
        return _Cursor(chain(pre_roll, frames), position, origin)


def _read_contiguous_frames(frames: Iterator[Frame], end_timestamp: int, rate: int) -> list[Frame]:
    """Return the frames of the pre-roll before `end_timestamp`, or none if their timestamps jump."""
    pre_roll: list[Frame] = []
    timestamp = None
    for frame in frames:
        if timestamp is None:
            timestamp = frame.timestamp
        if timestamp is None:
            return []
        if frame.timestamp is not None and abs(frame.timestamp - timestamp) > MAX_ROUNDING_SECONDS * rate:
            return []
        if timestamp < end_timestamp - _PRE_ROLL_SECONDS * rate:
            pre_roll.clear()  # A video's keyframes can be far apart.
        pre_roll.append(frame if pre_roll else frame._replace(timestamp=timestamp))
        timestamp += len(frame.channels)
        if timestamp > end_timestamp:
            break
    return pre_roll


def _seek_to_point(reader: TrackReader, previous: _SeekPoint, point: _SeekPoint) -> _Cursor | None:
    """Decode from `previous` up to `point`. Return None if the demuxer cannot seek there."""
    assert previous.byte_offset is not None and point.byte_offset is not None
    with suppress(av.FFmpegError):
        if reader.allows_discontinuities:
            reader.seek_to_byte(previous.byte_offset)
        else:
            reader.seek(previous.timestamp / reader.sample_rate)
        frames = reader.decode_frames()
        for count, frame in enumerate(frames):
            if frame.byte_offset is None or frame.byte_offset < point.byte_offset:
                continue
            if frame.byte_offset > point.byte_offset or frame.timestamp is None or count == 0:
                break
            # After a seek, MPEG-TS timestamps may be unwrapped differently.
            origin = point.origin + (
                frame.timestamp - point.timestamp if reader.allows_discontinuities else 0
            )
            return _Cursor(chain([frame], frames), point.position, origin)
    return None


def read_track_info(path: Path, track: int | None) -> TrackInfo:
    return _read_track_info(path, track, *file_version(path))


@lru_cache(maxsize=4096)
def _read_track_info(path: Path, track: int | None, *version: int) -> TrackInfo:
    section, *later_sections = find_sections(path)
    with open_track(path, section, track) as reader:
        seconds = 0.0
        if not later_sections:
            seconds = get_header_seconds(reader)
            if not seconds and (clock := probe_clock(reader)):
                seconds = clock.end / reader.sample_rate
        if not seconds:
            seconds = _build_index(path, track, *version)[1] / reader.sample_rate
        return TrackInfo(
            seconds, reader.layout.nb_channels, reader.track, len(reader.container.streams.audio)
        )


@lru_cache(maxsize=2**16)
def _read_clock(path: Path, track: int | None, *_version: int) -> Clock | None:
    with open_track(path, find_sections(path)[0], track) as reader:
        return probe_clock(reader)


@lru_cache(maxsize=1024)
def _build_index(path: Path, track: int | None, *_version: int) -> tuple[list[_SeekPoint], int]:
    with open_track(path, find_sections(path)[0], track) as reader:
        return TrackDecoder(reader, track).build_index()
