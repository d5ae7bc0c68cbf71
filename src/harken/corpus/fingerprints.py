"""One-way fingerprints of utterances, and the record of which ones a model had in train and in dev."""

import hashlib
import os
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from harken.audio.samples import MIX
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError
from harken.files import file_version, replacing

SPLIT_RECORD = "splits.npz"  # In a model directory.

_ROW_TYPE = np.dtype([("hash", "<u8"), ("start", "<f4"), ("end", "<f4"), ("channel", "<i4")])
_BLOCK_BYTES = 1024
_BLOCK_POSITIONS = (1 / 16, 1 / 4, 1 / 2)  # Fractions of the file's size. A padded clip ends in silence.


def hash_key(key: str | bytes) -> int:
    """Return a 64-bit hash that is the same in every process and release."""
    if isinstance(key, str):
        key = unicodedata.normalize("NFC", key).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(key).digest()[:8])


def get_recording_name(utterance: Utterance) -> str:
    """Return the audio file's name without its directory and suffix."""
    name = os.fspath(utterance.file).rpartition(os.sep)[2]
    return name.rpartition(".")[0] or name


class FingerprintTable:
    """A set of utterances. Each has two rows, with its time span, and either row identifies it.

    The hash of its file's content survives renaming and corrected transcripts. The hash of its speaker,
    recording name, text and duration survives conversion to another audio format.
    """

    def __init__(self, rows: NDArray[np.void]) -> None:
        rows = rows[np.lexsort([rows[name] for name in ("channel", "end", "start", "hash")])]
        is_first = np.ones(len(rows), bool)
        is_first[1:] = rows[1:] != rows[:-1]
        self.rows = rows[is_first]  # (rows,), sorted by hash
        self._hashes = np.ascontiguousarray(self.rows["hash"])

    @classmethod
    def from_utterances(cls, utterances: Iterable[Utterance]) -> Self:
        rows = (
            (fingerprint, *_get_span(utterance), utterance.channel or MIX)
            for utterance in utterances
            for fingerprint in _compute_fingerprints(utterance)
        )
        return cls(np.fromiter(rows, _ROW_TYPE))

    def __or__(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.rows, other.rows]))

    def __contains__(self, utterance: Utterance) -> bool:
        """Whether the table covers over half of `utterance`, or `utterance` over half of a row."""
        start, end = _get_span(utterance)
        for fingerprint in map(np.uint64, _compute_fingerprints(utterance)):
            first_index = self._hashes.searchsorted(fingerprint, "left")
            end_index = self._hashes.searchsorted(fingerprint, "right")
            if first_index == end_index:
                continue
            rows = self.rows[first_index:end_index]
            if utterance.channel:
                rows = rows[(rows["channel"] == MIX) | (rows["channel"] == utterance.channel)]
            shared_seconds = (np.minimum(rows["end"], end) - np.maximum(rows["start"], start)).clip(0)
            if shared_seconds.sum() > utterance.seconds / 2:
                return True
            if np.any(shared_seconds > (rows["end"] - rows["start"]) / 2):
                return True
        return False


class SplitRecord(NamedTuple):
    """The train and dev utterances of a model and of all the models that it was fine-tuned from."""

    train: FingerprintTable
    dev: FingerprintTable
    is_complete: bool = True  # False if one of those models left no record of its training utterances.

    @classmethod
    def from_utterances(
        cls, train: Iterable[Utterance], dev: Iterable[Utterance], is_complete: bool = True
    ) -> Self:
        train_table = FingerprintTable.from_utterances(train)
        return cls(train_table, FingerprintTable.from_utterances(dev), is_complete)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                train = FingerprintTable(arrays["train"].astype(_ROW_TYPE, casting="no"))
                dev = FingerprintTable(arrays["dev"].astype(_ROW_TYPE, casting="no"))
                return cls(train, dev, bool(arrays["is_complete"]))
        except (OSError, EOFError, BadZipFile, LookupError, TypeError, ValueError) as error:
            raise HarkenError(f"{path} is damaged ({error}). Copy the model again.") from None

    def write_file(self, path: Path) -> None:
        with replacing(path) as temporary_path:
            np.savez(temporary_path, train=self.train.rows, dev=self.dev.rows, is_complete=self.is_complete)

    def merge_record(self, other: Self) -> Self:
        is_complete = self.is_complete and other.is_complete
        return type(self)(self.train | other.train, self.dev | other.dev, is_complete)


def _get_span(utterance: Utterance) -> tuple[float, float]:
    start = utterance.offset or 0
    return start, start + utterance.seconds


def _compute_fingerprints(utterance: Utterance) -> Iterator[int]:
    name = get_recording_name(utterance)
    yield hash_key(f"{utterance.speaker or ''}\n{name}\n{utterance.text}\n{utterance.seconds:.2f}")
    try:
        size, modification_time = file_version(utterance.file)
        if size:
            yield hash_file_blocks(os.fspath(utterance.file), size, modification_time)
    except HarkenError, OSError:
        pass  # Training reports an unreadable file when it loads the utterance.


@lru_cache(maxsize=256)  # The segments of a recording share one read.
def hash_file_blocks(path: str, size: int, modification_time: int) -> int:
    """Hash `size` and a block at each of _BLOCK_POSITIONS. `modification_time` only keys the cache."""
    content = size.to_bytes(8)
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a path would take longer)
        for position in _BLOCK_POSITIONS:
            file.seek(int(position * size))
            content += file.read(_BLOCK_BYTES)
    return hash_key(content)
