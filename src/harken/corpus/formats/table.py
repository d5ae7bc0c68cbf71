"""CSV and TSV files with an audio and a text column: Common Voice, Hugging Face's, and spreadsheets."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

from harken.corpus.formats.columns import TIME_FIELDS, Columns, NotAListing, recognize_columns
from harken.corpus.formats.fields import Row, make_error_row, parse_row
from harken.corpus.formats.paths import AudioFinder, MissingAudio
from harken.corpus.utterance import place_of
from harken.errors import HarkenError
from harken.files import LONGEST_LINE, read_lines

MAX_TITLE_ROWS = 20

_DELIMITERS = "\t,;|"
_MAX_LINES_PER_ROW = 100
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    columns: Columns
    is_quoted: bool


def read_table(path: Path) -> Iterator[Row]:
    header = find_header(path)
    columns = header.columns
    column_count = max(count for count, name in enumerate(header.names, 1) if name.strip())
    time_fields = columns.indices.keys() & TIME_FIELDS
    find = AudioFinder.for_table(path)
    durations = _common_voice_durations(path.with_name("clip_durations.tsv"))
    for line, cells in _read_cells(path, header):
        if not "".join(cells).strip() or cells == header.names:
            continue
        fields = {field: cell.strip() for field, cell in columns.get_fields(cells).items()}
        try:
            if len(cells) > len(header.names) or "".join(cells[column_count:]).strip():
                raise HarkenError(
                    "it has more cells than the header."
                    f" Put quotes around text that holds {header.delimiter!r}."
                )
            if "audio" not in fields or "text" not in fields:
                raise HarkenError(f"it has only {len(cells)} of the header's {column_count} cells.")
            if any(_has_a_row(cell, header.delimiter, find) for cell in cells if "\n" in cell):
                raise HarkenError("a quote opens here and takes in the rows below. Close it or remove it.")
            for field in time_fields & fields.keys():
                fields[field] = _normalize_decimal(fields[field], columns.units_per_second[field], header)
        except HarkenError as error:
            yield make_error_row(path, line, error)
            continue
        if "duration" not in fields and fields["audio"] in durations:
            fields["duration"] = durations[fields["audio"]]
        yield parse_row(fields, find, path, line, columns)


def recognize_header(names: Sequence[str], source: Path, line: int) -> Columns | None:
    """Return the columns if `names` is a table's header row."""
    try:
        columns = recognize_columns((*names,), requires_start=True)
    except HarkenError as error:
        raise HarkenError(f"{place_of(source, line)}: {error}") from None
    return columns if columns.is_header else None


def find_header(path: Path) -> _Header:
    csv.field_size_limit(LONGEST_LINE)
    for number, line in islice(read_lines(path), MAX_TITLE_ROWS):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if columns := recognize_header(names, path, number):
                return _Header(number, delimiter, names, columns, '"' in line)
    first_cells = next((line for _, line in read_lines(path) if not line.isspace()), "").split("|")
    # LJSpeech's, whose last text is spelled out.
    if 2 <= len(first_cells) <= 3 and (path.parent / "wavs").is_dir():
        names = ["file", "text"] if len(first_cells) == 2 else ["file", "", "text"]
        return _Header(0, "|", names, recognize_columns((*names,)), False)
    raise NotAListing(path)


def _normalize_decimal(cell: str, units_per_second: float, header: _Header) -> str:
    if units_per_second > 1 and _GROUPED_THOUSANDS.fullmatch(cell) and not cell.endswith(".000"):
        raise HarkenError(f"{cell!r} milliseconds may have a thousands separator. Write a whole number.")
    is_ambiguous = header.delimiter == "," and _GROUPED_THOUSANDS.fullmatch(cell)
    return cell if is_ambiguous else cell.replace(",", ".")


def _has_a_row(cell: str, delimiter: str, find: AudioFinder) -> bool:
    """Whether a cell of several lines names a recording."""
    for name in filter(str.strip, re.split(f"[\n{delimiter}]", cell)):
        with suppress(MissingAudio):
            return bool(find(name))
    return False


def _read_cells(path: Path, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row after the header."""
    lines = islice(read_lines(path), header.line, None)
    if header.delimiter in "\t|" and not header.is_quoted:
        yield from _split_lines(lines, header)
        return
    reader = csv.reader(
        (line for _, line in lines), delimiter=header.delimiter, strict=True, skipinitialspace=True
    )
    number = header.line + 1
    try:
        for cells in reader:
            yield number, cells
            number = header.line + reader.line_num + 1
    except csv.Error:
        raise HarkenError(
            f"{place_of(path, number)}: a quote opens here and does not end with its cell."
            " Put the whole cell in quotes, and double those inside it."
        ) from None


def _split_lines(lines: Iterator[tuple[int, str]], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """For files that seldom quote: a quote is text unless it encloses a cell as a spreadsheet's does."""
    never_quotes = "client_id" in header.names or header.line == 0
    (lines,) = tee(lines, 1)  # Each later tee of it looks ahead without consuming a line.
    for number, line in lines:
        cells = line.rstrip("\n").split(header.delimiter)
        if '"' in line:
            if any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells):
                (lookahead,) = tee(lines, 1)
                if quoted_row := _parse_quoted_row(line, lookahead, header):
                    cells, line_count = quoted_row
                    for _ in range(line_count - 1):
                        next(lines)
                    yield number, cells
                    continue
            cells = [_unquoted(cell, never_quotes) for cell in cells]
        yield number, cells


def _parse_quoted_row(
    first_line: str, next_lines: Iterator[tuple[int, str]], header: _Header
) -> tuple[list[str], int] | None:
    """Return the cells and line count of a row whose quotes enclose a line break or a delimiter.

    Return None if the quotes are text: they are unbalanced, or each line is a complete row by itself.
    """
    row_lines = [first_line]

    def iterate_lines() -> Iterator[str]:
        yield first_line
        for _, line in islice(next_lines, _MAX_LINES_PER_ROW):
            row_lines.append(line)
            yield line

    try:
        cells = next(csv.reader(iterate_lines(), delimiter=header.delimiter, strict=True))
    except csv.Error:
        return None
    cell_counts = {line.count(header.delimiter) + 1 for line in row_lines if not line.isspace()}
    return None if cell_counts == {len(header.names)} else (cells, len(row_lines))


def _unquoted(cell: str, never_quotes: bool) -> str:
    found = _QUOTED.fullmatch(cell)
    return found[1].replace('""', '"') if found and ('""' in found[1] or not never_quotes) else cell


def _common_voice_durations(path: Path) -> dict[str, float]:
    """They save opening every clip."""
    rows = (line.split() for _, line in read_lines(path)) if path.is_file() else ()
    return {row[0]: int(row[1]) / 1000 for row in rows if len(row) == 2 and row[1].isdecimal()}
