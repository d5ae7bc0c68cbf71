"""ARPA files, in and out, and a cache of the large ones as automata."""

import gzip
import hashlib
import re
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from harken.display import Display
from harken.errors import HarkenError
from harken.files import cache_folder, file_version, replacing, write_whole
from harken.search.automaton import Automaton
from harken.search.ngrams import END, START, NgramModel, Order

MOST_NGRAMS, HIGHEST_ORDER = 200_000_000, 20

_CACHE_VERSION = 1
_LEAST_CACHED_NGRAMS, _MOST_CACHED_MODELS = 50_000, 4
_LINES_AT_ONCE = 100_000
_COUNT = re.compile(rb"ngram\s+(\d+)\s*=\s*(\d+)")

Lines = Iterator[tuple[int, list[bytes]]]  # Each line that is not blank: its number and its fields.


def load_arpa(path: Path, display: Display) -> NgramModel:
    identity = repr((_CACHE_VERSION, str(path.resolve()), *file_version(path)))
    cached = cache_folder() / "language-models" / hashlib.sha256(identity.encode()).hexdigest()[:32]
    with suppress(OSError, SafetensorError):
        arrays = safetensors.numpy.load_file(cached)
        return NgramModel(arrays.pop("words").tobytes().decode().split("\n"), Automaton(**arrays))

    with display.progress(f"Reading {path.name}") as show:
        model = NgramModel.of(*read_arpa(path, show))
    if len(model.automaton.symbols) >= _LEAST_CACHED_NGRAMS:
        with suppress(OSError, HarkenError):  # A full or read-only disk costs only speed.
            cached.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            by_age = sorted(cached.parent.iterdir(), key=lambda file: file.stat().st_mtime)
            for old in by_age[: 1 - _MOST_CACHED_MODELS]:
                old.unlink()
            words = np.frombuffer("\n".join(model.words).encode(), np.uint8)
            write_whole(cached, safetensors.numpy.save({"words": words, **model.automaton._asdict()}))
    return model


def read_arpa(path: Path, show: Callable[[float], None]) -> tuple[list[str], list[Order]]:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if b"\0" in file.peek(4096):
                raise HarkenError("it is binary or UTF-16. Give the ARPA text file, in UTF-8")
            if b"\\data\\\r" in file.peek(4096) and b"\n" not in file.peek(4096):
                raise HarkenError("its lines end with CR alone. Save it with LF or CRLF line ends")
            lines = ((number, fields) for number, line in enumerate(file, 1) if (fields := line.split()))
            return _parse(lines, show)
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise HarkenError(
            f"Cannot read {path}: its compression is cut short or damaged. Copy it again."
        ) from None
    except UnicodeDecodeError:
        raise HarkenError(f"Cannot read {path}: its words are not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise HarkenError(f"Cannot read {path}: {error.strerror}.") from None
    except HarkenError as error:
        raise HarkenError(f"Cannot read {path}: {error}.") from None


def write_arpa(path: Path, words: Sequence[str], orders: Sequence[Order]) -> None:
    open_file = gzip.open if path.suffix == ".gz" else open
    with replacing(path) as partial, open_file(partial, "wt", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {length}={len(order.grams)}\n" for length, order in enumerate(orders, 1))
        for length, order in enumerate(orders, 1):
            file.write(f"\n\\{length}-grams:\n")
            line = "{0:.6f}\t{1}\t{2:.6f}\n" if length < len(orders) else "{0:.6f}\t{1}\n"
            for start in range(0, len(order.grams), _LINES_AT_ONCE):
                rows = zip(
                    *(column[start : start + _LINES_AT_ONCE].tolist() for column in order), strict=True
                )
                file.writelines(
                    line.format(log_prob, " ".join(map(words.__getitem__, gram)), backoff)
                    for gram, log_prob, backoff in rows
                )
        file.write("\n\\end\\\n")


def _parse(lines: Lines, show: Callable[[float], None]) -> tuple[list[str], list[Order]]:
    if not any(len(fields) == 1 and fields[0].endswith(b"\\data\\") for _, fields in lines):
        raise HarkenError(
            "it has no \\data\\ line, so it is not an ARPA file. `harken lm` makes one from text"
        )
    counts: list[int] = []
    while found := _COUNT.fullmatch(b" ".join((line := _next_line(lines))[1])):
        if int(found[1]) != len(counts) + 1:
            raise HarkenError(
                f"it has no {len(counts) + 1}-grams: line {line[0]} declares {int(found[1])}-grams instead"
            )
        counts.append(int(found[2]))
    if not counts:
        raise HarkenError(f"line {line[0]} should declare the number of 1-grams, as in `ngram 1=500`")
    if sum(counts) > MOST_NGRAMS or len(counts) > HIGHEST_ORDER:
        raise HarkenError(
            f"it declares {sum(counts):,} n-grams of up to {len(counts)} words,"
            f" and harken takes 1 to {MOST_NGRAMS:,} of up to {HIGHEST_ORDER}"
        )
    if not counts[0]:
        raise HarkenError("it has no 1-grams (ngram 1=0), so it has no vocabulary")
    symbols: dict[bytes, int] = {}
    orders = []
    for length, count in enumerate(counts, 1):
        _expect(line, f"\\{length}-grams:")
        columns = array("i"), array("f"), array("f")
        for start in range(0, count, _LINES_AT_ONCE):
            _read_grams(lines, min(_LINES_AT_ONCE, count - start), length, symbols, *columns)
            show((sum(counts[: length - 1]) + start) / sum(counts))
            if len(columns[1]) <= start:
                break
        line = _next_line(lines)
        grams, log_probs, backoffs = map(np.array, columns)
        # Some tools write minus infinity for what cannot happen.
        if not (np.all(log_probs < 1e-3) and np.all(backoffs < 100)):
            raise HarkenError(f"some of its {length}-grams have numbers that are not log probabilities")
        orders.append(Order(grams.reshape(-1, length), log_probs.clip(min=-99), backoffs.clip(min=-99)))
    _expect(line, "\\end\\")
    words = [word.decode() for word in symbols]
    if not {START, END} <= {*words}:
        raise HarkenError(f"its words lack {START} or {END}")
    return words, orders


def _read_grams(
    lines: Lines,
    line_count: int,
    length: int,
    symbols: dict[bytes, int],
    grams: array[int],
    log_probs: array[float],
    backoffs: array[float],
) -> None:
    for number, fields in islice(lines, line_count):
        try:
            log_probs.append(float(fields[0]))
            if length == 1:
                symbols.setdefault(fields[1], len(symbols))
            grams.extend(map(symbols.__getitem__, fields[1 : 1 + length]))
            (backoff,) = (0,) if len(fields) == 1 + length else fields[1 + length :]
            backoffs.append(float(backoff))
        except (ValueError, IndexError, KeyError) as error:
            if fields[0].startswith(b"\\"):
                raise HarkenError(f"line {number}: there are fewer {length}-grams than it declares") from None
            _next_line(lines)  # If this is the last line, the cause is truncation.
            cause = (
                "has a word that is not among the 1-grams"
                if isinstance(error, KeyError)
                else f"is not a {length}-gram"
            )
            raise HarkenError(f"line {number} {cause}") from None


def _next_line(lines: Lines) -> tuple[int, list[bytes]]:
    if (line := next(lines, None)) is None:
        raise HarkenError("it is cut short before \\end\\. Copy it again")
    return line


def _expect(line: tuple[int, list[bytes]], heading: str) -> None:
    if line[1] != [heading.encode()]:
        raise HarkenError(f"line {line[0]} should be {heading}, going by the counts that it declares")
