"""Naming the audio track that is read from each multi-track file of a corpus."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harken.audio.demuxing import open_track, translate_errors
from harken.audio.sections import find_sections
from harken.corpus.utterance import Utterance
from harken.display import Display, counted
from harken.errors import HarkenError

_SINGLE_TRACK_SUFFIXES = (".wav", ".flac", ".mp3", ".opus", ".sph", ".aif", ".aiff", ".au", ".aac", ".caf")
_MAX_OPENED_FILES = 200
_MAX_NAMED_FILES = 10


def report_default_tracks(utterances: Iterable[Utterance], checked_files: set[str], display: Display) -> None:
    """Check an evenly spaced sample of the files that are not in `checked_files`, and add them to it."""
    all_files = (os.fspath(utterance.file) for utterance in utterances)
    files = sorted({file for file in all_files if not file.lower().endswith(_SINGLE_TRACK_SUFFIXES)})
    files = [file for file in files if file not in checked_files]
    sampled_files = files[:: len(files) // _MAX_OPENED_FILES + 1]
    checked_files.update(sampled_files)
    messages = []
    for path in map(Path, sampled_files):
        # An unreadable file is reported when it is decoded.
        with (
            suppress(HarkenError),
            translate_errors(path),
            open_track(path, find_sections(path)[0], None) as reader,
        ):
            if (track_count := len(reader.container.streams.audio)) > 1:
                messages.append(
                    f"{path} has {track_count} audio tracks. Reading track {reader.track}, its default."
                )
    for message in messages[:_MAX_NAMED_FILES]:
        display.warn(message)
    if len(messages) > _MAX_NAMED_FILES:
        display.warn(
            f"Several audio tracks are also in {counted(len(messages) - _MAX_NAMED_FILES, 'other file')},"
            f" of {len(sampled_files):,} checked. The default track of each is read."
        )
