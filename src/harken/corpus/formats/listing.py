"""Reading a listing, which is anything that names recordings and their text, whatever its format."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harken.corpus.formats.columns import NotAListing, recognize_columns
from harken.corpus.formats.fields import Row
from harken.corpus.formats.kaldi import read_kaldi
from harken.corpus.formats.lhotse import get_lhotse_kind, get_sibling_manifest, read_lhotse
from harken.corpus.formats.manifest import parse_json_object, read_manifest
from harken.corpus.formats.parquet import find_parquet_columns, read_parquet
from harken.corpus.formats.split_names import Split, parse_path_split
from harken.corpus.formats.spreadsheet import SPREADSHEET_SUFFIXES, load_sheets, read_spreadsheet
from harken.corpus.formats.table import MAX_TITLE_ROWS, find_header, read_table
from harken.corpus.utterance import UNMEASURED, Problem, Utterance
from harken.display import Display
from harken.errors import HarkenError
from harken.files import read_lines

_MANIFEST_SUFFIXES = (".jsonl", ".json", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
_UNSUPPORTED_SUFFIXES = dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as .xlsx or CSV.") | {
    ".arrow": "Convert it with the dataset's `to_parquet` method."
}
_SUFFIXES = (*_MANIFEST_SUFFIXES, *_TABLE_SUFFIXES, *SPREADSHEET_SUFFIXES, ".parquet", *_UNSUPPORTED_SUFFIXES)


def split_listing_name(name: str) -> tuple[str, str]:
    """Return the stem and the lower-case suffix of a file name, apart from any `.gz`."""
    stem, suffix = os.path.splitext(name[:-3] if name.lower().endswith(".gz") else name)  # noqa: PTH122
    return stem, suffix.lower()


def has_listing_suffix(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_SUFFIXES)


def check_listing(path: Path) -> None:
    """Read the start of a file. Raise `NotAListing` if it is something else, such as a table of speakers."""
    listing_format = _detect_format(path)
    if listing_format == "spreadsheet":
        load_sheets(path, MAX_TITLE_ROWS)
    elif listing_format == "parquet":
        find_parquet_columns(path)
    elif listing_format == "table":
        find_header(path)
    elif listing_format == "manifest":
        names = (*parse_json_object(_read_first_line(path)),)
        if not recognize_columns(names).is_header:
            raise NotAListing(path, names)
    elif listing_format != "supervisions" and get_sibling_manifest(path, listing_format, "supervisions"):
        raise NotAListing(path)  # The supervisions stand for this manifest.
    elif listing_format == "recordings":
        raise NotAListing(path, ["id", "sources"])


def read_listing(path: Path, display: Display) -> list[Row]:
    """`path` is a file, or a Kaldi data directory."""
    rows: list[Row] = []
    try:
        rows += _iterate_rows(path, display)
    except HarkenError as error:
        if not rows:
            raise
        rows.append(Row(Problem("", f"{error} Nothing after it was read.", is_fatal=True)))
    if not rows:
        raise HarkenError(f"{path} has no rows, so it lists no recordings.")
    _reject_unbounded_segments(rows)
    return rows


def get_directory_splits(rows: Sequence[Row], listing_directory: Path) -> dict[str | None, Split]:
    """Return the split that each `audio_directory` names, below the listing or the directories' ancestor."""
    names = {row.audio_directory for row in rows}
    root = Path(os.path.normpath(listing_directory.absolute()))  # Unlike `resolve`, it keeps links' names.
    paths = {name: Path(os.path.normpath(root / name)) for name in names if name is not None}
    if not all(path.is_relative_to(root) for path in paths.values()):
        root = Path(os.path.commonpath(paths.values()))
    return {name: parse_path_split(path.parts[len(root.parts) :]) for name, path in paths.items()}


def _iterate_rows(path: Path, display: Display) -> Iterator[Row]:
    match "kaldi" if path.is_dir() else _detect_format(path):
        case "kaldi":
            return read_kaldi(path)
        case "spreadsheet":
            return read_spreadsheet(path)
        case "parquet":
            return read_parquet(path)
        case "table":
            return read_table(path)
        case "manifest":
            return read_manifest(path, display)
        case lhotse_kind:
            return read_lhotse(path, lhotse_kind)


def _detect_format(path: Path) -> str:
    _, suffix = split_listing_name(path.name)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise HarkenError(f"{path}: harken does not read {suffix} files. {_UNSUPPORTED_SUFFIXES[suffix]}")
    if suffix in SPREADSHEET_SUFFIXES:
        return "spreadsheet"
    if suffix == ".parquet":
        return "parquet"
    first_line = _read_first_line(path)
    if suffix in _TABLE_SUFFIXES or (suffix not in _MANIFEST_SUFFIXES and not first_line.startswith("{")):
        return "table"
    if first_line.startswith("["):
        raise HarkenError(
            f"{path} is one JSON array. A manifest has an object on each line, and no brackets."
        )
    with suppress(HarkenError):  # The manifest reader names the line.
        lines = (line for _, line in islice(read_lines(path), MAX_TITLE_ROWS))
        record = parse_json_object(next((line for line in lines if line.lstrip().startswith("{")), "{}"))
        if not recognize_columns((*record,)).is_header:
            return get_lhotse_kind(record) or "manifest"
    return "manifest"


def _read_first_line(path: Path) -> str:
    return next((line.strip() for _, line in read_lines(path) if not line.isspace()), "{}")


def _reject_unbounded_segments(rows: list[Row]) -> None:
    """Replace with a problem each of several rows that would run to the end of the same file.

    Without a start time or unrecognized columns, such rows are only duplicates.
    """
    first_indices: dict[object, int] = {}
    indices_by_group: dict[int, list[int]] = defaultdict(list)
    for index, (entry, _, _, column_names) in enumerate(rows):
        if not isinstance(entry, Utterance):
            continue
        is_unbounded = bool(column_names) if entry.offset is None else entry.seconds == UNMEASURED
        if is_unbounded:
            key = entry.file if entry.channel is None else (entry.file, entry.channel)
            if (first_index := first_indices.setdefault(key, index)) != index:
                indices_by_group[first_index].append(index)
    for first_index, other_indices in indices_by_group.items():
        indices = [first_index, *other_indices]
        utterances = [entry for index in indices if isinstance(entry := rows[index].entry, Utterance)]
        first = utterances[0]
        if first.seconds != UNMEASURED and all(utterance.text == first.text for utterance in utterances):
            continue  # A manifest repeats lines to oversample them.
        missing = "no start and end times" if first.offset is None else "no end time"
        cause = f"{len(indices)} rows share {first.audio.name} and have {missing}."
        if column_names := rows[first_index].unrecognized_columns:
            cause += f" These columns are not recognized: {', '.join(map(repr, column_names))}."
        cause += " Call the time columns start and end (seconds), or start_ms and end_ms."
        for index, utterance in zip(indices, utterances, strict=True):
            rows[index] = rows[index]._replace(entry=Problem(utterance.place, cause, is_fatal=True))
