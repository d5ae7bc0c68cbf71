"""Converting the fields of a manifest's line or a table's row to an utterance."""

import re
import sys
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harken.audio.reading import read_header
from harken.audio.samples import parse_channel
from harken.corpus.formats.columns import UNITS_PER_SECOND, Columns
from harken.corpus.formats.paths import AudioFinder, MissingAudio
from harken.corpus.formats.split_names import Split, parse_split
from harken.corpus.utterance import UNMEASURED, Problem, Utterance, default_id, place_of
from harken.errors import HarkenError
from harken.text.words import clean

_LATEST_SECONDS = 1e7
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NO_COLUMNS = Columns({}, {}, ())
_TIME = re.compile(
    r"(?:(?:(?P<hours>\d+):)?(?P<minutes>\d+):)?(?P<number>[\d.,]+(?:e[-+]?\d+)?) ?(?P<unit>[a-z]*)"
)


class Row(NamedTuple):
    """An entry of a listing, with the values that assign it to a split."""

    entry: Utterance | Problem
    audio_directory: str | None = None  # As the listing spells it. None if the row names no audio.
    split: Split = None  # From the split column.
    unrecognized_columns: tuple[str, ...] = ()


def make_error_row(source: Path, line: int, cause: object) -> Row:
    return Row(Problem(place_of(source, line), str(cause), is_fatal=True))


def parse_row(
    fields: Mapping[str, Any], find: AudioFinder, source: Path, line: int, columns: Columns = _NO_COLUMNS
) -> Row:
    """A field that is None or empty counts as absent."""
    name = fields.get("audio")
    if isinstance(name, dict):  # Hugging Face's audio feature.
        name = name.get("path")
    if not isinstance(name, str) or not name.strip():
        return make_error_row(source, line, "it names no audio file.")
    entry: Utterance | Problem
    try:
        text = fields.get("text")
        if not isinstance(text, str):
            raise HarkenError("its text is missing, or is not a string.")
        if not text.isascii() and _SURROGATE.search(text):
            raise HarkenError("its text has half of a surrogate pair.")
        file = find(name)
        offset, seconds = _parse_span(fields, columns.units_per_second, file)
        channel = _channel(fields.get("channel"))
        entry = Utterance(
            _label(fields.get("id")) or default_id(name, offset, channel),
            file,
            seconds or UNMEASURED,
            clean(text),
            _label(fields.get("speaker")),
            offset,
            channel,
            source,
            line,
        )
    except HarkenError as error:
        entry = Problem(place_of(source, line), str(error), is_fatal=not isinstance(error, MissingAudio))
    directory = sys.intern(name.replace("\\", "/").rpartition("/")[0])
    split = parse_split(str(fields["split"])) if "split" in fields else None
    return Row(entry, directory, split, columns.unrecognized_names)


def _parse_span(
    fields: Mapping[str, Any], units: Mapping[str, float], file: str
) -> tuple[float | None, float | None]:
    """Return the offset and the duration, in seconds."""
    offset = _parse_seconds(fields, "offset", units)
    seconds = _parse_seconds(fields, "duration", units)
    if ("start" not in fields and "end" not in fields) or (offset is not None and seconds):
        return offset, seconds
    start = _parse_seconds(fields, "start", units)
    end = _parse_seconds(fields, "end", units)
    start = offset if start is None else start
    if end is None:
        return start, seconds
    if start is None or end <= start:
        raise HarkenError(f"its end, {end:g} s, needs a start that is earlier.")
    # Clips that are already cut out often keep the times that they had in a longer recording.
    with suppress(HarkenError):
        if (
            start > 0
            and end > (length := read_header(Path(file)).seconds)
            and abs(end - start - length) < 0.1
        ):
            return None, length
    return start, round(end - start, 6)


def _parse_seconds(fields: Mapping[str, Any], field: str, units: Mapping[str, float]) -> float | None:
    value = fields.get(field)
    if value is None or value == "":
        return None
    units_per_second = units.get(field, 1)
    try:
        is_text = isinstance(value, str)
        seconds = _parse_time(value, units_per_second) if is_text else float(value) / units_per_second
        if 0 <= seconds < _LATEST_SECONDS:
            return seconds
    except TypeError, ValueError, OverflowError, KeyError:
        pass
    raise HarkenError(f"the {field} should be a time such as 2.5 or 1:02.5, not {str(value)[:40]!r}.")


def _parse_time(text: str, units_per_second: float) -> float:
    """Parse `2.5`, `2500 ms`, `1:02.5` or `00:01:02,500` to seconds. A unit in `text` wins."""
    match = _TIME.fullmatch(unicodedata.normalize("NFKC", text).strip().lower())
    if not match:
        raise ValueError(text)
    if match["minutes"]:
        minutes = 60 * int(match["hours"] or 0) + int(match["minutes"])
        return 60 * minutes + float(match["number"].replace(",", "."))
    return float(match["number"]) / (UNITS_PER_SECOND[match["unit"]] if match["unit"] else units_per_second)


def _channel(value: Any) -> int | None:
    """A name such as a broadcaster's is no audio channel, and leaves the choice to the audio."""
    try:
        return None if value is None else parse_channel(value)
    except HarkenError:
        if re.fullmatch(r"[-\d.]+", str(value)):
            raise
        return None


def _label(value: Any) -> str | None:
    return None if value is None else sys.intern(str(value).strip()) or None
