"""Finding out which utterances the starting model of a fine-tuning run has had in train and in dev."""

import json
from pathlib import Path

from harken.audio.samples import parse_channel
from harken.corpus.fingerprints import SPLIT_RECORD, SplitRecord
from harken.corpus.utterance import Utterance, place_of
from harken.errors import HarkenError
from harken.files import read_json, read_lines
from harken.model.folder import CONFIG, DEV_MANIFEST


def read_source_record(directory: Path) -> SplitRecord | None:
    """Return the record of the model in `directory`, or None if it is a published checkpoint.

    A harken model without SPLIT_RECORD gets an incomplete record, of its DEV_MANIFEST if it has one.
    """
    if (directory / SPLIT_RECORD).is_file():
        return SplitRecord.read_file(directory / SPLIT_RECORD)
    if not (directory / CONFIG).is_file() or "format_version" not in read_json(directory / CONFIG):
        return None
    dev = _read_dev_manifest(directory / DEV_MANIFEST) if (directory / DEV_MANIFEST).is_file() else []
    return SplitRecord.from_utterances([], dev, is_complete=False)


def _read_dev_manifest(path: Path) -> list[Utterance]:
    """Unlike the corpus reader, keep the entries whose audio has moved since training."""
    utterances = []
    for line_number, line in read_lines(path):
        if line.isspace():
            continue
        try:
            row = json.loads(line)
            utterance = Utterance(
                row["id"],
                path.parent / row["audio_filepath"],
                float(row["duration"]),
                row["text"],
                row.get("speaker"),
                float(row["offset"]) if "offset" in row else None,
                parse_channel(row["channel"]) if "channel" in row else None,
            )
        except LookupError, TypeError, ValueError:
            raise HarkenError(
                f"{place_of(path, line_number)} is not as training wrote it, so the starting model's dev set"
                " is unknown. Restore the file, or move it out of the model's directory."
            ) from None
        utterances.append(utterance)
    return utterances
