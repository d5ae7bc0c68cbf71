"""Byte ranges of an audio file that FFmpeg can demux, for files that are concatenated or have stale sizes.

FFmpeg stops at the size in the first header, although a recorder that is killed never updates that size,
and `cat` puts further files after it.
"""

import io
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from harken.files import file_version

_SEARCH_BLOCK_BYTES = 2**20
_MAX_METADATA_BYTES = 2**24  # Of the tags after the samples, which may include cover art.
_MAX_PADDING_BYTES = 4096
_MAX_CHUNK_COUNT = 1000
_ID3V1_BYTES = 128
_MIN_MP3_FRAME_BYTES = 24
# A program that writes to a pipe puts a placeholder of about 2**31 or 2**32 in a size field.
_MIN_PLACEHOLDER_SIZE = 0x7F000000
_APPENDED_TAGS = (b"ID3\x02\x00", b"ID3\x03\x00", b"ID3\x04\x00", b"APETAGEX")
_EBML_ID = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_OGG_PAGE = b"OggS\x00"
_OGG_FIRST_PAGE = _OGG_PAGE + b"\x02"
_OGG_HEADER_BYTES = 27  # The last is the count of segment sizes that follow.
_MAX_OGG_PAGE_BYTES = _OGG_HEADER_BYTES + 255 + 255 * 255


class Section(NamedTuple):
    """A byte range that is a complete media file once `patches` are applied."""

    start: int
    end: int
    patches: tuple[tuple[int, bytes], ...] = ()  # File offsets and the bytes that replace those there.
    missing_bytes: int = 0  # By which the size in its header exceeds the end of the file.
    is_duration_verified: bool = False  # The last frame is the one that the header declares.
    has_partial_page: bool = False  # It is an Ogg stream that ends inside a page.


class SectionReader(io.RawIOBase):
    """A read-only file object for one patched section of `file`."""

    def __init__(self, file: BinaryIO, section: Section) -> None:
        self.name = file.name  # FFmpeg identifies headerless formats by the suffix.
        self._file = file
        self._section = section
        file.seek(section.start)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = (self._section.start, self._file.tell(), self._section.end)[whence]
        return self._file.seek(max(base + offset, self._section.start)) - self._section.start

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()
        content = bytearray(self._file.read(max(0, min(len(buffer), self._section.end - start))))
        for offset, replacement in self._section.patches:
            for index, byte in enumerate(replacement, offset - start):
                if 0 <= index < len(content):
                    content[index] = byte
        buffer[: len(content)] = content
        return len(content)


class _ChunkFormat(NamedTuple):
    """A format whose samples are in one chunk of a sequence of (ID, size, payload) chunks."""

    header_bytes: int  # Before the first chunk.
    id_bytes: int
    size_bytes: int
    byte_order: Literal["little", "big"]
    alignment: int
    data_id: bytes
    trailer_ids: tuple[bytes, ...]  # Of the chunks that commonly follow the samples.
    size_includes_header: bool = False


_WAV_TRAILERS = (b"LIST", b"id3 ", b"ID3 ", b"cue ", b"bext", b"iXML", b"smpl", b"_PMX", b"JUNK")
_AIFF_TRAILERS = (b"ID3 ", b"id3 ", b"COMM", b"NAME", b"AUTH", b"ANNO", b"COMT", b"MARK", b"APPL")
_WAV = _ChunkFormat(12, 4, 4, "little", 2, b"data", _WAV_TRAILERS)
_CHUNK_FORMATS = {
    b"RIFF": _WAV,
    b"RF64": _WAV,
    b"BW64": _WAV,
    b"RIFX": _WAV._replace(byte_order="big"),
    b"riff": _ChunkFormat(40, 16, 8, "little", 8, b"data", (b"list", b"levl", b"junk"), True),
    b"FORM": _ChunkFormat(12, 4, 4, "big", 2, b"SSND", _AIFF_TRAILERS),
    b"caff": _ChunkFormat(8, 4, 8, "big", 1, b"data", (b"info", b"pakt", b"free")),
}
_FORM_TYPES = (b"WAVE", b"AIFF", b"AIFC")


def find_sections(path: Path) -> tuple[Section, ...]:
    """Return the sections of `path` in order. An ordinary file has one, without patches."""
    return _find_sections(path, *file_version(path))


