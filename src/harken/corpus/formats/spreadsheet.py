"""Excel workbooks, each of whose visible sheets may be a table."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from harken.corpus.formats.columns import TIME_FIELDS, Columns, NotAListing
from harken.corpus.formats.fields import Row, make_error_row, parse_row
from harken.corpus.formats.paths import AudioFinder
from harken.corpus.formats.split_names import parse_split
from harken.corpus.formats.table import MAX_TITLE_ROWS, recognize_header
from harken.errors import HarkenError

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm")

_DISPLAYABLE_NUMBER_FORMAT = re.compile(r"(?P<digits>0+)(?:\.(?P<decimals>0+))?(?P<percent>%?)")
_RETYPE_ADVICE = "Format the column as text, and type the value again."


class _Sheet(NamedTuple):
    title: str
    source: Path  # For messages: the workbook, with the title if there are several sheets.
    header_line: int
    columns: Columns
    rows: list[Sequence[Any]]  # Of openpyxl's cells, from the first line.


def read_spreadsheet(path: Path) -> Iterator[Row]:
    """A sheet's title, such as `test`, is the split of its rows."""
    find = AudioFinder.for_table(path)
    for sheet in load_sheets(path):
        header_values = [cell.value for cell in sheet.rows[sheet.header_line - 1]]
        for line, cells in enumerate(sheet.rows[sheet.header_line :], sheet.header_line + 1):
            values = [cell.value for cell in cells]
            if values == header_values or all(value is None or not str(value).strip() for value in values):
                continue
            fields = {"text": ""}
            try:
                for field, cell in sheet.columns.get_fields(cells).items():
                    fields[field] = _format_cell(cell, field)
            except HarkenError as error:
                yield make_error_row(sheet.source, line, error)
                continue
            row = parse_row(fields, find, sheet.source, line, sheet.columns)
            yield row._replace(split=row.split or parse_split(sheet.title))


def load_sheets(path: Path, max_row_count: int | None = None) -> list[_Sheet]:
    """Return the visible sheets that have a header."""
    rows_by_title = _load_cells(path, max_row_count)
    sheets = []
    for title, rows in rows_by_title.items():
        source = Path(f"{path} [{title}]") if len(rows_by_title) > 1 else path
        for line, cells in enumerate(rows[:MAX_TITLE_ROWS], 1):
            if columns := recognize_header([str(cell.value or "") for cell in cells], source, line):
                sheets.append(_Sheet(title, source, line, columns, rows))
                break
    if not sheets:
        raise NotAListing(path)
    return sheets


def _load_cells(path: Path, max_row_count: int | None) -> dict[str, list[Sequence[Any]]]:
    import openpyxl  # Importing it takes longer than reading most corpora.

    rows_by_title: dict[str, list[Sequence[Any]]] = {}
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # About styles and extensions that it drops.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in workbook.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some writers understate them.
                    rows_by_title[sheet.title] = [*sheet.iter_rows(max_row=max_row_count)]
    except Exception as error:  # openpyxl passes on the errors of zipfile, zlib and the XML parser.
        raise HarkenError(
            f"Cannot read {path} as an Excel workbook: {error}. Save it as .xlsx without a password."
        ) from None
    return rows_by_title


def _format_cell(cell: Any, field: str) -> str:
    """Return the cell as text: a time field at full precision, and any other as Excel displays it."""
    value = cell.value
    if cell.data_type == "e":
        raise HarkenError(f"cell {cell.coordinate} holds the error {value}. {_RETYPE_ADVICE}")
    if value is None:
        return ""
    if isinstance(value, str):
        # Excel escapes a carriage return in a cell.
        text = value.replace("_x000D_", "\r").strip()
        return re.sub(r"^(\d+),(\d{1,2})$", r"\1.\2", text) if field in TIME_FIELDS else text
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.date):
        raise HarkenError(f"its {field}, in cell {cell.coordinate}, is stored as a date. {_RETYPE_ADVICE}")
    if isinstance(value, datetime.time | datetime.timedelta):
        return _format_time(value, cell.number_format.lower(), field)
    if field in TIME_FIELDS or cell.number_format.lower() in ("general", "@"):
        return f"{value:.15g}"
    match = _DISPLAYABLE_NUMBER_FORMAT.fullmatch(cell.number_format)
    if match:
        decimal_count = len(match["decimals"] or "")
        number = f"{value * 100 if match['percent'] else value:.{decimal_count}f}"
        integer, point, decimals = number.partition(".")
        return integer.zfill(len(match["digits"])) + point + decimals + match["percent"]
    if field == "text":
        raise HarkenError(
            f"its text, in cell {cell.coordinate}, is the number {value} in the format"
            f" {cell.number_format!r}. {_RETYPE_ADVICE}"
        )
    return f"{value:.15g}"


def _format_time(value: datetime.time | datetime.timedelta, number_format: str, field: str) -> str:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    total_minutes, seconds = divmod(value.total_seconds(), 60)
    hours, minutes = divmod(int(total_minutes), 60)
    if field not in TIME_FIELDS and "am/pm" in number_format:
        clock = f"{(hours - 1) % 12 + 1}:{minutes:02}"
        return f"{clock} {'AM' if hours < 12 else 'PM'}"
    # Excel stores a typed 1:30 as an hour and a half. As displayed, it is read as in a CSV file.
    if "s" not in number_format and not seconds:
        return f"{hours:02}:{minutes:02}" if "hh" in number_format else f"{hours}:{minutes:02}"
    if field in TIME_FIELDS:
        return f"{hours}:{minutes:02}:{seconds:09.6f}"
    return f"{hours}:{minutes:02}:{seconds:02g}" if "h" in number_format else f"{minutes:02}:{seconds:02g}"
