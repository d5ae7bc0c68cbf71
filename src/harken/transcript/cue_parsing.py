"""Splitting a SubRip or WebVTT file into cues, with the line number of every error."""

import math
import re
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from harken.errors import HarkenError
from harken.files import read_text
from harken.text.words import clean

# After a colon, fewer than three digits could be a frame number.
_TIMESTAMP = r"(?:(\d+):)?(\d{1,2}):([0-5]?\d)(?:(?:[.,] ?|:(?=\d{3}))(\d+))?"
# Word processors and translators rewrite the arrow.
_TIMING = re.compile(rf"{_TIMESTAMP}\s*(?:[-–—][- ]{{0,3}}>|→)\s*{_TIMESTAMP}(?:\s.*)?")
_MALFORMED_TIMING = re.compile(
    r"^\W*(?:\d+\s+)?\d+[:.]\S*\s*-->|-->\s*-?\d+:\d|^\W*[\d:]+:\d\d[.,]\d+(?:\W+[\d:]+:\d\d[.,]\d|\W*$)"
)
_CUE_NUMBER = re.compile(r"#?(\d{1,9})[.)]?")
_WEBVTT_METADATA = re.compile(r"(?:WEBVTT|NOTE)(?:\s|$)|(?:STYLE|REGION|Style:|Region:.*)$|X-TIMESTAMP-MAP")


class Cue(NamedTuple):
    start: float
    end: float
    rows: list[str]  # With their markup.
    line_number: int  # Of the timing line.
    starts_with_blank_row: bool


class _Line(NamedTuple):
    number: int
    text: str
    follows_blank: bool


class _Block(NamedTuple):
    """A timing line, the number before it, and all lines up to the next cue."""

    timing: _Line
    cue_number: int | None
    lines: list[_Line]


def parse_cues(path: Path) -> list[Cue]:
    """Return the cues in file order. Blank lines between them are optional."""
    lines = _read_nonblank_lines(path)
    is_webvtt = path.suffix.lower() == ".vtt" or any(line.text.startswith("WEBVTT") for line in lines[:1])
    if is_webvtt:
        lines = _drop_webvtt_metadata(lines)
    preamble, blocks = _split_blocks(lines, is_webvtt, path)
    # Text before the first cue of a SubRip file is a title, unless it has a cue number.
    for line in preamble:
        if is_webvtt or not blocks or _parse_cue_number(line) is not None:
            raise _build_missing_timing_error(path, line)
    next_numbers = [block.cue_number for block in blocks[1:]]
    return [_build_cue(block, next_number, path) for block, next_number in zip_longest(blocks, next_numbers)]


def _read_nonblank_lines(path: Path) -> list[_Line]:
    texts = {
        line_number: text.strip()
        for line_number, text in enumerate(read_text(path).split("\n"), 1)
        if clean(text)
    }
    steps = [number - previous for previous, number in pairwise(texts)]
    # Converting CRLF twice puts a blank line after every line.
    line_spacing = min([2, *steps])
    return [
        _Line(line_number, text, step > line_spacing)
        for (line_number, text), step in zip(texts.items(), [math.inf, *steps], strict=False)
    ]


def _drop_webvtt_metadata(lines: list[_Line]) -> list[_Line]:
    """Drop the header and what precedes it, comments and style sheets."""
    kept_lines: list[_Line] = []
    is_metadata = False
    has_cue = False
    for line, following in zip_longest(lines, lines[1:]):
        if line.follows_blank:
            is_metadata = bool(_WEBVTT_METADATA.match(line.text))
        is_cue_number = following and _parse_cue_number(line) is not None and _match_timing(following)
        if is_cue_number or "-->" in line.text or _match_timing(line):
            is_metadata = False
            has_cue = True
        elif not has_cue and line.text.upper().startswith("WEBVTT"):
            is_metadata = True
            kept_lines.clear()
        if not is_metadata:
            kept_lines.append(line)
    return kept_lines


def _split_blocks(lines: list[_Line], is_webvtt: bool, path: Path) -> tuple[list[_Line], list[_Block]]:
    """Return the lines before the first cue, and a block for each timing line."""
    preamble: list[_Line] = []
    blocks: list[_Block] = []
    pending_lines = preamble
    for line in lines:
        if not _match_timing(line):
            if _MALFORMED_TIMING.search(line.text):
                raise HarkenError(
                    f"{path}, line {line.number}: cannot read the times in {line.text[:80]!r}."
                    f" They should look like {_format_example_timing(path)}."
                )
            pending_lines.append(line)
            continue
        cue_number = None
        if pending_lines:
            previous = pending_lines[-1]
            is_numbered_file = not blocks or blocks[-1].cue_number is not None
            if previous.follows_blank or (is_numbered_file and not line.follows_blank):
                cue_number = _parse_cue_number(previous)
            is_identifier = is_webvtt and previous.follows_blank and not line.follows_blank
            if cue_number is not None or is_identifier:
                pending_lines.pop()
        pending_lines = []
        blocks.append(_Block(line, cue_number, pending_lines))
    return preamble, blocks


def _build_cue(block: _Block, next_number: int | None, path: Path) -> Cue:
    """Raise if some of the block's lines are another cue that has lost its timing line."""
    expected_number = None if block.cue_number is None else block.cue_number + 1
    # Consecutive numbers show that no cue is missing, so a blank line is then part of this cue.
    if expected_number is None or next_number != expected_number:
        for index, line in enumerate(block.lines):
            starts_paragraph = index > 0 and line.follows_blank
            is_skipped_number = (
                expected_number is not None
                and _parse_cue_number(line) == expected_number
                and (line.follows_blank or next_number is not None)
                and index + 1 < len(block.lines)
            )
            if starts_paragraph or is_skipped_number:
                raise _build_missing_timing_error(path, line)
    match = _match_timing(block.timing)
    assert match is not None
    return Cue(
        _parse_timestamp(*match.groups("0")[:4]),
        _parse_timestamp(*match.groups("0")[4:]),
        [line.text for line in block.lines],
        block.timing.number,
        any(line.follows_blank for line in block.lines[:1]),
    )


def _match_timing(line: _Line) -> re.Match[str] | None:
    # A word joiner inside an arrow marks it as text.
    return None if "-\u2060>" in line.text else _TIMING.fullmatch(clean(line.text))


def _parse_cue_number(line: _Line) -> int | None:
    match = _CUE_NUMBER.fullmatch(clean(line.text))
    return int(match[1]) if match else None


def _parse_timestamp(hours: str, minutes: str, seconds: str, fraction: str) -> float:
    return round(3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}"), 3)


def _format_example_timing(path: Path) -> str:
    point = "." if path.suffix.lower() == ".vtt" else ","
    return f"00:01:02{point}500 --> 00:01:04{point}000"


def _build_missing_timing_error(path: Path, line: _Line) -> HarkenError:
    return HarkenError(
        f"{path}, line {line.number}: the cue that starts with {line.text[:40]!r} has no times."
        f" Add a line such as {_format_example_timing(path)}, or delete the cue."
    )
