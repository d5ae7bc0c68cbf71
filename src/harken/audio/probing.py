"""A track's duration and clock from its packet timestamps, without decoding more than a few packets."""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

import av

from harken.audio.demuxing import TrackReader
from harken.audio.timeline import MAX_OVERLAP_SECONDS

PCM_FORMATS = ("wav", "w64", "aiff", "caf", "au")

_ESTIMATED_DURATION_FORMATS = ("mp3", "aac")  # From the bit rate, or from a Xing header that may be stale.
_TAIL_PACKET_COUNT = 4


class Clock(NamedTuple):
    """The mapping from timestamps to positions in a track without discontinuities. All are in samples."""

    origin: int  # The timestamp of position 0.
    frame_boundary: int  # The position of the second frame. Codec delay may shorten the first.
    end: int  # The position after the last sample.


def get_header_seconds(reader: TrackReader) -> float:
    """Return the duration in the header if it is known to be that of the time axis, and otherwise 0."""
    stream = reader.stream
    seconds = reader.to_seconds(stream.duration)
    if reader.section.patches or reader.section.missing_bytes or stream.start_time:
        return 0
    if reader.format_name in PCM_FORMATS or reader.section.is_duration_verified:
        return seconds
    is_simple = len(reader.container.streams) == 1 and 0 < seconds <= reader.max_gap_seconds
    if not is_simple or not reader.format_name.startswith(("ogg", "mov")):
        return 0
    if reader.format_name == "ogg" and stream.cctx.name == "opus":  # The duration includes the pre-skip.
        return seconds - int.from_bytes((stream.cctx.extradata or b"")[10:12], "little") / reader.sample_rate
    return seconds


def probe_clock(reader: TrackReader) -> Clock | None:
    """Return the clock of a newly opened track, or None if only decoding it can determine positions."""
    rate = reader.sample_rate
    first_frame = next(reader.decode_frames(), None)
    if first_frame is None or first_frame.timestamp is None:
        return None
    origin = reader.get_origin(first_frame)
    start = first_frame.timestamp - origin
    if start and not reader.is_gap(origin, first_frame.timestamp, start):
        return None
    frame_boundary = start + len(first_frame.channels)
    try:
        end_timestamp = _find_end_timestamp(reader, (origin + frame_boundary) / rate)
    except av.FFmpegError:
        return None
    if end_timestamp is None or not start < end_timestamp - origin <= reader.max_seconds * rate:
        return None
    return Clock(origin, frame_boundary, end_timestamp - origin)


def _find_end_timestamp(reader: TrackReader, start_seconds: float) -> int | None:
    """Return the timestamp after the last sample, or None if there may be a discontinuity before it."""
    duration = reader.to_seconds(reader.stream.duration) or (reader.container.duration or 0) / av.time_base
    must_scan = reader.allows_discontinuities or reader.format_name in _ESTIMATED_DURATION_FORMATS
    if duration and not must_scan and reader.stream.cctx.name != "shorten":
        # Depending on the format, `duration` counts from the first timestamp or from 0.
        with suppress(av.FFmpegError):
            if _is_populated(reader, start_seconds, start_seconds + duration):
                reader.seek(max(start_seconds, duration - 1))
                if end_timestamp := _scan_packets(reader, None):
                    return end_timestamp
        reader.seek(start_seconds)
    return _scan_packets(reader, start_seconds)


def _is_populated(reader: TrackReader, start_seconds: float, end_seconds: float) -> bool:
    """Return whether seeks across the range all land near their targets, which rules out long jumps."""
    interval = reader.max_gap_seconds / 2
    for index in range(1, int((end_seconds - start_seconds) / interval) + 1):
        target = start_seconds + index * interval
        reader.seek(target)
        packet = next(reader.iterate_packets(), None)
        if packet is None or abs(reader.to_seconds(packet.pts) - target) > interval / 4:
            return False
    return True


def _scan_packets(reader: TrackReader, previous_seconds: float | None) -> int | None:
    """Demux the remaining packets and return their end timestamp, or None after a timestamp jump."""
    tail: deque[av.Packet[av.AudioStream]] = deque(maxlen=_TAIL_PACKET_COUNT)
    for packet in reader.iterate_packets():
        if packet.pts is not None:
            seconds = reader.to_seconds(packet.pts)
            step = 0 if previous_seconds is None else seconds - previous_seconds
            if not -MAX_OVERLAP_SECONDS <= step <= reader.max_gap_seconds:
                return None
            previous_seconds = seconds
        tail.append(packet)
    # Only decoding applies the end padding that the container asks to discard.
    end_timestamp = None
    for frame in reader.decode_frames(tail):
        # The samples that a decoder flushes at the end repeat the last packet's timestamp.
        if timestamps := [
            timestamp for timestamp in (frame.timestamp, end_timestamp) if timestamp is not None
        ]:
            end_timestamp = max(timestamps) + len(frame.channels)
    return end_timestamp
