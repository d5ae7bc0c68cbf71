"""Recognizing the column names of a table and the keys of a manifest."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from harken.errors import HarkenError

TIME_FIELDS = ("start", "end", "offset", "duration")
UNITS_PER_SECOND: dict[str, float] = (
    dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1)
    | dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1000)
    | dict.fromkeys(("min", "mins", "minute", "minutes"), 1 / 60)
)

# The names of each field, likeliest first, in lower case and without spaces or punctuation.
_NAMES = {
    "audio": "audiofilepath audiopath audiofile audiofilename wavfilename wavpath wavfile filename "
    "filepath path audio wav file recording clip",
    "text": "text sentence transcription transcript",
    "speaker": "speaker speakerid clientid spkid spk speakername",
    "id": "id utteranceid uttid",
    "channel": "channel",
    "split": "split splits splitname datasplit datasetsplit partition subset set dataset fold",
}
_FALLBACK_TEXT_NAMES = ("normalizedtext", "rawtext")
_TIME_NAME = re.compile(
    r"(?:segment|seg|utterance|utt|clip|audio|timestamp|time|t)?"
    r"(?:(?P<start>start|begin|beginning|beg|onset|tmin|xmin|from)|(?P<end>end|stop|finish|tmax|xmax|to|until)"
    r"|(?P<offset>offset)|(?P<duration>duration|dur))"
    r"(?:time|timestamp|timecode|offset|at)?(?:in)?"
    rf"(?:(?P<unit>{'|'.join(UNITS_PER_SECOND)})|(?:h*m+)?ss(?:ms|msec|f+)?|(?P<count>sample|frame|byte)s?)"
)


class Columns(NamedTuple):
    indices: dict[str, int]  # By field.
    units_per_second: dict[str, float]  # By time field.
    unrecognized_names: tuple[str, ...]

    @property
    def is_header(self) -> bool:
        return "audio" in self.indices and "text" in self.indices

    def get_fields(self, values: Sequence[Any]) -> dict[str, Any]:
        return {field: values[index] for field, index in self.indices.items() if index < len(values)}


class NotAListing(HarkenError):
    """The file has no audio and text columns, so it may be any other table of the corpus."""

    def __init__(self, path: object, column_names: Sequence[str] = ()) -> None:
        advice = f"It has: {', '.join(column_names)}." if column_names else "Add one as its first line."
        super().__init__(
            f"{path} has no header that names an audio column (such as path, file_name or audio)"
            f" and a text column (text, sentence, transcript or transcription). {advice}"
        )


@lru_cache(maxsize=64)
def recognize_columns(names: tuple[str, ...], requires_start: bool = False) -> Columns:
    """Map fields to indices in `names`. With `requires_start`, a duration counts only beside a start time."""
    keys = [re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).lower() for name in names]
    indices: dict[str, int] = {}
    for field, known_names in _NAMES.items():
        matches = _find_keys(keys, known_names.split())
        if field == "text":
            if "audio" in indices and len(matches) > 1 and keys.count("text") != 1:
                first, second = (names[index] for index in matches[:2])
                raise HarkenError(f"{first!r} and {second!r} could both be the text. Call only one 'text'.")
            matches = matches or _find_keys(keys, _FALLBACK_TEXT_NAMES)
        if matches:
            indices[field] = matches[0]
    time_columns = _recognize_time_columns(names, keys) if {"audio", "text"} <= indices.keys() else {}
    indices |= {field: index for field, (index, _) in time_columns.items()}
    unrecognized_names = tuple(
        name for index, name in enumerate(names) if keys[index] and index not in indices.values()
    )
    if requires_start and indices.keys().isdisjoint(("start", "offset")):
        if "end" in indices:
            raise HarkenError(f"there is an end time, {names[indices['end']]!r}, but no column called start.")
        indices.pop("duration", None)  # A table seldom states the unit, and a whole file has its own length.
    return Columns(indices, {field: unit for field, (_, unit) in time_columns.items()}, unrecognized_names)


def _find_keys(keys: Sequence[str], known_names: Sequence[str]) -> list[int]:
    return [index for name in known_names for index, key in enumerate(keys) if key == name]


def _recognize_time_columns(names: Sequence[str], keys: Sequence[str]) -> dict[str, tuple[int, float]]:
    """Return the index and the units per second of each time field."""
    columns: dict[str, tuple[int, float]] = {}
    count_names = []
    # Alone, or beside other time columns, "from" and "to" are more likely speakers or languages.
    for index in sorted(range(len(keys)), key=lambda index: keys[index] in ("from", "to")):
        match = _TIME_NAME.fullmatch(keys[index])
        if not match or (keys[index] in ("from", "to") and not {"from", "to"} <= {*keys}):
            continue
        field = next(field for field in TIME_FIELDS if match[field])
        if not match["count"]:
            columns.setdefault(field, (index, UNITS_PER_SECOND[match["unit"] or ""]))
        elif field != "duration":
            count_names.append(names[index])
    if count_names and columns.keys().isdisjoint(("start", "offset")):
        raise HarkenError(
            f"{count_names[0]!r} is not a time. Convert it to seconds, and call it start or end."
        )
    has_onset = "start" in columns and "onset" in keys[columns["start"][0]]
    if has_onset and "offset" in columns and "end" not in columns:
        columns["end"] = columns.pop("offset")
    return columns