@lru_cache(maxsize=2**16)
def _find_sections(path: Path, *_version: int) -> tuple[Section, ...]:
    with path.open("rb") as file:
        parser = _SectionParser(file)
        sections = [parser.parse_section(0)]
        while sections[-1].end < parser.size:
            sections.append(parser.parse_section(sections[-1].end))
    return tuple(sections)


class _SectionParser:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, io.SEEK_END)

    def parse_section(self, start: int) -> Section:
        header = self._skip_id3_tag(start)
        magic = self._read(header, 4)
        if chunk_format := self._get_chunk_format(start):
            return self._parse_chunked_file(start, chunk_format)
        if magic == b"fLaC":
            end = next(self._find_flac_headers(header + 4), self.size)
            return Section(start, end, is_duration_verified=self._is_flac_length_current(header, end))
        if magic == b"OggS":
            end = self._find_ogg_link_end(header)
            return Section(start, end, has_partial_page=self._has_partial_ogg_page(header, end))
        if magic == _EBML_ID:
            return self._parse_matroska(start)
        if magic == b".snd":
            return self._parse_au(start)
        if self._read(start + 4, 4) == b"ftyp":
            return Section(start, self._find_mp4_end(start))
        if magic.startswith(b"\xff"):
            return Section(start, self.size, self._patch_xing_header(header))
        return Section(start, self.size)

    def _parse_chunked_file(self, start: int, chunk_format: _ChunkFormat) -> Section:
        chunks = self._iterate_chunks(start + chunk_format.header_bytes, chunk_format)
        data = next((chunk for chunk in chunks if chunk[0] == chunk_format.data_id), None)
        if data is None:
            return Section(start, self.size)
        _, data_start, data_size = data
        magic = self._read(start, 4)
        size_bytes = chunk_format.size_bytes
        size_offset = data_start - size_bytes
        if self._read(start + 12, 4) == b"ds64":  # RF64 has its 64-bit sizes in this chunk.
            size_bytes = 8
            size_offset = start + 28
            data_size = self._read_integer(size_offset, size_bytes, "little")
        if data_start + data_size > self.size:
            is_placeholder = data_size >= (_MIN_PLACEHOLDER_SIZE if size_bytes == 4 else 2**62)
            if not is_placeholder:
                return Section(start, self.size, missing_bytes=data_start + data_size - self.size)
            data_size = 0

        data_end = data_start + data_size
        file_end = self._find_next_header(magic, data_end)
        padded_end = data_end + -data_size % chunk_format.alignment
        if any(self._is_trailer(offset, file_end, chunk_format) for offset in (padded_end, data_end)):
            return Section(start, file_end)

        data_size = self._find_trailer(data_end, file_end, chunk_format) - data_start
        if chunk_format.size_includes_header:
            data_size += chunk_format.id_bytes + size_bytes
        max_size = 256**size_bytes - 1  # FFmpeg reads a WAV file with this size to its end.
        patches = [(size_offset, min(data_size, max_size).to_bytes(size_bytes, chunk_format.byte_order))]
        if magic == b"FORM":  # FFmpeg looks for AIFF chunks only within the size of the whole.
            patches.append((start + 4, min(file_end - start - 8, 2**31 - 1).to_bytes(4, "big")))
        return Section(start, file_end, tuple(patches))

    def _get_chunk_format(self, offset: int) -> _ChunkFormat | None:
        header = self._read(offset, 12)
        is_wave64_or_caf = header.startswith((b"riff\x2e\x91\xcf\x11", b"caff\x00\x01\x00\x00"))
        return _CHUNK_FORMATS.get(header[:4]) if is_wave64_or_caf or header[8:] in _FORM_TYPES else None

    def _iterate_chunks(self, offset: int, chunk_format: _ChunkFormat) -> Iterator[tuple[bytes, int, int]]:
        """Yield each chunk's ID, payload offset and payload size, until an ID is not printable ASCII."""
        header_bytes = chunk_format.id_bytes + chunk_format.size_bytes
        for _ in range(_MAX_CHUNK_COUNT):
            if offset + header_bytes > self.size:
                return
            header = self._read(offset, header_bytes)
            if not all(32 <= byte < 127 for byte in header[:4]):
                return
            size = int.from_bytes(header[chunk_format.id_bytes :], chunk_format.byte_order)
            if chunk_format.size_includes_header:
                size = max(0, size - header_bytes)
            yield header[:4], offset + header_bytes, size
            offset += header_bytes + size + -size % chunk_format.alignment

    def _find_next_header(self, magic: bytes, offset: int) -> int:
        """Return the offset of the next concatenated file that starts with `magic`, or the file size."""
        if self._get_chunk_format(offset):
            return offset
        return next(filter(self._get_chunk_format, self._find_all(magic, offset, self.size)), self.size)

    def _is_trailer(self, offset: int, end: int, chunk_format: _ChunkFormat) -> bool:
        """Return whether the bytes from `offset` to `end` are metadata or padding rather than samples."""
        if self._read(offset, 4) in chunk_format.trailer_ids:
            return True
        if end - offset <= _MAX_PADDING_BYTES and not any(self._read(offset, max(0, end - offset))):
            return True
        return self._is_tag(offset, end) or self._is_chunk_sequence(offset, end, chunk_format)

    def _is_tag(self, offset: int, end: int) -> bool:
        magic = self._read(offset, 8)
        return magic.startswith(_APPENDED_TAGS) or (magic.startswith(b"TAG") and end - offset == _ID3V1_BYTES)

    def _is_chunk_sequence(self, offset: int, end: int, chunk_format: _ChunkFormat) -> bool:
        """Return whether chunks from `offset` lead exactly to `end` or to an appended tag."""
        for _, payload_start, size in self._iterate_chunks(offset, chunk_format):
            chunk_end = payload_start + size
            padded_end = chunk_end + -size % chunk_format.alignment
            if chunk_end > end:
                return False
            if padded_end >= end or self._is_tag(padded_end, end):
                return True
        return False

    def _find_trailer(self, start: int, end: int, chunk_format: _ChunkFormat) -> int:
        """Return the offset of the metadata that follows samples of unknown size, or else `end`."""
        start = max(start, end - _MAX_METADATA_BYTES)
        offsets = [end]
        for marker in (*chunk_format.trailer_ids, *_APPENDED_TAGS, b"TAG"):
            offsets += [
                offset
                for offset in self._find_all(marker, start, end)
                if self._is_tag(offset, end) or self._is_chunk_sequence(offset, end, chunk_format)
            ]
        return min(offsets)

    def _parse_au(self, start: int) -> Section:
        data_end = start + self._read_integer(start + 4, 4) + self._read_integer(start + 8, 4)
        if data_end > start and (data_end == self.size or self._read(data_end, 4) == b".snd"):
            return Section(start, data_end)
        return Section(start, self.size, ((start + 8, b"\xff" * 4),))  # AU's value for an unknown size.

    def _patch_xing_header(self, frame_start: int) -> tuple[tuple[int, bytes], ...]:
        """Raise a stale MP3 frame count, at which FFmpeg would discard samples as the end padding."""
        for offset in (frame_start + 13, frame_start + 21, frame_start + 36):  # By version and channel mode.
            has_counts = self._read_integer(offset + 4, 4) & 3 == 3
            if has_counts and self._read(offset, 4) in (b"Xing", b"Info"):
                end = frame_start + self._read_integer(offset + 12, 4)
                if end < self.size and not self._read(end, 8).startswith((b"TAG", b"APETAGEX", b"LYRICS")):
                    byte_count = min(self.size - frame_start, 2**31 - 1)
                    frame_count = byte_count // _MIN_MP3_FRAME_BYTES
                    return ((offset + 8, frame_count.to_bytes(4) + byte_count.to_bytes(4)),)
        return ()

    def _find_flac_headers(self, start: int) -> Iterator[int]:
        for offset in self._find_all(b"fLaC", start, self.size):
            if self._read(offset + 4, 4) in (b"\x00\x00\x00\x22", b"\x80\x00\x00\x22"):  # STREAMINFO.
                yield offset

    def _is_flac_length_current(self, header: int, end: int) -> bool:
        """Return whether the frame number that STREAMINFO's sample count implies is the last before `end`."""
        block_size = self._read_integer(header + 10, 2)
        sample_count = self._read_integer(header + 21, 5) % 2**36
        frame_count = -(-sample_count // max(block_size, 1))
        if not 0 < frame_count <= sys.maxunicode:
            return False
        tail_bytes = self._read_integer(header + 15, 3) + _ID3V1_BYTES  # The largest frame, and a tag.
        tail = self._read(max(header, end - tail_bytes), min(tail_bytes, end - header))
        # A frame header is a sync code, two bytes of parameters, and its number coded like UTF-8.
        numbers = [tail[match.end() + 2 : match.end() + 6] for match in re.finditer(b"\xff\xf8", tail)]
        has_last, has_next = (
            any(number.startswith(chr(index).encode(errors="surrogatepass")) for number in numbers)
            for index in (frame_count - 1, frame_count)
        )
        return has_last and not has_next

    def _find_ogg_link_end(self, offset: int) -> int:
        # A link of a chain starts with the first page of each of its streams.
        while self._read(offset, len(_OGG_FIRST_PAGE)) == _OGG_FIRST_PAGE:
            offset = self._find_ogg_page_end(offset)
        return next(self._find_all(_OGG_FIRST_PAGE, offset, self.size), self.size)

    def _has_partial_ogg_page(self, start: int, end: int) -> bool:
        """The end-of-stream flag is not checked: Android's recorder and Telegram omit it from whole files."""
        page_offsets = self._find_all(_OGG_PAGE, max(start, end - _MAX_OGG_PAGE_BYTES), end)
        last_offset = max(page_offsets, default=None)
        return last_offset is not None and self._find_ogg_page_end(last_offset) > end

    def _find_ogg_page_end(self, offset: int) -> int:
        table_offset = offset + _OGG_HEADER_BYTES
        segment_count = self._read_integer(table_offset - 1, 1)
        return table_offset + segment_count + sum(self._read(table_offset, segment_count))

    def _parse_matroska(self, start: int) -> Section:
        size_offset = self._find_matroska_segment_size(start)
        if size_offset is None:
            return Section(start, self.size)
        size, size_bytes = self._read_ebml_size(size_offset)
        unknown_size = 128**size_bytes - 1
        segment_end = size_offset + size_bytes + (0 if size == unknown_size else size)
        if segment_end >= self.size:
            return Section(start, self.size, missing_bytes=segment_end - self.size)
        headers = self._find_all(_EBML_ID, segment_end, self.size)
        end = next(filter(self._find_matroska_segment_size, headers), self.size)
        if end == segment_end or size == unknown_size:
            return Section(start, end)
        return Section(start, end, ((size_offset, (2 * unknown_size + 1).to_bytes(size_bytes)),))

    def _find_matroska_segment_size(self, start: int) -> int | None:
        """Return the offset of the size field of the Segment that follows the EBML header at `start`."""
        size, size_bytes = self._read_ebml_size(start + 4)
        offset = start + 4 + size_bytes + size
        return offset + 4 if self._read(offset, 4) == _MATROSKA_SEGMENT_ID else None

    def _read_ebml_size(self, offset: int) -> tuple[int, int]:
        """Return the value and the byte count of a variable-length integer."""
        size_bytes = 9 - self._read_integer(offset, 1).bit_length()
        return self._read_integer(offset, size_bytes) % 128**size_bytes, size_bytes

    def _find_mp4_end(self, start: int) -> int:
        offset = start
        while offset < self.size:
            box_type = self._read(offset + 4, 4)
            if box_type == b"ftyp" and offset > start:
                return offset
            size = self._read_integer(offset, 4)
            if size == 1:
                size = self._read_integer(offset + 8, 8)
            if size < 8:
                break
            offset += size
        return self.size

    def _skip_id3_tag(self, offset: int) -> int:
        header = self._read(offset, 10)
        if not header.startswith(b"ID3"):
            return offset
        return offset + 10 + sum(byte << 7 * index for index, byte in enumerate(reversed(header[6:])))

    def _find_all(self, marker: bytes, start: int, end: int) -> Iterator[int]:
        for block_start in range(start, end, _SEARCH_BLOCK_BYTES):
            block = self._read(block_start, min(_SEARCH_BLOCK_BYTES + len(marker) - 1, end - block_start))
            index = -1
            while (index := block.find(marker, index + 1)) >= 0:
                yield block_start + index

    def _read_integer(self, offset: int, count: int, byte_order: Literal["little", "big"] = "big") -> int:
        return int.from_bytes(self._read(offset, count), byte_order)

    def _read(self, offset: int, count: int) -> bytes:
        self._file.seek(min(offset, self.size))
        return self._file.read(count)
