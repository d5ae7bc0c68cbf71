"""Finding the recordings in a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_AUDIO_EXTENSIONS = (
    "3ga aac ac3 adts aif aifc aiff amr ape au awb bwf caf dsf dss dts eac3 ec3 flac g722 gsm m2a m4a m4b m4r"
    " mka mp2 mp3 mpa mpc mpga oga ogg opus qta ra rf64 snd sph spx tta voc w64 wav wave weba wma wv"
    " wv1 wv2"  # WSJ's names for SPHERE.
)
_VIDEO_EXTENSIONS = (
    "3g2 3gp 3gpp asf avi dv f4v flv m2t m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv qt rm rmvb ts vob webm wmv"
)
AUDIO_SUFFIXES = frozenset(f".{name}" for name in f"{_AUDIO_EXTENSIONS} {_VIDEO_EXTENSIONS}".split())


def walk(
    folder: Path, is_leaf: Callable[[list[str]], bool] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at any depth and its files, without hidden ones such as macOS's `._` twins.

    The subdirectories of a directory whose file names satisfy `is_leaf` are skipped.
    """
    visited = set()
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())  # A link back up the tree must not be followed for ever.
        if is_leaf and is_leaf(files):
            subfolders.clear()
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if name[0] != "." and Path(parent, name).resolve() not in visited
        ]
        yield Path(parent), sorted(name for name in files if name[0] != ".")


def find_audio(folder: Path) -> list[Path]:
    paths = (parent / name for parent, names in walk(folder) for name in names)
    return sorted(path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)
