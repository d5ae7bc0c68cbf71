"""Finding the audio files that are the same file, or byte-identical copies, while reading few of them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from harken.corpus.fingerprints import hash_file_blocks
from harken.files import PathLike


class FileId(NamedTuple):
    size: int
    modification_time: int
    inode: tuple[int, int] | str  # With its device. It is the path if the file has no inode number.


def identify_contents(files: Iterable[PathLike], other_files: Iterable[PathLike]) -> dict[PathLike, FileId]:
    """Return ids that are equal for files of equal content, omitting `other_files` of an unmatched size.

    A file is opened only if another has its size, and read whole only if a few blocks match too.
    """
    file_ids = {file: _get_file_id(file) for file in set(files)}
    sizes = {file_id.size for file_id in file_ids.values()}
    for file in set(other_files):
        if (file_id := _get_file_id(file)).size in sizes:
            file_ids[file] = file_id
    paths = {file_id: os.fspath(file) for file, file_id in file_ids.items() if file_id.size}

    def hash_blocks(file_id: FileId) -> int:
        return hash_file_blocks(paths[file_id], file_id.size, file_id.modification_time)

    def hash_content(file_id: FileId) -> bytes:
        with open(paths[file_id], "rb") as file:  # noqa: PTH123 (making a path would take longer)
            return hashlib.file_digest(file, "sha256").digest()

    groups = _refine_groups([[*paths]], lambda file_id: file_id.size)
    groups = _refine_groups(groups, hash_blocks)
    groups = _refine_groups(groups, hash_content)
    canonical_ids = {file_id: group[0] for group in groups for file_id in group}
    return {file: canonical_ids.get(file_id, file_id) for file, file_id in file_ids.items()}


def _get_file_id(file: PathLike) -> FileId:
    try:
        status = os.stat(file)  # noqa: PTH116 (making a path would take longer)
    except OSError:  # Loading the utterance reports this.
        return FileId(0, 0, os.fspath(file))
    inode = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file)
    return FileId(status.st_size, status.st_mtime_ns, inode)


def _refine_groups(
    groups: Iterable[list[FileId]], get_key: Callable[[FileId], object]
) -> Iterator[list[FileId]]:
    """Split each group by `get_key`, and yield the subgroups of several files."""
    for group in groups:
        subgroups = defaultdict(list)
        for file_id in group:
            with suppress(OSError):
                subgroups[get_key(file_id)].append(file_id)
        yield from (subgroup for subgroup in subgroups.values() if len(subgroup) > 1)
