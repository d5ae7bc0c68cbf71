"""Kaldi's data folders: wav.scp and text, with segments, utt2spk and utt2dur if they are there."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from harken.audio.samples import MIX
from harken.corpus.formats.fields import Row, make_error_row, parse_row
from harken.corpus.formats.paths import AudioFinder
from harken.corpus.formats.pipes import Reading, parse_pipe
from harken.corpus.utterance import Problem, Utterance, place_of
from harken.errors import HarkenError
from harken.files import read_lines

RECORDINGS = "wav.scp"

Table = dict[str, tuple[int, str]]  # By key: the line's number, and the rest of it.


def read_kaldi(folder: Path) -> Iterator[Row]:
    tables: dict[str, Table] = {}
    for name in (RECORDINGS, "text", "segments", "utt2spk", "utt2dur"):
        tables[name] = {}
        if name in (RECORDINGS, "text") or (folder / name).exists():
            yield from _read_into(tables[name], folder / name)
    readings = {}
    for key, (number, entry) in tables[RECORDINGS].items():
        try:
            readings[key] = _reading(entry)
        except HarkenError as error:
            yield make_error_row(folder / RECORDINGS, number, error)

    find = AudioFinder.for_recipe(folder)
    # A problem with an utterance's audio is on its line in this file.
    listing = "segments" if (folder / "segments").exists() else RECORDINGS
    texts, listed = folder / "text", folder / listing
    for key, (number, text) in tables["text"].items():
        if key not in tables[listing]:
            yield Row(Problem(place_of(texts, number), f"{key} is not in {listing}."))
            continue
        line, entry = tables[listing].pop(key)
        try:
            recording, fields = _segment(entry) if listing == "segments" else (key, {})
        except HarkenError as error:
            yield make_error_row(listed, line, error)
            continue
        if recording not in readings:
            if listing == "segments" and recording not in tables[RECORDINGS]:
                yield Row(Problem(place_of(listed, line), f"{recording} is not in {RECORDINGS}."))
            continue
        file, channel = readings[recording]
        if channel is not None:
            fields["channel"] = "mix" if channel == MIX else channel
        for field, name in (("speaker", "utt2spk"), ("duration", "utt2dur")):
            fields[field] = tables[name].get(key, (0, None))[1]
        row = parse_row(fields | {"id": key, "audio": file, "text": text}, find, listed, line)
        if isinstance(row.entry, Utterance):
            row = row._replace(entry=replace(row.entry, source=texts, line=number))
        yield row
    for key, (number, _) in tables[listing].items():
        yield Row(Problem(place_of(listed, number), f"{key} is not in text."))


def _read_into(table: Table, path: Path) -> Iterator[Row]:
    for number, line in read_lines(path):
        if line.isspace():
            continue
        key, *rest = line.split(maxsplit=1)
        if key in table:
            yield make_error_row(path, number, f"{key} is also on line {table[key][0]}.")
        else:
            table[key] = number, "".join(rest).strip()


def _reading(entry: str) -> Reading:
    if entry.endswith("|"):
        return parse_pipe(entry[:-1])
    if re.search(r"\.ark:\d+$", entry):
        raise HarkenError("harken does not read Kaldi's archives. Write the audio to files with wav-copy.")
    return Reading(entry)


def _segment(entry: str) -> tuple[str, dict[str, Any]]:
    """Kaldi counts channels from 0, and an end of -1 is the recording's."""
    found = re.fullmatch(r"(\S+)\s+(\S+)\s+(?:-1(?:\.0*)?|(\S+))(?:\s+(\d{1,2}))?", entry)
    if not found:
        raise HarkenError("a segment should have an utterance, a recording, a start and an end.")
    return found[1], {"start": found[2], "end": found[3], "channel": found[4] and int(found[4]) + 1}
