"""Naming and validating output files before any work starts."""

import os
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from harken.errors import HarkenError
from harken.files import CannotWrite
from harken.transcript.formats import Format, escape_ctm_id


def check_targets(output_directory: Path, targets: Sequence[Path]) -> None:
    """Raise unless every path of `targets` is distinct, new and writable."""
    check_distinct(output_directory, targets)
    for target in targets:
        if path_exists(target):
            raise HarkenError(f"{target} exists and may be a reference. Choose another --out, or delete it.")
    check_writable(targets)


def check_distinct(output_directory: Path, targets: Sequence[Path]) -> None:
    if output_directory.suffix[1:].lower() in map(str.lower, Format) and not output_directory.is_dir():
        raise HarkenError(
            f"--out names a folder, not {output_directory.name}."
            " For one file, use --format and redirect the output."
        )
    counts = Counter(map(_normalize_name, targets))
    for target in targets:
        count = counts[_normalize_name(target)]
        if count > 1:
            raise HarkenError(f"{count} recordings would be written to {target}. Give them separately.")


def check_writable(targets: Iterable[Path]) -> None:
    """Write a temporary file wherever `targets` go: permission bits show no full or read-only disk."""
    for directory in {target.parent.absolute() for target in targets}:
        nearest_existing = next(path for path in (directory, *directory.parents) if path_exists(path))
        if not nearest_existing.is_dir():
            raise HarkenError(f"Cannot write in {nearest_existing}: it is a file or a broken link.")
        try:
            with tempfile.TemporaryFile(dir=nearest_existing, buffering=0) as file:
                file.write(b"\0")
        except OSError as error:
            raise CannotWrite(directory, error.strerror) from None


def path_exists(path: Path) -> bool:
    """Unlike `Path.exists`, count a broken link, and raise OSError for an inaccessible or invalid path."""
    try:
        path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def name_output_files(recordings: Sequence[Path], relative_paths: Sequence[Path], suffix: str) -> list[Path]:
    """Return `relative_paths` with `suffix`, or if those collide the paths within the common directory."""
    names = [path.with_suffix(suffix) for path in relative_paths]
    if _are_distinct(names):
        return names
    return [path.with_suffix(suffix) for path in _strip_common_directory(recordings)]


def name_ctm_recordings(recordings: Sequence[Path]) -> dict[Path, str]:
    """Give each file a distinct CTM id: its stem or, if stems collide, its path in the common directory."""
    relative_paths = dict(zip(recordings, _strip_common_directory(recordings), strict=True))
    paths = [*dict.fromkeys(relative_paths.values())]  # A file may be given twice.
    names = [escape_ctm_id(path.stem) for path in paths]
    if not _are_distinct(names):
        names = [escape_ctm_id(path.with_suffix("").as_posix()) for path in paths]

    # Paths can still differ only in their extension, letter case or white space.
    reserved_names = {*map(_normalize_name, names)}
    used_names: set[str] = set()
    names_by_path = {}
    for path, name in zip(paths, names, strict=True):
        unique_name = name
        number = 1
        while _normalize_name(unique_name) in (reserved_names if number > 1 else used_names):
            number += 1
            unique_name = f"{name}-{number}"
        reserved_names.add(_normalize_name(unique_name))
        used_names.add(_normalize_name(unique_name))
        names_by_path[path] = unique_name
    return {recording: names_by_path[path] for recording, path in relative_paths.items()}


def _strip_common_directory(paths: Sequence[Path]) -> list[Path]:
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    common_directory = os.path.commonpath([path.parent for path in absolute_paths])
    return [path.relative_to(common_directory) for path in absolute_paths]


def _are_distinct(names: Sequence[Path | str]) -> bool:
    return len({*map(_normalize_name, names)}) == len(names)


def _normalize_name(name: Path | str) -> str:
    """macOS and Windows tell names apart neither by case nor by how an accent is composed."""
    return unicodedata.normalize("NFC", str(name)).casefold()
