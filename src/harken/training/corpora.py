"""Reading a run's corpora, and keeping account of the utterances that cannot be used."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from harken.corpus.checks import find_duplicates, find_overlong_texts, overlaps, unusable
from harken.corpus.fingerprints import SplitRecord
from harken.corpus.reading import Reader, refuse
from harken.corpus.split import split_off_dev
from harken.corpus.split_version_1 import split_off_dev_version_1
from harken.corpus.utterance import Problem, UnnamedChannel, Utterance
from harken.display import Display, counted
from harken.errors import HarkenError
from harken.files import PathLike, file_version
from harken.training.recipe import Recipe

SPLIT_VERSION = 2  # A run keeps the version that it began with.

_MOST_NAMED = 10
_ALWAYS_FEW = 3  # So many may go from a small corpus, if they are not half of it.
_SAMPLED_FILES = 200


class LeftOut:
    """What training does not use. The first few are named at once, and all in the report."""

    def __init__(self, corpus_size: int, display: Display, most_share: float = 0.05) -> None:
        self.notices: dict[str, None] = {}  # In order.
        self.problems: list[Problem] = []  # Unlike `notices`, without those from before a resumption.
        self._utterances: set[Utterance] = set()
        self._count, self._corpus_size, self._most_share = 0, corpus_size, most_share
        self._display = display

    def __contains__(self, utterance: Utterance) -> bool:
        return bool(self._utterances) and utterance in self._utterances

    def add(self, findings: Iterable[tuple[Utterance, str]]) -> None:
        findings = [finding for finding in findings if finding[0] not in self]
        self._utterances.update(utterance for utterance, _ in findings)
        self.note([utterance.problem(cause) for utterance, cause in findings])

    def note(self, problems: Sequence[Problem]) -> None:
        self.problems += problems
        for problem in problems:
            self.notices[str(problem)] = None
            self._count += 1
            if self._count <= _MOST_NAMED:
                self._display.warn(f"Left out {problem}")
        if self._count > max(self._most_share * self._corpus_size, min(_ALWAYS_FEW, self._corpus_size / 2)):
            raise HarkenError(
                f"{self._count:,} of {self._corpus_size:,} utterances cannot be used, which is over"
                f" {self._most_share:.0%}, so training stops. The last was {str(problems[-1]).rstrip('.')}."
                " `harken check CORPUS` lists them. To go on regardless, give --set training.most_left_out=1."
            )


class ScannedCorpora(NamedTuple):
    train: list[Utterance]
    dev: list[Utterance] | None  # None if it is to be split off.
    problems: list[Problem]  # The entries that could not be read.

    @property
    def entry_count(self) -> int:
        return len(self.train) + len(self.dev or ()) + len(self.problems)


class Corpora(NamedTuple):
    train: list[Utterance]
    dev: list[Utterance]
    left_out: LeftOut
    warnings: list[tuple[Utterance, str]]  # Problems that do not exclude their utterance.

    def list_warnings(self) -> list[Problem]:
        """Return `warnings`, except for the utterances that have been left out since."""
        return [
            utterance.problem(cause) for utterance, cause in self.warnings if utterance not in self.left_out
        ]

    def fingerprint(self) -> str:
        """Survives copying the corpus. It sees every file's size, and some of the bytes of a few."""
        digest = hashlib.sha256()
        for utterances in (self.train, self.dev):
            for each in utterances:
                size, _ = file_version(each.file)
                digest.update(
                    f"{each.text}\n{each.seconds:.2f} {each.offset} {each.channel} {size}\n".encode()
                )
            for each in _spread(utterances):
                with suppress(OSError), each.audio.open("rb") as file:
                    file.seek(file_version(each.file)[0] // 2)
                    digest.update(file.read(1024))
        return digest.hexdigest()


def scan_corpora(
    corpus: PathLike, dev: PathLike | None, reader: Reader, split_version: int = SPLIT_VERSION
) -> ScannedCorpora:
    """Without `dev`, the dev split of `corpus` is read, if it has one."""
    train, problems = reader.scan(corpus, "train")
    if dev is None and split_version > 1 and reader.has_dev_split(corpus):
        dev = corpus
    if dev is None:
        return ScannedCorpora(train, None, problems)
    dev_utterances, dev_problems = reader.scan(dev, "dev")
    return ScannedCorpora(train, dev_utterances, problems + dev_problems)


def select_utterances(
    scanned: ScannedCorpora,
    left_out: LeftOut,
    max_seconds: float,
    display: Display,
    source_record: SplitRecord | None = None,
    split_version: int = SPLIT_VERSION,
) -> Corpora:
    """Apply the checks that need no decoding, and return train and dev. `train` and `check` both use this.

    Dev is empty only if it had to be split off fewer than two utterances.
    """
    dev = scanned.dev or []
    left_out.note(scanned.problems)
    left_out.add(unusable([*scanned.train, *dev], max_seconds))
    train = [utterance for utterance in scanned.train if utterance not in left_out]
    overlap_warnings = list(overlaps(train, dev))
    warnings = [
        *overlap_warnings,
        *find_duplicates(train),
        *find_duplicates(dev),
        *find_overlong_texts([*train, *dev]),
    ]
    if scanned.dev is None and len(train) > 1:
        if split_version == 1:
            train, dev = split_off_dev_version_1(train)
        else:
            train, dev = split_off_dev(train, source_record)
    elif overlap_warnings and split_version > 1:
        overlapping_ids = {id(utterance) for utterance, _ in overlaps(dev, train)}
        if len(overlapping_ids) <= len(train) / 2:
            train = [utterance for utterance in train if id(utterance) not in overlapping_ids]
            display.warn(f"Train excludes {counted(len(overlapping_ids), 'utterance')} that dev has too.")
        else:
            display.warn("Most of train is in dev too, so dev measures only how well train is memorized.")
    return Corpora(train, dev, left_out, warnings)


def read_corpora(
    corpus: PathLike,
    dev: PathLike | None,
    reader: Reader,
    recipe: Recipe,
    source_record: SplitRecord | None,
    split_version: int,
) -> Corpora:
    """With the checks that are cheap. The rest are made as each utterance is first decoded."""
    display = reader.display
    scanned = scan_corpora(corpus, dev, reader, split_version)
    refuse([problem for problem in scanned.problems if problem.is_fatal])
    left_out = LeftOut(scanned.entry_count, display, recipe.training.most_left_out)
    corpora = select_utterances(
        scanned, left_out, recipe.longest_seconds, display, source_record, split_version
    )
    if not corpora.train:
        raise HarkenError(f"{corpus} holds no audio that training can use.")
    if scanned.dev is None and not corpora.dev:
        raise HarkenError("One utterance cannot be split into train and dev. Add more, or give --dev.")
    for utterance in display.track([*_spread(corpora.train), *_spread(corpora.dev)], "Checking channels"):
        try:
            utterance.chosen_channel()
        except UnnamedChannel as error:
            raise HarkenError(str(utterance.problem(error))) from None
        except HarkenError:
            pass  # It is named and left out when its turn comes.
    if scanned.dev is not None and source_record is not None and split_version > 1:
        return corpora._replace(dev=_remove_trained_utterances(corpora.dev, source_record, display))
    return corpora


def _remove_trained_utterances(
    dev: list[Utterance], source_record: SplitRecord, display: Display
) -> list[Utterance]:
    untrained = [utterance for utterance in dev if utterance not in source_record.train]
    if dev and not untrained:
        raise HarkenError(
            "The starting model has trained on every utterance of dev."
            " Give --dev with speech that it has not trained on."
        )
    if len(untrained) < len(dev):
        display.warn(
            f"Dev excludes {counted(len(dev) - len(untrained), 'utterance')} of its {len(dev):,},"
            " because the starting model has trained on them."
        )
    return untrained


def _spread(utterances: Sequence[Utterance]) -> Sequence[Utterance]:
    return utterances[:: len(utterances) // _SAMPLED_FILES + 1]
