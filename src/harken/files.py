"""Reading text and writing files, with failures turned into errors for the user."""

import gzip
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from platformdirs import user_cache_path

from harken.errors import HarkenError

PathLike = str | os.PathLike[str]

LONGEST_LINE = 1_000_000  # Characters: about twenty hours of speech.
_LARGEST_TEXT = 2**28  # Bytes, of a file that is read whole.
# Word processors keep their own format if the user only changes a file's name.
_DOCUMENT_SIGNATURES = {
    "a Rich Text (RTF) document": re.compile(r"\{\\rtf"),
    "a PDF document": re.compile("%PDF-"),
    "an HTML page": re.compile(r"\s*<(?:!doctype html|html[\s>])", re.IGNORECASE),
    "a ZIP archive, as .docx, .xlsx and .odt documents are": re.compile("PK\x03\x04"),
    "a .doc or .xls document": re.compile("\udcd0\udccf\x11"),
}


class CannotWrite(HarkenError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"Cannot write {path}: {cause}.")


def read_text(path: Path) -> str:
    with _reading(path):
        if path.stat().st_size > _LARGEST_TEXT:
            raise HarkenError(f"{path} is too large: a file of this kind may have {_LARGEST_TEXT >> 20} MB.")
        with _open_text(path) as file:
            return _checked(file.read(_LARGEST_TEXT), path, 1)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line's number, and the line with its line feed, however large the file. It may be gzipped."""
    with _reading(path), _open_text(path, is_gzip=path.suffix.lower() == ".gz") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(_checked(line, path, number)) > LONGEST_LINE:
                raise HarkenError(f"{path}, line {number}: a line may have {LONGEST_LINE:,} characters.")
            yield number, line


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise HarkenError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}).") from None
    except RecursionError, ValueError:
        raise HarkenError(f"{path} is nested too deeply, or has too long a number.") from None
    if not isinstance(values, dict):
        raise HarkenError(f"{path} should hold a JSON object.")
    return values


def file_version(path: PathLike) -> tuple[int, int]:
    """Changes when the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (making a path would take longer)
    except (OSError, ValueError) as error:
        raise HarkenError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    return status.st_size, status.st_mtime_ns


def check_unused(folder: Path, user: str) -> None:
    if folder.is_file() or any(folder.glob("*")):
        raise HarkenError(f"{folder} is in use. {user} needs a new or empty folder for --out.")


def write_whole(path: Path, content: str | bytes, durable: bool = True) -> None:
    with replacing(path, durable) as unfinished:
        unfinished.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A place to write a file, so that a reader, or a crash, meets either the old one or all of the new.

    If `durable`, that holds through a power cut too.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(".partial", ".harken-", path.parent))  # A library may add files to it.
        try:
            yield (unfinished := folder / path.name)
            if durable:
                with unfinished.open("r+b") as file:
                    os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise CannotWrite(path, error.strerror) from None


def remove_unfinished(folder: Path) -> None:
    """What a killed process was writing. No other may be at work in the folder."""
    for remains in folder.glob(".harken-*.partial"):
        shutil.rmtree(remains, ignore_errors=True)


def cache_folder() -> Path:
    """Return the cache directory, which may be unwritable: every cache in it is optional."""
    try:
        return Path(os.environ.get("HARKEN_CACHE") or user_cache_path("harken"))
    except RuntimeError:  # The user has no home directory, as in a container. Nothing can be stored here.
        return Path(os.devnull, "harken")


def _open_text(path: Path, is_gzip: bool = False) -> TextIO:
    open_file = gzip.open if is_gzip else open
    return open_file(path, "rt", encoding="utf-8-sig", errors="surrogateescape")  # `_checked` names the line.


def _checked(text: str, path: Path, first_line: int) -> str:
    if first_line == 1:
        for description, signature in _DOCUMENT_SIGNATURES.items():
            if signature.match(text):
                raise HarkenError(f"{path} is {description}. Save it as plain text, in UTF-8.")
    if "\0" in text:
        raise HarkenError(f"{path} holds NUL characters, as UTF-16 and binary files do. Save it as UTF-8.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise HarkenError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return text


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise HarkenError(f"Cannot read {path}: it is truncated, damaged or not gzip ({error}).") from None
    except OSError as error:
        raise HarkenError(f"Cannot read {path}: {error.strerror}.") from None
