"""Reading lexicons and hotword lists."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import regex

from harken.errors import HarkenError
from harken.files import PathLike, read_text
from harken.text.word_tables import read_word_table
from harken.text.words import LAYOUT_CHARACTERS, clean

Hotwords = PathLike | Iterable[str] | Mapping[str, float]

MOST_HOTWORDS, LONGEST_ENTRY, LARGEST_WEIGHT = 100_000, 200, 10

_VARIANT = regex.compile(r"(?<=.)\(\d+\)$")  # As in CMUdict's READ(2).
_COMMENT = regex.compile(r"^(;;;|##).*|\s#\s.*")
# A comment, a Markdown fence, or Excel's declaration of the delimiter.
_IGNORED_LINE = regex.compile(r"# .*|```\w*|sep=.")
_DELIMITED_LEXICON_LINE = regex.compile(r"[^\s,;|]+(?<!\d(?=,\d))(\t| *[,;]|\|)")
_SPELLING_BEFORE_WORD = regex.compile(r"(?:[^\s,;]{1,2} ){2,}[^\s,;]{1,3}[\t,;]\S+")
_SPELLING_COLUMN = re.compile(r"(?i)(?:pronunciation|phone|phoneme|spelling|transcription|ipa|unit)s?")
_WEIGHT_COLUMN = re.compile(r"(?i)(?:weight|boost|score)s?")

_NUMBER = r"[-−+]?\d*[.,]?\d+(?:[eE][-+]\d+)?"
# The colon of a time such as 10:30 does not introduce a weight.
_WEIGHTED_PHRASE = regex.compile(rf"(.*?)(?::\s|：|(?<!\d):)\s*({_NUMBER})")
_WEIGHT_DECIMAL_COMMA = regex.compile(r"(?<=(?::\s|(?<!\d):|[：\t;|]) *[-−+]?\d),(?=\d\d?\s*(?:$|[,;|]))")
# Quoted text, or text up to a separator. The comma of 1,000 is not a separator.
_HOTWORD_FIELD = regex.compile(
    rf"""\s*(?|"(?P<phrase>[^"]*)"|'(?P<phrase>[^']*)')(?P<weight>\s*:\s*{_NUMBER})?(?=\s*(?:$|[,;|\t]))"""
    r"|(?P<phrase>(?:(?<=\d),(?=\d{3}\b)|[^,;|\t，、；،؛])+)"
)
_LIST_NUMBER = regex.compile(r"^\d+[.)]\s+")
_LIST_LITERAL = regex.compile(r"""\[(["'].*)\]""")


class Entry(NamedTuple):
    word: str
    spelling: tuple[str, ...]  # Empty in a plain list of words.
    place: str  # For messages.


def read_lexicon(path: Path) -> list[Entry]:
    """Read a word on each line, alone or before its spelling, or a table with a header."""
    lines = [_COMMENT.sub("", line) for line in _read_list_lines(path)]
    rows = read_word_table(lines, _SPELLING_COLUMN, path)
    entries = []
    for line_number, word, spelling in _split_lexicon_lines(lines, path) if rows is None else rows:
        location = f"{path}, line {line_number}"
        if not word:
            raise HarkenError(f"{location}: the spelling {spelling[:40]!r} has no word.")
        _check_length(word, location)
        entries.append(Entry(_VARIANT.sub("", clean(word)), tuple(clean(spelling).split()), location))
    if not entries:
        raise HarkenError(
            f"{path} has no words. A lexicon has one on each line, alone or before its spelling."
        )
    return entries


def _read_list_lines(path: Path) -> list[str]:
    """Return the lines of the file, with those that hold no entry made empty."""
    lines = LAYOUT_CHARACTERS.sub("", read_text(path)).split("\n")
    return ["" if _IGNORED_LINE.fullmatch(line.strip()) else line for line in lines]


def _split_lexicon_lines(all_lines: Sequence[str], path: Path) -> list[tuple[int, str, str]]:
    """Return the line number, word and spelling of each entry of a lexicon without a header."""
    lines = {number: line.strip() for number, line in enumerate(all_lines, 1) if line.strip()}
    if sum(bool(_SPELLING_BEFORE_WORD.fullmatch(line)) for line in lines.values()) > len(lines) / 2:
        raise HarkenError(f"{path} has each spelling before its word. Put the word first, or add a header.")
    delimiter = _find_lexicon_delimiter([*lines.values()])
    rows = []
    for line_number, line in lines.items():
        if delimiter is None or delimiter not in line:
            cells = line.split()
        else:
            cells = [cell for cell in map(_unquote, line.split(delimiter)) if cell]
        if len(lines) == 1 and delimiter not in (None, "\t"):  # A list of words.
            rows += [(line_number, word, "") for cell in cells for word in cell.split()]
        elif cells:
            rows.append((line_number, cells[0], " ".join(cells[1:])))
    # A title has no delimiter, and its later words are not units of any spelling.
    if delimiter is not None and rows and delimiter not in lines[rows[0][0]] and rows[0][2]:
        units = {unit for _, _, spelling in rows[1:] for unit in spelling.split()}
        if units and units.isdisjoint(rows[0][2].split()):
            del rows[0]
    return rows


