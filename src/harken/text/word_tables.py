"""Word lists that were saved from a spreadsheet, with a header row that names their columns."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from harken.errors import HarkenError

_WORD_COLUMN = re.compile(r"(?:hot ?word|key ?word|phrase|word|term|name|orthography)s?", re.IGNORECASE)

_DELIMITERS = "\t,;|"
_MAX_TITLE_ROWS = 20


def read_word_table(
    lines: Sequence[str], value_column: re.Pattern[str], path: Path
) -> list[tuple[int, str, str]] | None:
    """Return the line number, word and value of each row below the header, or None if there is no header.

    The header has a cell that matches `_WORD_COLUMN` and one that matches `value_column`.
    """
    try:
        for header_index, line in enumerate(lines[:_MAX_TITLE_ROWS]):
            for delimiter in _DELIMITERS:
                names = [name.strip() for name in next(csv.reader([line[:1000]], delimiter=delimiter), [])]
                columns = [_find_column(names, pattern) for pattern in (_WORD_COLUMN, value_column)]
                if columns[0] is not None and columns[1] is not None:
                    return _read_rows(lines, header_index + 1, delimiter, columns[0], columns[1])
    except csv.Error as error:
        raise HarkenError(f"{path} has a header row, but is not a valid table: {error}.") from None
    return None


def _find_column(names: Sequence[str], pattern: re.Pattern[str]) -> int | None:
    return next((index for index, name in enumerate(names) if pattern.fullmatch(name)), None)


def _read_rows(
    lines: Sequence[str], first_index: int, delimiter: str, word_index: int, value_index: int
) -> list[tuple[int, str, str]]:
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines[first_index:]), delimiter=delimiter, skipinitialspace=True
    )
    rows = []
    for cells in reader:
        cells += [""] * (max(word_index, value_index) + 1 - len(cells))
        word = cells[word_index].strip()
        value = cells[value_index].strip()
        if word or value:
            rows.append((first_index + reader.line_num, word, value))
    return rows
