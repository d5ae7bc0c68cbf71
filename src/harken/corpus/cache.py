"""A capped disk cache of features, filled as utterances are first used."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import numpy as np

from harken.audio.features import FeatureConfig, Features, log_mel
from harken.audio.samples import NO_SAMPLES
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError
from harken.files import cache_folder, file_version, write_whole

_VERSION = 3  # Part of every key: raise it when reading or features change.
RESERVED_DISK_BYTES = 5e9  # Of the disk, so that a cache never takes the room that a model needs.


def cache_capacity(gigabytes: float, held: int = 0) -> float:
    """In bytes, for a cache that has `held` already."""
    try:
        return min(
            gigabytes * 1e9, held + max(0, shutil.disk_usage(cache_folder()).free - RESERVED_DISK_BYTES)
        )
    except OSError:
        return 0


class FeatureCache:
    """Entries are raw float16. Past the cap, those that this run has not used make room, oldest first.

    A run never evicts its own entries: it reads them in a cycle, so that would turn every read into a miss.
    """

    def __init__(self, config: FeatureConfig, gigabytes: float) -> None:
        self._config = config
        self._folder = cache_folder() / "features"
        self._unused: dict[Path, int] = {}  # Sizes, newest first.
        with suppress(OSError):
            # Features can be turned back into speech, so they are as private as the recordings.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            entries = {path: path.stat() for path in self._folder.glob("*.mel")}
            for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
                self._unused[path] = entries[path].st_size
        held = sum(self._unused.values())
        self._capacity = cache_capacity(gigabytes, held)
        self._free = self._capacity - held

    def holds(self, frames: float) -> bool:
        return frames * self._config.width * np.float16().nbytes <= self._capacity

    def divide(self, part: int, parts: int) -> None:
        """Keep to one share of the room, since other processes fill the rest."""
        self._free /= parts
        self._unused = {
            path: size for path, size in self._unused.items() if crc32(path.name.encode()) % parts == part
        }

    def stop_filling(self) -> None:
        self._free, self._unused = 0, {}

    def load(self, utterance: Utterance) -> Features:
        path = self._path(utterance)
        self._unused.pop(path, None)
        try:
            stored = np.frombuffer(path.read_bytes(), np.float16).reshape(-1, self._config.width)
            stored[0]  # A power cut can leave an entry empty.
        except OSError, ValueError, IndexError:
            samples = np.concatenate([NO_SAMPLES, *utterance.read_checked()])
            stored = log_mel(samples, self._config).astype(np.float16)
            # A full or read-only disk costs speed, not the run.
            with suppress(HarkenError, OSError):
                self._store(path, stored.tobytes())
        return stored.astype(np.float32)

    def _store(self, path: Path, content: bytes) -> None:
        while self._free < len(content) and self._unused:
            oldest, size = self._unused.popitem()
            oldest.unlink(missing_ok=True)
            self._free += size
        if self._free >= len(content):
            write_whole(path, content, durable=False)
            self._free -= len(content)

    def _path(self, utterance: Utterance) -> Path:
        audio, span = utterance.audio, (utterance.offset, utterance.seconds, utterance.channel)
        key = (_VERSION, str(audio.absolute()), file_version(audio), span, self._config)
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.mel"
