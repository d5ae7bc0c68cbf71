"""Keeping absolute paths, which often hold a user's name, out of the model directory."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from harken.corpus.formats.manifest import build_manifest_rows, write_manifest_rows
from harken.corpus.utterance import Utterance
from harken.files import PathLike

_ABSOLUTE_DIRECTORY = r"(?:[A-Za-z]:)?[/\\](?:[^/\\\s]+[/\\])+"


class PathRedactor:
    """Removes the directories from absolute paths in messages."""

    def __init__(self, paths: Iterable[PathLike]) -> None:
        """The ancestors of `paths` are recognized even if their names have spaces."""
        directories = {parent for path in paths for parent in Path(path).absolute().parents if parent.name}
        prefixes = sorted((f"{directory}{os.sep}" for directory in directories), key=len, reverse=True)
        alternatives = "|".join([*map(re.escape, prefixes), _ABSOLUTE_DIRECTORY])
        self._pattern = re.compile(rf"(?<![^\s('\"])(?:{alternatives})")

    def redact_text(self, text: str) -> str:
        return self._pattern.sub("", text)


def write_relative_manifest(path: Path, utterances: Sequence[Utterance]) -> None:
    """Write a manifest whose audio paths, and ids that are paths, are not absolute."""
    directory = path.parent.resolve()
    rows = build_manifest_rows(utterances)
    redactor = PathRedactor(Path(row["audio_filepath"]).parent for row in rows)
    for row in rows:
        audio = Path(row["audio_filepath"])
        row["id"] = redactor.redact_text(row["id"])
        if audio.drive == directory.drive:  # Windows has no relative path to another drive.
            row["audio_filepath"] = os.path.relpath(audio.parent.resolve() / audio.name, directory)
    write_manifest_rows(path, rows)
