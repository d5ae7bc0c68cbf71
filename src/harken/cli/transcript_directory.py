"""The output directory of `transcribe`, whose journal lets the same command continue an interrupted run."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harken.cli.outputs import check_distinct, check_writable, name_output_files, path_exists
from harken.errors import HarkenError
from harken.files import CannotWrite, cache_folder, file_version, replacing
from harken.transcript.formats import Format

JOURNAL = ".harken-journal.jsonl"

_MAX_HASHED_BYTES = 2**26  # A larger file is identified by this prefix, its size and its modification time.
# The files that define a harken or Hugging Face model, without its training state.
_MODEL_FILES = (
    "model*.safetensors",
    "*config.json",
    "*token*.json",
    "vocab.json",
    "merges.txt",
    "lexicon.txt",
)
_MODEL_OPTIONS = ("model", "lm")  # Each is a path or a Hugging Face name.
_RESULT_NEUTRAL_OPTIONS = ("device", "threads", "quiet", "batch_size")


class _Entry(NamedTuple):
    name: str  # Of the output file, relative to the output directory.
    content_hash: str
    recording_hash: str
    options_hash: str
    recording_id: str | None  # For CTM, where it depends on the other recordings.


class TranscriptDirectory:
    """Writes one file per recording, and never replaces a file.

    Each journal entry is appended before its file appears, so no interruption leaves a file without one.
    """

    def __init__(
        self,
        path: Path,
        recordings: Sequence[Path],
        relative_paths: Sequence[Path],
        output_format: Format,
        options: Mapping[str, Any],
        recording_ids: Mapping[Path, str],
    ) -> None:
        """Raise if a file is unwritable, or exists and is not the result of `options` on its recording."""
        names = name_output_files(recordings, relative_paths, f".{output_format}")
        self.targets = {recording: path / name for recording, name in zip(recordings, names, strict=True)}
        check_distinct(path, [*self.targets.values()])
        self._journal_path = path / JOURNAL
        self._archive_path = cache_folder() / "journals" / f"{_hash_bytes(os.fsencode(path.resolve()))}.jsonl"
        self._options_hash = _hash_options(options)
        self._recording_ids = recording_ids
        self._entries = _read_journals([self._archive_path, self._journal_path])
        self.pending_recordings = tuple(
            recording for recording in recordings if not self._is_complete(recording)
        )
        self.complete_count = len(recordings) - len(self.pending_recordings)
        self._initial_versions = {recording: _get_version(recording) for recording in self.pending_recordings}
        if self.pending_recordings:
            check_writable(
                [self._journal_path, *(self.targets[recording] for recording in self.pending_recordings)]
            )
            if self._journal_path.exists():
                self._journal_path.open("ab").close()  # It may belong to another user.

    def write(self, recording: Path, text: str) -> None:
        target = self.targets[recording]
        content = text.encode(errors="backslashreplace")
        recording_hash = ""  # Matches nothing, for a recording that has changed or gone during this run.
        with suppress(OSError):
            current_hash = _hash_file(recording)
            if _get_version(recording) == self._initial_versions[recording]:
                recording_hash = current_hash
        entry = _Entry(
            self._get_name(target),
            _hash_bytes(content),
            recording_hash,
            self._options_hash,
            self._recording_ids.get(recording),
        )
        with replacing(target) as temporary_path:
            temporary_path.write_bytes(content)
            self._append(entry)
            if path_exists(target):
                raise _make_conflict_error(target, "was created by another program during this run")

    def archive_journal(self) -> None:
        """Move the journal to the cache, so that a finished directory holds only transcripts."""
        with suppress(OSError):  # The journal then stays where it is.
            content = self._journal_path.read_bytes()
            self._archive_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._archive_path.open("ab") as file:
                file.write(content)
            self._journal_path.unlink()

    def _is_complete(self, recording: Path) -> bool:
        """Return whether the output file holds this command's result. Raise if it holds anything else."""
        target = self.targets[recording]
        if not path_exists(target):
            return False
        entries = self._entries[self._get_name(target)]
        if not entries or not target.is_file():
            raise _make_conflict_error(target, "may be a reference")
        content_hash = _hash_bytes(target.read_bytes())
        entries = [entry for entry in entries if entry.content_hash == content_hash]
        if not entries:
            raise _make_conflict_error(target, "has changed since harken wrote it")
        latest_entry = entries[-1]
        if latest_entry.options_hash != self._options_hash:
            raise _make_conflict_error(target, "was made with another model or other options")
        if latest_entry.recording_hash != _hash_file(recording):
            raise _make_conflict_error(target, f"was made from other audio than {recording}")
        if latest_entry.recording_id != self._recording_ids.get(recording):
            raise _make_conflict_error(
                target,
                f"names its recording {latest_entry.recording_id}, not {self._recording_ids[recording]}",
            )
        return True

    def _append(self, entry: _Entry) -> None:
        try:
            with self._journal_path.open("ab") as file:
                file.write(b"\n" + json.dumps(entry._asdict()).encode())  # This ends a truncated line too.
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise CannotWrite(self._journal_path, error.strerror) from None

    def _get_name(self, target: Path) -> str:
        return target.relative_to(self._journal_path.parent).as_posix()


def _read_journals(paths: Sequence[Path]) -> defaultdict[str, list[_Entry]]:
    """Return the entries for each output file, oldest first."""
    entries = defaultdict(list)
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # A crash can truncate a line.
                    entry = _Entry(**json.loads(line))
                    entries[entry.name].append(entry)
    return entries


def _get_version(recording: Path) -> tuple[int, int] | None:
    """Return None for an unreadable file, which the recognizer reports."""
    with suppress(HarkenError):
        return file_version(recording)
    return None


def _make_conflict_error(target: Path, cause: str) -> HarkenError:
    return HarkenError(f"{target} exists and {cause}. Choose another --out, or delete it.")


def _hash_options(options: Mapping[str, Any]) -> str:
    """Hash the options that affect a transcript, with each file's content instead of its path."""
    values = {}
    for name, value in options.items():
        if value is None or name in _RESULT_NEUTRAL_OPTIONS:
            continue
        values[name] = str(value)
        if isinstance(value, Path) or name in _MODEL_OPTIONS:
            path = Path(value)
            if path.is_file():
                values[name] = _hash_file(path)
            elif path.is_dir():
                model_files = {
                    file for pattern in _MODEL_FILES for file in path.glob(pattern) if file.is_file()
                }
                values[name] = " ".join(map(_hash_file, sorted(model_files)))
    return _hash_bytes(json.dumps(values, sort_keys=True).encode())


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        digest = hashlib.sha256(file.read(min(status.st_size, _MAX_HASHED_BYTES)))
    if status.st_size > _MAX_HASHED_BYTES:
        digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
