"""Finding the recording that a corpus names."""

import os
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harken.audio.finding import AUDIO_SUFFIXES
from harken.errors import HarkenError

_OMITTED_SUFFIXES = (".wav", ".flac", ".mp3")  # Preferred in this order if several files have the stem.
_AUDIO_DIRECTORIES = ("", "clips", "wavs", "wav", "audio", "audios")
_RECIPE_DEPTH = 3


class MissingAudio(HarkenError):
    pass


class AudioFinder:
    """Works on strings, since making a path takes longer than asking the disk."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [os.path.join(each, "") if each.parts else "" for each in folders if each.is_dir()]
        self._names_by_directory: dict[str, dict[str, list[str]]] = {}
        self.last_file_size = 0  # In bytes, of the file that the last call returned.

    @classmethod
    def for_table(cls, path: Path) -> AudioFinder:
        return cls([*(path.parent / name for name in (*_AUDIO_DIRECTORIES, path.stem)), Path()])

    @classmethod
    def for_recipe(cls, directory: Path) -> AudioFinder:
        """Kaldi's and lhotse's paths are relative to the recipe, of which `directory` is a part."""
        return cls([directory, Path(), *directory.absolute().parents[:_RECIPE_DEPTH]])

    def __call__(self, name: str) -> str:
        if name[0].isalnum() and self._is_file(path := self._folders[0] + name):  # As nearly all are.
            return path
        portable_name = name.strip().replace("\\", "/")
        for spelling in (name, portable_name, *(portable_name + suffix for suffix in _OMITTED_SUFFIXES)):
            for folder in self._folders:
                if self._is_file(path := os.path.join(folder, spelling)):
                    return os.fspath(Path(path))
        for folder in self._folders:
            if self._is_file(path := self._match_spelling(os.path.join(folder, portable_name))):
                return os.fspath(Path(path))
        if "://" in name:
            raise MissingAudio(f"{name} is an address, and harken reads only files. Download it first.")
        where = (
            ""
            if os.path.isabs(name)
            else f" Audio paths are relative to {Path(self._folders[0]).absolute()}."
        )
        raise MissingAudio(f"there is no file {name}.{where}")

    def _is_file(self, path: str) -> bool:
        try:
            status = os.stat(path)
        except OSError, ValueError:
            return False
        self.last_file_size = status.st_size
        return stat.S_ISREG(status.st_mode)

    def _match_spelling(self, path: str) -> str:
        """Respell each component of `path` that matches exactly one directory entry apart from case,
        Unicode normalization or an omitted audio suffix, as listings from Windows and macOS need."""
        matched_path = ""
        for component in Path(path).parts:
            exact_path = os.path.join(matched_path, component)
            if not os.path.exists(exact_path):
                names = self._index_directory(matched_path).get(fold_name(component), [])
                if len(names) != 1:
                    return path
                exact_path = os.path.join(matched_path, names[0])
            matched_path = exact_path
        return matched_path

    def _index_directory(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._names_by_directory:
            index = self._names_by_directory[directory] = defaultdict(list)
            with suppress(OSError):
                for name in os.listdir(directory or os.curdir):
                    index[fold_name(name)].append(name)
                    stem, suffix = os.path.splitext(fold_name(name))
                    if suffix in AUDIO_SUFFIXES:
                        index[stem].append(name)
        return self._names_by_directory[directory]


def fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
