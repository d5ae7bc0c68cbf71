"""One audio track of one section of a file, demuxed and decoded by PyAV."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from harken.audio.samples import Channels, check_rate
from harken.audio.sections import Section, SectionReader
from harken.audio.timeline import Frame
from harken.errors import HarkenError

# A longer timestamp jump is a discontinuity, unless another stream plays through it.
_MAX_GAP_SECONDS = 1800
_MAX_BROADCAST_GAP_SECONDS = 60  # In formats such as MPEG-TS, whose clock may restart at any value.
_MIN_BYTES_PER_SECOND = 100  # Limits the sum of all gaps by the file size.
_MAX_PACKET_INTERVAL_SECONDS = 10  # Of a stream that is playing.
_MAX_CODEC_DELAY_SECONDS = 0.05  # A track that starts this soon after the others starts with them.
_BROADCAST_FORMATS = ("mpegts", "mpeg")
_EXACT_HEADER_FORMATS = ("flac", "mov", "aiff", "nistsphere")
# FFmpeg gets an open file and no protocols, so neither a name nor a playlist can send it elsewhere.
_OPTIONS = {"protocol_whitelist": "none"}
# MPEG-TS gives a track's parameters only in its packets, which may start after FFmpeg's default probe.
_LONG_PROBE_OPTIONS = _OPTIONS | {"analyzeduration": str(3600 * av.time_base), "probesize": str(2**28)}


class TrackReader:
    """Decodes a track to `sample_rate` and `layout`, which start as its own. `track` counts from 1."""

    def __init__(self, path: Path, section: Section, container: InputContainer, track: int | None) -> None:
        streams = container.streams.audio
        if not streams:
            raise HarkenError("it has no sound track.")
        if track is not None and track > len(streams):
            raise HarkenError(f"it has no audio track {track}, only {len(streams)}.")
        self.path = path
        self.section = section
        self.container = container
        self.stream = max(streams, key=_rank_stream) if track is None else streams[track - 1]
        self.track = streams.index(self.stream) + 1
        if not _is_decodable(self.stream):
            raise HarkenError("it is damaged, or in a codec that FFmpeg does not decode.")
        self.sample_rate = self.stream.cctx.rate
        check_rate(self.sample_rate)
        self.layout = self.stream.cctx.layout
        self.format_name = container.format.name
        self.allows_discontinuities = self.format_name in _BROADCAST_FORMATS
        self.max_gap_seconds = _MAX_BROADCAST_GAP_SECONDS if self.allows_discontinuities else _MAX_GAP_SECONDS
        self.max_seconds = _MAX_GAP_SECONDS + section.end / _MIN_BYTES_PER_SECOND
        self._time_base = float(self.stream.time_base or 0)

    def convert_to(self, sample_rate: int, layout: av.AudioLayout) -> None:
        self.sample_rate = sample_rate
        self.layout = layout

    def to_seconds(self, ticks: int | None) -> float:
        return (ticks or 0) * self._time_base

    def iterate_packets(self) -> Iterator[av.Packet[av.AudioStream]]:
        return self.container.demux(self.stream)

    def seek(self, seconds: float) -> None:
        """Move to a packet at or before `seconds` on the container's clock."""
        # Matroska indexes only the video's keyframes, so the stream to seek by is left to FFmpeg.
        self.container.seek(round(seconds * av.time_base))

    def seek_to_byte(self, byte_offset: int) -> None:
        self.container.seek(byte_offset, unsupported_byte_offset=True)

    def decode_frames(self, packets: Iterable[av.Packet[av.AudioStream]] | None = None) -> Iterator[Frame]:
        """Decode `packets`, by default all the remaining ones. A corrupt packet becomes silence."""
        rate = self.sample_rate
        samples_per_tick = self._time_base * rate
        channel_count = self.layout.nb_channels
        converter = av.AudioResampler("flt", threads=1)
        input_format = None
        is_direct = False
        decode_error = None
        last_byte_offset = None
        for packet in self.iterate_packets() if packets is None else packets:
            try:
                frames = packet.decode()
            except av.FFmpegError as error:
                decode_error = error
                sample_count = round(min(max(self.to_seconds(packet.duration), 0), 1) * rate)
                timestamp = None if packet.pts is None else round(packet.pts * samples_per_tick)
                yield Frame(timestamp, np.zeros((sample_count, channel_count), np.float32), is_corrupt=True)
                continue
            byte_offset = None
            if packet.pos is not None and packet.pos != last_byte_offset:
                byte_offset = packet.pos
                last_byte_offset = byte_offset
            for frame in frames:
                assert isinstance(frame, av.AudioFrame)
                # Concatenated recordings can change their rate and channel count.
                frame_format = (frame.format.name, frame.layout.nb_channels, frame.rate)
                if frame_format != input_format:
                    input_format = frame_format
                    is_direct = _can_convert_directly(frame, rate, channel_count)
                    layout = None if frame.layout.nb_channels == channel_count else self.layout
                    converter = av.AudioResampler("flt", layout, rate, threads=1)
                timestamp = None if frame.pts is None else round(frame.pts * samples_per_tick)
                for converted in [frame] if is_direct else converter.resample(frame):
                    yield Frame(timestamp, _get_float_samples(converted, channel_count), byte_offset)
                    timestamp = None
                    byte_offset = None
        if decode_error and input_format is None:
            raise decode_error

    def get_origin(self, first_frame: Frame) -> int:
        """Return the timestamp, in samples, at which playback starts: that of the earliest stream."""
        timestamp = first_frame.timestamp or 0
        start_times = [
            round(stream.start_time * float(stream.time_base) * self.sample_rate)
            for stream in _get_other_streams(self.container, self.stream.index)
            if stream.start_time is not None and stream.time_base
        ]
        origin = min(start_times, default=timestamp)
        return origin if timestamp - origin > _MAX_CODEC_DELAY_SECONDS * self.sample_rate else timestamp

    def is_gap(self, start_timestamp: int, end_timestamp: int, end_position: int) -> bool:
        """Return whether a player spends the time between two timestamps, which are in samples."""
        start = start_timestamp / self.sample_rate
        end = end_timestamp / self.sample_rate
        if end_position > self.max_seconds * self.sample_rate:
            return False
        if end - start <= self.max_gap_seconds:
            return True
        return any(first <= (start + end) / 2 <= last for first, last in self._other_stream_spans)

    @cached_property
    def _other_stream_spans(self) -> list[list[float]]:
        """The [start, end] seconds over which each other audio or video stream plays continuously."""
        spans: list[list[float]] = []
        open_spans: dict[int, list[float]] = {}
        with _open_container(self.path, self.section) as container:
            streams = _get_other_streams(container, self.stream.index)
            for packet in container.demux(tuple(streams)) if streams else ():
                if packet.pts is None or not packet.time_base:
                    continue
                seconds = packet.pts * float(packet.time_base)
                span = open_spans.get(packet.stream_index)
                if span is None or abs(seconds - span[1]) > _MAX_PACKET_INTERVAL_SECONDS:
                    span = [seconds, seconds]
                    open_spans[packet.stream_index] = span
                    spans.append(span)
                span[1] = seconds
        return spans

    def get_declared_seconds(self) -> float:
        """Return the track's duration according to its header, or 0 if the header is not reliable."""
        seconds = self.to_seconds(self.stream.duration)
        size = self.section.end - self.section.start
        if self.section.patches:
            return 0
        if self.format_name.startswith("matroska"):
            if len(self.container.streams) > 1 and not self.section.missing_bytes:
                return 0  # The duration is that of the longest stream.
            return (self.container.duration or 0) / av.time_base - self.to_seconds(self.stream.start_time)
        if self.format_name == "wav":  # FFmpeg reports the duration of the bytes that are present.
            return seconds * (1 + self.section.missing_bytes / size) if self.section.missing_bytes else 0
        if self.format_name == "mp3":  # An estimate from the bit rate never needs more bytes than `size`.
            return seconds if seconds * (self.stream.cctx.bit_rate or 0) / 8 > 1.02 * size else 0
        if self.format_name.startswith(_EXACT_HEADER_FORMATS):
            return seconds
        return 0


