"""lhotse's manifests: cuts, or supervisions with their recordings.

The lhotse package is not used: it imports torch, runs `command` sources and downloads `url` sources.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harken.audio.samples import MIX
from harken.corpus.formats.fields import Row, make_error_row, parse_row
from harken.corpus.formats.manifest import parse_json_object
from harken.corpus.formats.paths import AudioFinder
from harken.corpus.formats.pipes import Reading, parse_pipe
from harken.corpus.utterance import Problem, place_of
from harken.errors import HarkenError
from harken.files import read_lines

Record = Mapping[str, Any]

_WHOLE_FILE_TOLERANCE_SECONDS = 0.01


def get_lhotse_kind(record: Record) -> str | None:
    """Return the word that lhotse's file names have for a manifest of such records."""
    if "sources" in record and "sampling_rate" in record:
        return "recordings"
    if str(record.get("type")).endswith("Cut"):
        return "cuts"
    if record.keys() >= {"recording_id", "start", "duration"} and "num_features" not in record:
        return "supervisions"
    return None


def get_sibling_manifest(path: Path, kind: str, sibling_kind: str) -> Path | None:
    """Return the file whose name has `sibling_kind` instead of `kind`, compressed or not."""
    name = re.sub(kind, sibling_kind, path.name.lower()).removesuffix(".gz")
    siblings = (sibling for sibling in sorted(path.parent.glob("*.[jJ]*")) if sibling != path)
    return next((sibling for sibling in siblings if sibling.name.lower() in (name, f"{name}.gz")), None)


def read_lhotse(path: Path, kind: str) -> Iterator[Row]:
    recordings = {}
    if kind != "cuts":
        sibling_kind = "recordings" if kind == "supervisions" else "supervisions"
        sibling = get_sibling_manifest(path, kind, sibling_kind)
        if sibling is None and kind == "supervisions":  # One manifest may have the recordings of all splits.
            candidates = [*path.parent.glob("*recordings*.jsonl*")]
            sibling = candidates[0] if len(candidates) == 1 else None
        if sibling is None:
            raise HarkenError(
                f"{path} is a lhotse manifest of {kind}, and needs one of {sibling_kind} beside it,"
                f" with {sibling_kind!r} instead of {kind!r} in its name."
            )
        recordings_path, path = (sibling, path) if kind == "supervisions" else (path, sibling)
        recordings = _read_recordings(recordings_path)
    find = AudioFinder.for_recipe(path.parent)
    seen_segments = set()
    for number, line in read_lines(path):
        if line.isspace():
            continue
        try:
            record = parse_json_object(line)
            if kind == "cuts":
                segments = _convert_cut(record)
            elif recording := recordings.get(str(record["recording_id"])):
                segments = [_convert_supervision(record, recording, 0)]
            else:
                cause = f"recording {record['recording_id']} is not in {recordings_path.name}."
                yield Row(Problem(place_of(path, number), cause))
                continue
        except HarkenError as error:
            yield make_error_row(path, number, error)
        except KeyError as error:
            yield make_error_row(path, number, f"this lhotse record lacks the field {error}.")
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            yield make_error_row(path, number, f"a field of this lhotse record has the wrong type ({error}).")
        else:
            for fields in segments:
                # Cuts that are windows of one recording repeat the supervisions that cross their edges.
                key = (str(fields["id"]), str(fields["audio"]), fields["offset"])
                if kind != "cuts" or key not in seen_segments:
                    seen_segments.add(key)
                    yield parse_row(fields, find, path, number)


def _read_recordings(path: Path) -> dict[str, Record]:
    recordings: dict[str, Record] = {}
    for number, line in read_lines(path):
        if not line.isspace():
            try:
                record = parse_json_object(line)
            except HarkenError as error:
                raise HarkenError(f"{place_of(path, number)}: {error}") from None
            recordings[str(record.get("id"))] = record
    return recordings


def _convert_cut(cut: Record) -> list[dict[str, Any]]:
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut") or not cut.get("recording"):
        raise HarkenError(
            f"this {cut['type']} is mixed, padded or has only features, so no audio file holds it."
            " Name the manifest of supervisions instead."
        )
    return [
        _convert_supervision(supervision, cut["recording"], float(cut["start"]))
        for supervision in cut.get("supervisions") or []
    ]


def _convert_supervision(supervision: Record, recording: Record, cut_start: float) -> dict[str, Any]:
    """Return the fields for `parse_row`. In a cut, a supervision's start is relative to `cut_start`."""
    for transform in recording.get("transforms") or []:
        if transform["name"] != "Resample":
            raise HarkenError(
                f"its recording has the transform {transform['name']}, which harken does not apply."
                " Name a manifest from before augmentation."
            )
    file, channel = _locate_channel(recording, supervision.get("channel", 0))
    start = round(cut_start + float(supervision["start"]), 6)
    duration = float(supervision["duration"])
    is_whole_file = not start and abs(duration - float(recording["duration"])) < _WHOLE_FILE_TOLERANCE_SECONDS
    return {
        "id": supervision.get("id"),
        "audio": file,
        "text": supervision.get("text") or "",
        "speaker": supervision.get("speaker"),
        "offset": None if is_whole_file else start,
        "duration": duration,
        "channel": "mix" if channel == MIX else channel,
    }


def _locate_channel(recording: Record, channel_ids: int | list[int]) -> Reading:
    """lhotse numbers channels from 0, across all of a recording's sources."""
    channel_ids = channel_ids if isinstance(channel_ids, list) else [channel_ids]
    source = next((source for source in recording["sources"] if {*channel_ids} & {*source["channels"]}), None)
    if source is None:
        raise HarkenError(f"recording {recording['id']} has no channel {channel_ids}.")
    if source["type"] == "command":
        reading = parse_pipe(source["source"].strip().removesuffix("|"))
    elif source["type"] == "file":
        reading = Reading(source["source"])
    else:
        raise HarkenError(
            f"its audio is a source of type {source['type']!r}, and harken reads only files."
            " Write the audio to files with lhotse's `save_audios`."
        )
    if len(source["channels"]) == 1:
        return reading
    indices = [index for index, channel_id in enumerate(source["channels"], 1) if channel_id in channel_ids]
    return Reading(reading.file, indices[0] if len(indices) == 1 else MIX)
