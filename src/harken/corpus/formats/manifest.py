"""JSON Lines manifests, as NeMo and Hugging Face have them, in and out."""

import json
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harken.audio.samples import MIX
from harken.corpus.formats.columns import recognize_columns
from harken.corpus.formats.durations import apply_stated_durations
from harken.corpus.formats.fields import Row, make_error_row, parse_row
from harken.corpus.formats.paths import AudioFinder
from harken.corpus.utterance import Utterance
from harken.display import Display
from harken.errors import HarkenError
from harken.files import read_lines, write_whole

_EXAMPLE = '{"audio_filepath": "a.wav", "text": "what was said"}'


def read_manifest(path: Path, display: Display) -> Iterator[Row]:
    find = AudioFinder([path.parent, Path()])
    rows = []
    file_sizes = array("q")
    try:
        for number, line in read_lines(path):
            if line.isspace():
                continue
            try:
                record = parse_json_object(line)
                columns = recognize_columns((*record,))
                rows.append(parse_row(columns.get_fields([*record.values()]), find, path, number, columns))
            except HarkenError as error:
                rows.append(make_error_row(path, number, f"{error} Each line should look like {_EXAMPLE}"))
            file_sizes.append(find.last_file_size)
    except HarkenError:
        yield from rows
        raise
    apply_stated_durations(rows, file_sizes, display)
    yield from rows


def parse_json_object(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise HarkenError(f"this is not JSON ({getattr(error, 'msg', 'it is too deep or long')}).") from None
    if not isinstance(record, dict):
        raise HarkenError("this is not a JSON object.")
    return record


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    write_manifest_rows(path, build_manifest_rows(utterances))


def build_manifest_rows(utterances: Iterable[Utterance]) -> list[dict[str, Any]]:
    """Return the fields of each utterance's manifest line, with an absolute audio path."""
    rows = []
    for utterance in utterances:
        fields = {
            "id": utterance.id,
            "audio_filepath": str(utterance.audio.absolute()),
            "text": utterance.text,
            "duration": utterance.seconds,
            "offset": utterance.offset,
            "channel": "mix" if utterance.channel == MIX else utterance.channel,
            "speaker": utterance.speaker,
        }
        rows.append({name: value for name, value in fields.items() if value is not None})
    return rows


def write_manifest_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_whole(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