@contextmanager
def open_track(path: Path, section: Section, track: int | None) -> Iterator[TrackReader]:
    """Open audio track number `track`, or the default track if it is None."""
    with _open_container(path, section) as container:
        yield TrackReader(path, section, container, track)


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Raise any failure to read `path` as a HarkenError that names it."""
    try:
        yield
    except av.FFmpegError as error:
        raise HarkenError(f"Cannot read {path}: it is damaged or is not audio ({error.strerror}).") from None
    except OSError as error:
        raise HarkenError(f"Cannot read {path}: {error.strerror}.") from None
    except (HarkenError, ValueError) as error:
        raise HarkenError(f"Cannot read {path}: {error}") from None


@contextmanager
def _open_container(path: Path, section: Section) -> Iterator[InputContainer]:
    if section.end == 0:
        raise HarkenError("the file is empty.")
    with path.open("rb") as file:
        if (head := file.peek(1024)).startswith(b"NIST_1A") and b"law,embedded-shorten" in head:
            raise HarkenError(
                "FFmpeg cannot decode SPHERE's shorten-compressed μ-law. Convert it with sph2pipe -p -f wav."
            )
        is_whole_file = section.end - section.start == path.stat().st_size and not section.patches
        source = file if is_whole_file else SectionReader(file, section)
        with av.open(source, "r", container_options=_OPTIONS) as container:
            streams = container.streams.audio
            is_probed = bool(streams) and all(map(_is_decodable, streams))
            if is_probed or container.format.name not in (*_BROADCAST_FORMATS, "flv"):
                yield container
                return
        source.seek(0)
        with av.open(source, "r", container_options=_LONG_PROBE_OPTIONS) as container:
            yield container


def _can_convert_directly(frame: av.AudioFrame, sample_rate: int, channel_count: int) -> bool:
    """Return whether `frame` can bypass FFmpeg's resampler, which takes a third of a short file's time."""
    is_interleaved = channel_count == 1 or frame.format.is_packed
    has_same_shape = frame.rate == sample_rate and frame.layout.nb_channels == channel_count
    return is_interleaved and has_same_shape and frame.format.packed.name in ("flt", "s16", "s32")


def _get_float_samples(frame: av.AudioFrame, channel_count: int) -> Channels:
    """Return the samples of an interleaved float or signed integer `frame`, in ±1."""
    samples = frame.to_ndarray().reshape(-1, channel_count)
    if samples.dtype.kind == "f":
        return np.asarray(samples, np.float32)
    return np.multiply(samples, 2.0 ** (1 - 8 * samples.itemsize), dtype=np.float32)


def _is_decodable(stream: av.AudioStream) -> bool:
    return stream.cctx is not None and stream.cctx.layout.nb_channels > 0


def _rank_stream(stream: av.AudioStream) -> tuple[bool, bool, bool]:
    """Order tracks as a player does: the default first, and commentary or audio description last."""
    is_secondary = stream.disposition & (Disposition.comment | Disposition.visual_impaired)
    return bool(stream.disposition & Disposition.default), _is_decodable(stream), not is_secondary


def _get_other_streams(container: InputContainer, index: int) -> list[av.stream.Stream]:
    return [
        stream
        for stream in (*container.streams.audio, *container.streams.video)
        if stream.index != index and not stream.disposition & Disposition.attached_pic
    ]
