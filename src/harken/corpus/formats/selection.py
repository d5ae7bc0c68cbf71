"""Selecting the one split of a corpus that a command should read."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from harken.corpus.formats.fields import Row
from harken.corpus.formats.folder import AudioDirectory
from harken.corpus.formats.layout import Source, find_sources, get_stem
from harken.corpus.formats.listing import get_directory_splits, read_listing
from harken.corpus.formats.split_names import (
    DEV,
    EVAL,
    TEST,
    TRAIN,
    Split,
    parse_split,
    rank_splits,
    resolve_eval,
)
from harken.corpus.utterance import Problem, Utterance
from harken.display import Display, counted
from harken.errors import HarkenError

_MAX_NAMED_PATHS = 8

Entry = Utterance | Problem
RowReader = Callable[[Path], Sequence[Row]]


class Selection(NamedTuple):
    split: Split
    entries: list[Entry]  # From listings.
    audio_directories: list[AudioDirectory]  # With text beside the recordings, which is not read yet.
    held_out_entries: list[Entry]  # From listings. Training must not get their audio.
    held_out_directories: list[AudioDirectory]
    has_dev_split: bool  # Apart from the training data.


def select_split(corpus: Path, requested_split: str, display: Display) -> Selection:
    """Select among the files and directories of `corpus`, then among the rows of the selected listings."""
    read_rows = cache(partial(read_listing, display=display))
    all_sources = find_sources(corpus, read_rows) if corpus.is_dir() else [Source(corpus, None)]
    if not all_sources:
        return Selection(None, [], [], [], [], False)
    source_splits = {source.split for source in all_sources}
    split = _choose_split(corpus, requested_split, source_splits, all_sources)
    sources = [source for source in all_sources if source.split == split]
    other_sources = [source for source in all_sources if source.split != split]
    listing_paths = [source.path for source in sources if not source.audio_directories]
    are_shards = all(path.suffix.lower() == ".parquet" for path in listing_paths)
    if split is None and len(listing_paths) > 1 and not are_shards:
        raise HarkenError(f"{corpus} holds several corpora. Name one: {_format_paths(sources)}.")

    rows = [row for path in listing_paths for row in read_rows(path)]
    row_count = len(rows)
    row_splits: set[Split] = set()
    held_out_entries: list[Entry] = []
    # A dev or test listing is read whole: its split column may be that of the corpus it was drawn from.
    if rows and (split in (None, TRAIN) or not other_sources):
        labels = _label_rows(rows, listing_paths[0], split)
        row_splits = {
            label for row, label in zip(rows, labels, strict=True) if row.audio_directory is not None
        }
        if row_splits <= {None, TRAIN} or (len(row_splits) == 1 and sources[0].path == corpus):
            row_splits = set()  # Nothing is held out, or the user named a listing of one split.
        else:
            split = _choose_split(corpus, requested_split, row_splits, sources)
            if split == TRAIN:
                _warn_of_unassigned_rows(rows, labels, display)
            held_out_entries = [
                row.entry for row, label in zip(rows, labels, strict=True) if _is_held_out(label, split)
            ]
            rows = [
                row
                for row, label in zip(rows, labels, strict=True)
                if label == split or row.audio_directory is None  # An unreadable row may be in any split.
            ]
    entries = [row.entry for row in rows]
    if len(listing_paths) > 1:
        entries = _drop_repeats_across_listings(entries)

    description = _format_paths(sources)
    if len(rows) < row_count:
        description = f"{len(rows):,} of {counted(row_count, 'row')} in {description}"
    if split is not None and split != requested_split:
        display.warn(f"{corpus} has no {requested_split} split. Reading its {split} split: {description}")
    elif split is not None:
        display.say(f"Reading the {split} split: {description}")
    elif other_sources or row_splits:
        held_out = _format_paths(other_sources) or "the rows of dev and test splits"
        display.warn(f"Reading what is in no split as the train split: {description}. Held out: {held_out}")
    elif listing_paths and listing_paths != [corpus]:
        display.say(f"Reading {description}")
    if split == TRAIN:
        _warn_of_unassigned_recordings(other_sources, listing_paths, display)

    splits = (source_splits - {sources[0].split}) | row_splits if row_splits else source_splits
    held_out_sources = [source for source in other_sources if _is_held_out(source.split, split)]
    return Selection(
        split,
        entries,
        [directory for source in sources for directory in source.audio_directories],
        held_out_entries + _read_held_out_listings(held_out_sources, display),
        [directory for source in held_out_sources for directory in source.audio_directories],
        has_dev_split=DEV in splits and not splits.isdisjoint((TRAIN, None)),
    )


def _is_held_out(other_split: Split, selected_split: Split) -> bool:
    """Audio that a train split shares with dev is left to training, since --dev may name another set."""
    if selected_split is None:
        return other_split is not None
    return selected_split == TRAIN and other_split in (TEST, EVAL)


def _choose_split(
    corpus: Path, requested_split: str, available_splits: Collection[Split], sources: Sequence[Source]
) -> Split:
    if ranked_splits := rank_splits(requested_split, available_splits):
        return ranked_splits[0]
    names = " and ".join(sorted(split for split in available_splits if split))
    if len(available_splits) > 1 and len({source.split for source in sources}) == 1:
        advice = "Save the rows to use as a file of their own, and name that"
    else:
        advice = f"Name the one to use: {_format_paths(sources)}"
    raise HarkenError(f"{corpus} has no {requested_split} split, only {names}. {advice}.")


def _label_rows(rows: Sequence[Row], listing_path: Path, listing_split: Split) -> list[Split]:
    """Return each row's split: its column's, or else the listing's, or else its audio directory's."""
    if any(row.split for row in rows):
        labels = [row.split for row in rows]
    elif listing_split or parse_split(get_stem(listing_path)):
        return [listing_split] * len(rows)
    else:
        splits = get_directory_splits(rows, listing_path if listing_path.is_dir() else listing_path.parent)
        labels = [splits.get(row.audio_directory) for row in rows]
    distinct_labels = set(labels)
    resolved_labels = {label: resolve_eval(label, distinct_labels) for label in distinct_labels}
    return [resolved_labels[label] for label in labels]


def _drop_repeats_across_listings(entries: Iterable[Entry]) -> list[Entry]:
    """A corpus may have the same split in two formats, or a subset beside the whole."""
    first_sources: dict[object, Path | None] = {}
    return [
        entry
        for entry in entries
        if isinstance(entry, Problem)
        or first_sources.setdefault((entry.file, entry.offset, entry.channel, entry.text), entry.source)
        == entry.source
    ]


def _read_held_out_listings(sources: Sequence[Source], display: Display) -> list[Entry]:
    """An unreadable listing, such as a test split without transcripts, does not prevent training."""
    entries: list[Entry] = []
    for source in sources:
        if not source.audio_directories:
            try:
                entries += (row.entry for row in read_listing(source.path, Display(mute=True)))
            except HarkenError as error:
                display.warn(f"Train is not compared with the {source.split} split: {error}")
    return entries


def _warn_of_unassigned_rows(rows: Sequence[Row], labels: Sequence[Split], display: Display) -> None:
    entries = (row.entry for row, label in zip(rows, labels, strict=True) if label is None)
    if utterances := [entry for entry in entries if isinstance(entry, Utterance) and entry.text]:
        display.warn(
            f"Skipped {counted(len(utterances), 'row')} in no split, such as {utterances[0].place}."
            " To use them, name their split train, dev or test."
        )


def _warn_of_unassigned_recordings(
    other_sources: Sequence[Source], listing_paths: Sequence[Path], display: Display
) -> None:
    for source in other_sources:
        if source.split is None and source.audio_directories and not listing_paths:
            count = sum(directory.transcribed_count for directory in source.audio_directories)
            display.warn(
                f"Skipped {counted(count, 'recording')} in no split, in {_format_paths([source])}."
                " To train on them, move them into the train split."
            )


def _format_paths(sources: Sequence[Source]) -> str:
    """Name each listing, and each directory that puts recordings in their split."""
    paths: dict[Path, None] = {}
    for source in sources:
        if not source.audio_directories:
            paths[source.path] = None
        for directory in source.audio_directories:
            if directory.transcribed_count:
                names = directory.path.relative_to(source.path).parts
                depth = max((i for i, name in enumerate(names, 1) if parse_split(name)), default=1)
                paths[source.path.joinpath(*names[:depth])] = None
    text = ", ".join(map(str, [*paths][:_MAX_NAMED_PATHS]))
    return f"{text} and {len(paths) - _MAX_NAMED_PATHS:,} more" if len(paths) > _MAX_NAMED_PATHS else text
