"""Finding out what kind of corpus a path is, and reading it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from harken.audio.reading import read_header
from harken.audio.samples import parse_channel
from harken.corpus.audio_tracks import report_default_tracks
from harken.corpus.checks import find_shared_audio
from harken.corpus.formats.folder import Preference, read_directories, read_pair
from harken.corpus.formats.kaldi import RECORDINGS
from harken.corpus.formats.selection import Selection, select_split
from harken.corpus.formats.split_names import TRAIN
from harken.corpus.utterance import LONGEST_UTTERANCE_SECONDS, UNMEASURED, Problem, Utterance
from harken.display import Display, counted
from harken.errors import HarkenError
from harken.files import PathLike
from harken.transcript.annotations import TierChoice, is_tier

MOST_NAMED = 5

_KINDS = (
    "A corpus is a JSON Lines or lhotse manifest, a CSV, TSV, Excel or Parquet file, a Kaldi folder, or a"
    " folder of recordings with a .txt, .lab, .srt, .vtt, .eaf or .TextGrid beside each."
)


@dataclass(frozen=True)
class Reader:
    """Reads corpora as the user asked."""

    display: Display = field(default_factory=Display)
    tier: str | Sequence[str] | None = None
    channel: int | str | None = None  # For the utterances that name none.
    # A longer recording's timed text is preferred to its plain text.
    longest_untimed: float = LONGEST_UTTERANCE_SECONDS
    _has_dev_split: dict[Path, bool] = field(default_factory=dict, compare=False, repr=False)  # By corpus.
    _track_checked_files: set[str] = field(default_factory=set, init=False, compare=False, repr=False)

    def read(self, corpus: PathLike, split: str = "test") -> list[Utterance]:
        """Any problem is an error."""
        utterances, problems = self.scan(corpus, split)
        refuse(problems)
        return utterances

    def scan(self, corpus: PathLike, split: str) -> Corpus:
        """Of a corpus that has splits, only `split` is read: "train", "dev" or "test"."""
        channel = None if self.channel is None else parse_channel(self.channel)
        tiers, entries = (
            [self.tier] if isinstance(self.tier, str) else self.tier or (),
            list[Utterance | Problem](),
        )
        wanted = Preference(tiers, self.longest_untimed, set())
        held_out: list[Utterance] = []
        try:
            entries += self._read_entries(Path(corpus), split, wanted, held_out)
        except HarkenError as error:
            if not entries or isinstance(error, TierChoice):
                raise
            entries.append(Problem("", f"{error} Nothing after it was read.", is_fatal=True))
        for asked in tiers if wanted.seen else ():
            if not any(is_tier(name, asked) for name in wanted.seen):
                known = ", ".join(map(repr, sorted(wanted.seen)))
                raise TierChoice(f"No file has a tier {asked!r} with text. They have: {known}.")
        if not entries:
            raise HarkenError(f"{corpus} holds no transcribed recordings. {_KINDS}")
        unmeasured = [
            place
            for place, each in enumerate(entries)
            if isinstance(each, Utterance) and each.seconds == UNMEASURED
        ]
        for place in self.display.track(unmeasured, "Measuring the recordings"):
            entries[place] = _measured(entries[place])  # type: ignore[arg-type]
        utterances = [each for each in entries if isinstance(each, Utterance)]
        if channel is not None:
            utterances = [
                replace(each, channel=channel) if each.channel is None else each for each in utterances
            ]
        utterances = _exclude_held_out(utterances, held_out, self.display)
        report_default_tracks(utterances, self._track_checked_files, self.display)
        return Corpus(utterances, [each for each in entries if isinstance(each, Problem)])

    def has_dev_split(self, corpus: PathLike) -> bool:
        """Return whether `scan(corpus, "dev")` reads a dev split that `scan(corpus, "train")` does not.

        After a scan of `corpus`, this reads nothing.
        """
        if Path(corpus) not in self._has_dev_split:
            replace(self, display=Display(mute=True)).scan(corpus, TRAIN)
        return self._has_dev_split[Path(corpus)]

    def _read_entries(
        self, path: Path, split: str, wanted: Preference, held_out: list[Utterance]
    ) -> Iterator[Utterance | Problem]:
        """Yield the entries of `split`, and append to `held_out` the utterances that it must not overlap."""
        try:
            path.stat()  # Unlike `exists`, it tells a closed folder from a missing one.
        except FileNotFoundError, NotADirectoryError:
            raise HarkenError(f"There is no file or folder {path}.") from None
        self._has_dev_split[path] = False
        if not path.is_dir() and (entries := read_pair(path, wanted)):
            yield from entries
            return
        is_kaldi_file = path.name in (RECORDINGS, "text", "segments") and path.with_name(RECORDINGS).exists()
        selection = select_split(path.parent if is_kaldi_file else path, split, self.display)
        self._has_dev_split[path] = selection.has_dev_split
        held_out += _read_held_out(path, selection, wanted)
        yield from selection.entries
        yield from read_directories(
            path, selection.audio_directories, selection.split is not None, wanted, self.display
        )


class Corpus(NamedTuple):
    utterances: list[Utterance]
    problems: list[Problem]  # The entries that could not be read.


def refuse(problems: Sequence[Problem]) -> None:
    """Raise an error that names the first few, if there are any."""
    lines = [*map(str, problems[:MOST_NAMED])]
    if len(problems) > MOST_NAMED:
        lines.append(f"`harken check` lists these and {counted(len(problems) - MOST_NAMED, 'other')}.")
    if lines:
        raise HarkenError("\n".join(lines))


def _read_held_out(path: Path, selection: Selection, preference: Preference) -> list[Utterance]:
    entries = [*selection.held_out_entries]
    with suppress(HarkenError):  # It is reported when that split is read.
        entries += read_directories(
            path, selection.held_out_directories, True, preference._replace(seen=set()), Display(mute=True)
        )
    return [entry for entry in entries if isinstance(entry, Utterance)]


def _exclude_held_out(
    utterances: list[Utterance], held_out: Sequence[Utterance], display: Display
) -> list[Utterance]:
    pairs = list(find_shared_audio(utterances, held_out))
    if pairs and len(pairs) == len(utterances):  # Copies are then kept, and only shared files are excluded.
        held_out_paths = {utterance.audio.resolve() for utterance in held_out}
        pairs = [pair for pair in pairs if pair[0].audio.resolve() in held_out_paths]
        if len(pairs) == len(utterances):
            raise HarkenError(
                "A dev or test split lists all of train's audio, so nothing is left to train on."
                " To use that audio regardless, name the train split's own file or directory."
            )
        display.warn("A dev or test split has copies of all of train, so it measures only memorization.")
    if not pairs:
        return utterances
    utterance, held_out_utterance = pairs[0]
    display.warn(
        f"Excluded {counted(len(pairs), 'utterance')} whose audio is in a dev or test split."
        f" For example, {utterance.place} overlaps {held_out_utterance.place}."
    )
    excluded_ids = {id(utterance) for utterance, _ in pairs}
    return [utterance for utterance in utterances if id(utterance) not in excluded_ids]


def _measured(utterance: Utterance) -> Utterance | Problem:
    try:
        seconds = read_header(utterance.audio).seconds - (utterance.offset or 0)
    except HarkenError as error:
        return utterance.problem(error)
    return replace(utterance, seconds=max(0, seconds))
