"""Recognizing train, dev and test splits by name, and choosing the one to read."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

TRAIN, DEV, TEST = "train", "dev", "test"
EVAL = "eval"  # The test split, or the dev split of a corpus that has a test split and no dev split.

Split = str | None  # None is data that no name or column assigns to a split.

# A name with several keywords, such as Kaldi's train_dev, belongs to the first split that matches.
_KEYWORDS = {
    TEST: {"test", "tests", "testing", "testset", "testdata", "tst", "devtest"},
    EVAL: {"eval", "evaluation", "evalset", "heldout", "holdout"},
    DEV: {"dev", "devel", "development", "devset", "val", "valid", "validation", "valset", "validset"},
    TRAIN: {"train", "training", "trainset", "traindata", "trainval"},
}
_QUALIFIERS = {"clean", "other", "set", "data", "split", "audio", "wav", "wavs"}


@lru_cache(maxsize=4096)
def parse_split(name: str) -> Split:
    """Return the split that a directory name, file stem or cell names with a whole word."""
    words = _split_words(name)
    if words >= {"valid", TRAIN}:  # In cv-valid-train, "valid" means validated.
        return TRAIN
    return next((split for split, keywords in _KEYWORDS.items() if words & keywords), None)


def is_split_keyword(name: str) -> bool:
    """Return whether `name` is a keyword and nothing else, as `train` is and `train-1h` is not."""
    return any(name.lower() in keywords for keywords in _KEYWORDS.values())


def is_definite_split(name: str) -> bool:
    """Return whether `name` can only be a split's, as `train-clean-100` can and `train_station` cannot."""
    return parse_split(name) is not None and len(_split_words(name) - _QUALIFIERS) == 1


def parse_path_split(components: Sequence[str]) -> Split:
    """Return the split of a relative path.

    Among definite split names a held-out split wins. Without any, the innermost keyword does.
    """
    names = [name for name in components if parse_split(name)]
    definite_splits = {parse_split(name) for name in names if is_definite_split(name)}
    if definite_splits:
        return next(split for split in _KEYWORDS if split in definite_splits)
    return parse_split(names[-1]) if names else None


def resolve_eval(split: Split, available_splits: Collection[Split]) -> Split:
    """Return what `split` stands for in a corpus with `available_splits`."""
    if split != EVAL:
        return split
    if TEST not in available_splits:
        return TEST
    return EVAL if DEV in available_splits else DEV


def rank_splits(requested_split: str, available_splits: Collection[Split]) -> list[Split]:
    """Return the available splits that may serve as `requested_split`, best first.

    The test split never serves as another. Any other split serves if the corpus has nothing else.
    """
    if len(available_splits) == 1 and TEST not in available_splits:
        return [*available_splits]
    candidates: dict[str, list[Split]] = {TRAIN: [TRAIN, None], DEV: [DEV], TEST: [TEST, DEV]}
    return [split for split in candidates[requested_split] if split in available_splits]


def _split_words(name: str) -> set[str]:
    name = re.sub(
        r"(?:\b|_|(?=H))(?i:h[eo]ld[-_ ]?out)(?![a-z])", " heldout", unicodedata.normalize("NFKC", name)
    )
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)
    return {word.lower() for word in words}
