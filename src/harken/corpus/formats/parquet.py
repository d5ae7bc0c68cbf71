"""Parquet files, as Hugging Face datasets have them: the audio is embedded, or named by a path."""

import datetime
import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from harken.audio.finding import AUDIO_SUFFIXES
from harken.corpus.cache import RESERVED_DISK_BYTES
from harken.corpus.formats.columns import Columns, NotAListing
from harken.corpus.formats.fields import Row, parse_row
from harken.corpus.formats.paths import AudioFinder
from harken.corpus.formats.table import recognize_header
from harken.corpus.utterance import default_id
from harken.errors import HarkenError, needing_extra
from harken.files import CannotWrite, cache_folder, write_whole

_BATCH_SIZE = 64
_BUFFER_BYTES = 2**20  # Without a buffer, pyarrow reads a row group's audio all at once.


def read_parquet(path: Path) -> Iterator[Row]:
    names, columns = find_parquet_columns(path)
    find = AudioFinder.for_table(path)
    for line, record in enumerate(_iterate_records(path, [names[i] for i in columns.indices.values()]), 1):
        fields = {field: _convert_value(record[names[index]]) for field, index in columns.indices.items()}
        fields["text"] = "" if fields["text"] is None else fields["text"]
        audio = fields["audio"] if isinstance(fields["audio"], dict) else {"bytes": fields["audio"]}
        if not isinstance(audio.get("bytes"), bytes):
            yield parse_row(fields, find, path, line, columns)
            continue
        name = str(audio.get("path") or f"{path.stem}-{line}")
        fields["audio"] = str(_extract_audio(audio["bytes"], name))
        if fields.get("id") is None:
            fields["id"] = default_id(name, fields.get("start", fields.get("offset")), None)
        # Rows with identical audio share a file, but they are duplicates and not segments of it.
        row = parse_row(fields, find, path, line, columns)
        yield row._replace(audio_directory="", unrecognized_columns=())


def find_parquet_columns(path: Path) -> tuple[list[str], Columns]:
    """Return the column names and their fields. Embedded audio outranks a column with its original path."""
    with _open_parquet(path) as file:
        schema = file.schema_arrow
    columns = recognize_header(schema.names, path, 0)
    if columns is None:
        raise NotAListing(path, schema.names)
    for index, column in enumerate(schema):
        child_names = {column.type.field(child).name for child in range(column.type.num_fields)}
        is_audio = column.name.lower() == "audio" or index == columns.indices["audio"]
        if is_audio and ("bytes" in child_names or "binary" in str(column.type)):
            return schema.names, columns._replace(indices=columns.indices | {"audio": index})
        if index == columns.indices["audio"] and child_names and child_names.isdisjoint(("bytes", "path")):
            break
    else:
        return schema.names, columns
    raise HarkenError(
        f"Column {column.name!r} of {path} holds decoded samples. Store audio files' bytes or paths in it,"
        " as datasets.Audio does."
    )


def _iterate_records(path: Path, column_names: list[str]) -> Iterator[dict[str, Any]]:
    with _open_parquet(path) as file:
        for batch in file.iter_batches(_BATCH_SIZE, columns=column_names, use_threads=False):
            yield from batch.to_pylist()


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    with needing_extra("parquet", f"Reading {path}"):
        import pyarrow
        import pyarrow.parquet
    try:
        with (
            path.open("rb") as stream,  # Given a string, pyarrow would also accept a URI.
            pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            yield file
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise HarkenError(
            f"Cannot read {path} as Parquet: {str(error).rstrip('.')}."
            " If it is an incomplete download or a Git LFS pointer, download it again."
        ) from None


def _convert_value(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} s"
    return value.isoformat() if isinstance(value, datetime.time) else value


def _extract_audio(content: bytes, original_name: str) -> Path:
    """Return a file in the cache with `content`. Its name depends on `content`, so it is written once."""
    name = PurePosixPath(original_name.replace("\\", "/"))
    digest = hashlib.sha256(content).hexdigest()[:20]
    stem = re.sub(r"[^\w-]", "_", name.stem)[:50]
    suffix = name.suffix.lower() if name.suffix.lower() in AUDIO_SUFFIXES else ""
    directory = cache_folder().absolute() / "audio"
    path = directory / digest[:2] / f"{stem}-{digest}{suffix}"
    try:
        if not path.is_file() or path.stat().st_size != len(content):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(directory).free - len(content) < RESERVED_DISK_BYTES:
                raise OSError(f"it would leave under {RESERVED_DISK_BYTES / 1e9:g} GB of the disk free")
            write_whole(path, content, durable=False)
    except (OSError, CannotWrite) as error:
        raise HarkenError(
            f"Cannot extract embedded audio to {directory}: {str(error).rstrip('.')}."
            " Set HARKEN_CACHE to a writable directory with enough free space."
        ) from None
    return path
