"""Finding the listings and the transcribed recordings in a directory tree, and the split of each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from harken.audio.finding import walk
from harken.corpus.formats.columns import NotAListing
from harken.corpus.formats.fields import Row
from harken.corpus.formats.folder import AudioDirectory
from harken.corpus.formats.kaldi import RECORDINGS
from harken.corpus.formats.listing import check_listing, has_listing_suffix, split_listing_name
from harken.corpus.formats.split_names import (
    TRAIN,
    Split,
    is_split_keyword,
    parse_path_split,
    parse_split,
    resolve_eval,
)
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError

_METADATA_STEM = "metadata"  # Hugging Face's and LJSpeech's name for a directory's listing.
# A model directory inside a corpus is no part of it, though it has a dev.jsonl.
_MODEL_FILES = ("model.safetensors", "run.json")
_GIVEN_NAME = re.compile(r"(?:[Vv]al|Dev)(?![a-z])")


class Source(NamedTuple):
    """A listing, or all of a split's directories of recordings with their text beside them."""

    path: Path  # The listing, or the root of the tree.
    split: Split
    audio_directories: Sequence[AudioDirectory] = ()  # Empty for a listing.


def find_sources(root: Path, read_rows: Callable[[Path], Sequence[Row]]) -> list[Source]:
    """Return what `root` holds, without sources that repeat another. `read_rows` reads a listing."""
    listings: list[Source] = []
    directories: list[AudioDirectory] = []
    rejected_paths: list[Path] = []
    for parent, names in walk(root, is_leaf=_is_leaf):
        if parent != root and any(name in names for name in _MODEL_FILES):
            continue
        directory = AudioDirectory(parent, names)
        if RECORDINGS in names and ("text" in names or parent == root):
            paths = [parent]
        else:
            directories.append(directory)
            paths = _find_listings(directory, rejected_paths)
        listings += [Source(path, _parse_source_split(path, root)) for path in paths]
    listings = _drop_variants(listings)
    if any(directory.transcribed_count for directory in directories):
        listings, directories = _resolve_overlaps(root, listings, directories, read_rows)
    sources = listings + _group_directories(root, directories)
    if not sources and len(rejected_paths) == 1:
        return [Source(rejected_paths[0], None)]  # Reading it gives the cause.
    if not sources and rejected_paths:
        raise NotAListing(f"{rejected_paths[0]}, like the other tables in {root},")
    splits = {source.split for source in sources}
    return [source._replace(split=resolve_eval(source.split, splits)) for source in sources]


def _is_leaf(file_names: Sequence[str]) -> bool:
    """Kaldi's subdirectories repeat their parent, and Common Voice's are too large to search."""
    return RECORDINGS in file_names or "validated.tsv" in file_names


def get_stem(path: Path) -> str:
    return path.name if path.is_dir() else split_listing_name(path.name)[0]


def _parse_source_split(path: Path, root: Path) -> Split:
    return None if path == root else parse_path_split([*path.parent.relative_to(root).parts, get_stem(path)])


def _find_listings(directory: AudioDirectory, rejected_paths: list[Path]) -> list[Path]:
    """Return the listings in `directory`, and append its other tables to `rejected_paths`.

    A file that is probably a listing is returned even if it is unreadable, so that reading reports it.
    """
    paths = []
    for name in filter(has_listing_suffix, directory.names):
        path = directory.path / name
        stem, suffix = split_listing_name(name)
        if name.startswith("~$") or directory.is_transcribed(
            stem
        ):  # Excel's lock file, or a clip's metadata.
            continue
        is_metadata = _is_metadata(path) and suffix != ".json"
        try:
            if not is_split_keyword(stem) and not is_metadata:
                check_listing(path)
        except HarkenError as error:
            if isinstance(error, NotAListing) or suffix == ".json":
                rejected_paths.append(path)
                continue
        paths.append(path)
    if any(_is_metadata(path) for path in paths):
        return [path for path in paths if _is_metadata(path) or parse_split(path.name)]
    return paths


