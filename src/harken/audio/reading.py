"""Audio files, decoded a little at a time, on the time axis of a player. PyAV is the only reader."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.audio.demuxing import open_track, translate_errors
from harken.audio.samples import MIX, NO_SAMPLES, Channels, Resampler, Samples, pick_channel
from harken.audio.sections import find_sections
from harken.audio.seeking import TrackDecoder, TrackInfo, read_track_info
from harken.audio.timeline import Frame
from harken.errors import HarkenError
from harken.files import file_version

_PART_SECONDS = 10
_TOLERANCE_SECONDS = 0.25  # Codecs pad and trim, and a stray tag at the end may pass for a damaged frame.


class Flawed(HarkenError):
    """Part of a file is missing or damaged. It is raised after all that could be decoded has been given."""


class Block(NamedTuple):
    channels: Channels
    rate: int


def read_header(path: Path, track: int | None = None) -> TrackInfo:
    """Describe audio track number `track`, or the default track. The duration is that of `decode`."""
    file_version(path)  # Its error for a missing file already names `path`.
    with translate_errors(path):
        return read_track_info(path, track)


def read_audio(
    path: Path, offset: float = 0.0, duration: float | None = None, track: int | None = None
) -> Samples:
    return np.concatenate([NO_SAMPLES, *read_in_parts(path, offset, duration, track=track)])


def read_in_parts(
    path: Path,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int = MIX,
    track: int | None = None,
) -> Iterator[Samples]:
    if channel > 1 and channel > (count := read_header(path, track).channels):
        raise HarkenError(f"{path} has no channel {channel}, only {count}.")
    return one_channel(decode(path, offset, duration, track), channel)


def one_channel(blocks: Iterable[Block], channel: int) -> Iterator[Samples]:
    resampler = None
    for channels, rate in blocks:
        resampler = resampler or Resampler(rate)
        yield resampler.feed(pick_channel(channels, channel))
    if resampler:
        yield resampler.finish()


def decode(
    path: Path, offset: float = 0.0, duration: float | None = None, track: int | None = None
) -> Iterator[Block]:
    """Decode a track at its own rate, for up to `duration` seconds from `offset`.

    The time before a late track starts, timestamp gaps and corrupt packets become silence.
    """
    file_version(path)  # Its error for a missing file already names `path`.
    with translate_errors(path), open_track(path, find_sections(path)[0], track) as reader:
        rate = reader.sample_rate
        start = round(offset * rate)
        max_count = sys.maxsize if duration is None else round(duration * rate)
        decoder = TrackDecoder(reader, track)
        sample_count = 0
        for channels in _join_frames(decoder.decode_from(start), start, max_count, _PART_SECONDS * rate):
            if not np.isfinite(channels).all():
                raise HarkenError("it holds NaN or infinite samples.")
            sample_count += len(channels)
            yield Block(channels, rate)
        if offset and max_count and not sample_count:
            raise HarkenError(f"the offset, {offset:g} s, is past its end.")
    if decoder.corrupt_seconds > _TOLERANCE_SECONDS:
        raise Flawed(f"{path} is damaged: {decoder.corrupt_seconds:.1f} s of it cannot be decoded.")
    if decoder.has_partial_page:
        raise Flawed(f"{path} is truncated: it ends inside an Ogg page.")
    if decoder.truncated_seconds > _TOLERANCE_SECONDS:
        end = offset + sample_count / rate
        declared_end = end + decoder.truncated_seconds
        raise Flawed(
            f"{path} is truncated: it ends after {end:.1f} s, and its header says {declared_end:.1f} s."
        )


def _join_frames(
    frames: Iterable[tuple[int, Frame]], start: int, max_count: int, block_size: int
) -> Iterator[Channels]:
    """Yield up to `max_count` samples from position `start`, in blocks of about `block_size`."""
    end = start + max_count
    buffer: list[Channels] = []
    buffer_start = start
    buffer_end = start
    for position, frame in frames:
        channels = frame.channels
        while buffer_end < min(position + len(channels), end):
            if buffer_end < position:
                gap_size = min(position, end, buffer_start + block_size) - buffer_end
                buffer.append(np.zeros((gap_size, channels.shape[1]), np.float32))
            else:
                buffer.append(channels[buffer_end - position : end - position])
            buffer_end += len(buffer[-1])
            if buffer_end - buffer_start >= block_size:
                yield np.concatenate(buffer)
                buffer = []
                buffer_start = buffer_end
        if buffer_end >= end:
            break
    if buffer:
        yield np.concatenate(buffer)
