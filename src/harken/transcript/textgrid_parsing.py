"""Parsing Praat's TextGrid files: long text, short text and binary."""

import codecs
import io
import re
from pathlib import Path
from typing import NamedTuple

import pympi

from harken.files import read_text

# Both text formats are one sequence of strings and numbers. Names, indices and comments carry no data.
_TOKEN = re.compile(
    r'"(?P<string>(?:[^"]|"")*+)"'
    r"|(?<![^\s=])(?P<number>[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?)(?![^\s!])"
    r"|!.*|\[[\d ]*\]"
)


class IntervalTier(NamedTuple):
    name: str
    intervals: list[tuple[float, float, str]]  # Start, end and label.


def parse_interval_tiers(path: Path) -> list[IntervalTier]:
    """Return the interval tiers in file order. Raise ValueError, with the line, for malformed text."""
    content = path.read_bytes()
    if content.startswith(b"ooBinaryFile"):
        grid = pympi.TextGrid(xmax=0)
        grid.from_file(io.BytesIO(content))
        return [
            IntervalTier(tier.name, tier.intervals) for tier in grid.tiers if tier.tier_type == "IntervalTier"
        ]
    # Praat saves as UTF-16, with a byte-order mark, whenever ASCII is not enough.
    is_utf16 = content[:2] in (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)
    return _parse_text(_TokenReader(path.read_text(encoding="utf-16") if is_utf16 else read_text(path)))


class _TokenReader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._matches = (match for match in _TOKEN.finditer(text) if match.lastgroup)

    def read_string(self) -> str:
        return self._read_token("string").replace('""', '"')

    def read_number(self) -> float:
        return float(self._read_token("number").replace(",", "."))

    def check_exhausted(self) -> None:
        if match := next(self._matches, None):
            raise ValueError(f"line {self._get_line_number(match)} is past the sizes that it declares")

    def _read_token(self, kind: str) -> str:
        match = next(self._matches, None)
        if match is None:
            raise ValueError("it ends before the sizes that it declares")
        if match.lastgroup != kind:
            raise ValueError(
                f"line {self._get_line_number(match)} has {match[0][:40]!r} where a {kind} should be;"
                " check the sizes, and that quotes in labels are doubled"
            )
        return match[kind]

    def _get_line_number(self, match: re.Match[str]) -> int:
        return self._text.count("\n", 0, match.start()) + 1


def _parse_text(tokens: _TokenReader) -> list[IntervalTier]:
    file_type = tokens.read_string()
    if "chronological" in file_type:
        raise ValueError("it is in the chronological format; in Praat, choose Save as text file")
    if (object_class := tokens.read_string()).lower() != "textgrid":
        raise ValueError(f"its object class is {object_class[:40]!r}")
    tokens.read_number()  # xmin
    tokens.read_number()  # xmax
    tiers = []
    for _ in range(int(tokens.read_number())):
        is_interval_tier = tokens.read_string().lower() == "intervaltier"
        tier = IntervalTier(tokens.read_string(), [])
        tokens.read_number()  # xmin
        tokens.read_number()  # xmax
        for _ in range(int(tokens.read_number())):
            start = tokens.read_number()
            end = tokens.read_number() if is_interval_tier else start
            tier.intervals.append((start, end, tokens.read_string()))
        if is_interval_tier:
            tiers.append(tier)
    tokens.check_exhausted()
    return tiers