def _drop_variants(listings: Sequence[Source]) -> list[Source]:
    """Drop `train_sp` and `train-1h.jsonl` beside `train`, and listings of no split below another."""
    keyword_groups = {
        (listing.path.parent, listing.split)
        for listing in listings
        if is_split_keyword(get_stem(listing.path))
    }
    min_depth = min((len(listing.path.parts) for listing in listings if listing.split is None), default=0)
    return [
        listing
        for listing in listings
        if (listing.split or len(listing.path.parts) == min_depth)
        and (
            (listing.path.parent, listing.split) not in keyword_groups
            or is_split_keyword(get_stem(listing.path))
        )
    ]


def _resolve_overlaps(
    root: Path,
    listings: Sequence[Source],
    directories: Sequence[AudioDirectory],
    read_rows: Callable[[Path], Sequence[Row]],
) -> tuple[list[Source], list[AudioDirectory]]:
    """Where a listing and the text files beside the recordings describe the same audio, keep one."""
    splits = {directory: _parse_directory_split(directory, root) for directory in directories}
    kept_listings = []
    for listing in sorted(listings, key=lambda listing: listing.split is None):
        rivals = [directory for directory, split in splits.items() if listing.split in (None, split)]
        if any(directory.transcribed_count for directory in rivals) and not parse_split(
            get_stem(listing.path)
        ):
            try:
                rows = read_rows(listing.path)
            except HarkenError:
                if _is_metadata(listing.path) or _is_mostly_untranscribed(rivals):
                    raise
                continue
            listed_paths = _get_audio_directories(rows)
            rivals = [
                directory
                for directory in rivals
                if splits[directory] == listing.split or directory.path.resolve() in listed_paths
            ]
            if not _outranks_text_files(listing.path, rows, rivals):
                continue
        kept_listings.append(listing)
        for directory in rivals:
            del splits[directory]
    return kept_listings, [*splits]


def _parse_directory_split(directory: AudioDirectory, root: Path) -> Split:
    return parse_path_split(directory.path.relative_to(root).parts)


def _is_metadata(path: Path) -> bool:
    return get_stem(path).lower() == _METADATA_STEM


def _is_mostly_untranscribed(directories: Sequence[AudioDirectory]) -> bool:
    recording_count = sum(len(directory.recordings) for directory in directories)
    return 2 * sum(directory.transcribed_count for directory in directories) <= recording_count


def _get_audio_directories(rows: Iterable[Row]) -> set[Path]:
    entries = {row.audio_directory: row.entry for row in rows if isinstance(row.entry, Utterance)}
    return {utterance.audio.parent.resolve() for utterance in entries.values()}


def _outranks_text_files(path: Path, rows: Sequence[Row], directories: Sequence[AudioDirectory]) -> bool:
    """Return whether the listing at `path` says more about `directories` than their text files do."""
    if _is_metadata(path) or any(row.split for row in rows):
        return True
    if _is_mostly_untranscribed(directories) and any(row.audio_directory is None for row in rows):
        return True  # Its unreadable rows must be reported.
    text_count = sum(directory.transcribed_count for directory in directories)
    if all(directory.path.is_relative_to(path.parent) for directory in directories):
        return len(rows) > text_count
    # A listing elsewhere in the tree may be the text files cut up, as that of `harken align` is.
    return len({row.entry.file for row in rows if isinstance(row.entry, Utterance)}) > text_count


def _group_directories(root: Path, directories: Sequence[AudioDirectory]) -> list[Source]:
    groups: dict[Split, list[AudioDirectory]] = defaultdict(list)
    for directory in directories:
        groups[_parse_directory_split(directory, root)].append(directory)
    sources = [
        Source(root, split, group)
        for split, group in groups.items()
        if any(directory.transcribed_count for directory in group)
    ]
    split_names = {
        name
        for source in sources
        for directory in source.audio_directories
        for name in directory.path.relative_to(root).parts
        if parse_split(name)
    }
    # Beside other speakers, and with nothing held out, `train_station` and `Val` are speakers too.
    if any(source.split is None for source in sources) and (
        all(parse_split(name) == TRAIN for name in split_names) or all(map(_GIVEN_NAME.match, split_names))
    ):
        return [Source(root, None, directories)]
    return sources