def _find_lexicon_delimiter(lines: Sequence[str]) -> str | None:
    """Return the character that follows the word on most lines. Elsewhere it may be part of a phone."""
    counts = Counter(match[1][-1] for line in lines if (match := _DELIMITED_LEXICON_LINE.match(line)))
    return next((delimiter for delimiter, count in counts.items() if count > len(lines) / 2), None)


def _unquote(cell: str) -> str:
    """A lone quote stays, since X-SAMPA marks stress with one."""
    cell = cell.strip()
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].strip() if is_quoted else cell


def read_hotwords(hotwords: Hotwords) -> dict[str, float]:
    """Return phrases and their weights, from a file, from a list of its lines, or from a mapping."""
    if isinstance(hotwords, str | os.PathLike):
        if not Path(hotwords).exists():
            raise HarkenError(
                f"There is no file {hotwords}. Hotwords are a file of lines, or in Python a list."
            )
        entries = _read_hotword_file(Path(hotwords))
    elif isinstance(hotwords, Mapping):
        entries = ((phrase, weight, "Hotwords") for phrase, weight in hotwords.items())
    else:
        entries = _parse_hotword_lines((str(line), "Hotwords") for line in hotwords)
    weights = {}
    for count, (phrase, weight, location) in enumerate(entries, 1):
        if count > MOST_HOTWORDS:
            raise HarkenError(
                f"There are more than {MOST_HOTWORDS:,} hotwords. Make a language model of them instead."
            )
        _check_length(phrase, location)
        if not (isinstance(weight, int | float) and math.isfinite(weight) and abs(weight) <= LARGEST_WEIGHT):
            raise HarkenError(
                f"{location}: the weight of {phrase!r} must be from -{LARGEST_WEIGHT} to {LARGEST_WEIGHT},"
                " where 1 is usual. If the number is part of the phrase, put only a space before it."
            )
        if phrase := clean(phrase):
            weights[phrase] = weight
    return weights


def _read_hotword_file(path: Path) -> Iterator[tuple[str, float, str]]:
    lines = _read_list_lines(path)
    rows = read_word_table(lines, _WEIGHT_COLUMN, path)
    if rows is None:
        yield from _parse_hotword_lines(
            (line, f"{path}, line {number}") for number, line in enumerate(lines, 1)
        )
        return
    for line_number, phrase, weight in rows:
        location = f"{path}, line {line_number}"
        if not phrase:
            raise HarkenError(f"{location}: the weight {weight[:40]!r} has no phrase.")
        if weight and not regex.fullmatch(_NUMBER, weight):
            raise HarkenError(f"{location}: the weight of {phrase[:40]!r} is {weight[:40]!r}, not a number.")
        yield phrase, _parse_number(weight or "1"), location


def _parse_hotword_lines(lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, float, str]]:
    """Yield the phrase, weight and location of each entry, given each line and its location."""
    for line, location in lines:
        fields = _split_hotword_fields(line.strip())
        for field in fields:
            _check_length(field, location)
        is_number = [bool(regex.fullmatch(_NUMBER, field)) for field in fields]
        if is_number == [False, True] * (len(fields) // 2):  # Columns of phrases and weights.
            for phrase, number in batched(fields, 2, strict=True):
                yield phrase.rstrip(":："), _parse_number(number), location
        else:
            for field in fields:
                yield *_split_weight(field), location


def _split_hotword_fields(line: str) -> list[str]:
    if match := _LIST_LITERAL.fullmatch(line):
        line = match[1]
    line = _WEIGHT_DECIMAL_COMMA.sub(".", _LIST_NUMBER.sub("", line))
    fields = (match["phrase"].strip() + (match["weight"] or "") for match in _HOTWORD_FIELD.finditer(line))
    return [field for field in fields if field]


def _split_weight(field: str) -> tuple[str, float]:
    """A number after a colon is part of the phrase if its magnitude exceeds LARGEST_WEIGHT."""
    match = _WEIGHTED_PHRASE.fullmatch(field)
    if match and abs(weight := _parse_number(match[2])) <= LARGEST_WEIGHT:
        return match[1], weight
    return field, 1.0


def _parse_number(text: str) -> float:
    return float(text.replace(",", ".").replace("−", "-"))


def _check_length(entry: str, place: str) -> None:
    if len(entry) > LONGEST_ENTRY:
        raise HarkenError(
            f"{place}: an entry may have {LONGEST_ENTRY} characters. Put each on a line of its own."
        )
