"""One transcribed stretch of speech, and what can be wrong with one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.audio.channels import tracks_of_file
from harken.audio.reading import read_in_parts
from harken.audio.samples import NO_SAMPLES, SAMPLE_RATE, Samples
from harken.errors import HarkenError
from harken.files import PathLike

LONGEST_UTTERANCE_SECONDS = 60  # That training takes.
UNMEASURED = -1.0  # In the place of a length that a reader leaves to the audio's header.

_SILENT_RANGE = 2e-4  # A few steps of 16-bit audio.
_LEAST_SHARE_PRESENT, _ROUNDING_SECONDS = 0.8, 0.3  # Of the stated length, which may be rough.


class Problem(NamedTuple):
    place: str  # A file, with a line where it has them. Empty if the cause names it.
    cause: str
    is_fatal: bool = False  # The corpus's own files are at fault, so it cannot be used without this entry.

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


def place_of(source: object, line: int = 0) -> str:
    return f"{source}, line {line}" if line else str(source)


def default_id(name: str, offset: float | None, channel: int | None) -> str:
    return name + f"#{channel}" * bool(channel) + ("" if offset is None else f"@{offset}")


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    file: PathLike  # Readers give a string: a million paths would take half a gigabyte.
    seconds: float
    text: str
    speaker: str | None = None
    offset: float | None = None  # Where it starts in a longer recording. None means the whole file.
    channel: int | None = None  # None is whichever has the speech.
    source: Path | None = field(default=None, compare=False)  # The file that has its text.
    line: int = field(default=0, compare=False)

    @property
    def audio(self) -> Path:
        return Path(self.file)

    @property
    def place(self) -> str:
        return f"{place_of(self.source, self.line)} ({self.id})" if self.source else self.id

    def problem(self, cause: object) -> Problem:
        return Problem(self.place, str(cause))

    def read(self, most_seconds: float | None = None) -> Samples:
        return np.concatenate([NO_SAMPLES, *self.read_in_parts(most_seconds)])

    def read_in_parts(self, most_seconds: float | None = None) -> Iterator[Samples]:
        if self.offset is not None:
            most_seconds = min(self.seconds, most_seconds or self.seconds)
        yield from read_in_parts(self.audio, self.offset or 0, most_seconds, self.chosen_channel())

    def read_checked(self) -> Iterator[Samples]:
        """As `read_in_parts`, with an error if the audio is not what the corpus says."""
        count, spread = 0, 0.0
        for samples in self.read_in_parts():
            count, spread = count + len(samples), max(spread, float(np.ptp(samples)) if len(samples) else 0)
            if count / SAMPLE_RATE > self.seconds + 1:
                raise HarkenError(
                    f"{self.file} is over a second longer than its duration, {self.seconds:g} s."
                    " If the utterance is only part of it, give an offset too."
                )
            yield samples
        if count / SAMPLE_RATE < _LEAST_SHARE_PRESENT * self.seconds - _ROUNDING_SECONDS:
            raise HarkenError(
                f"{self.file} is truncated, or the times are wrong:"
                f" it has {count / SAMPLE_RATE:.1f} s of this utterance's {self.seconds:.1f}."
            )
        if spread < _SILENT_RANGE:
            raise HarkenError(f"{self.file} is silent{'' if self.offset is None else ' there'}.")

    def chosen_channel(self) -> int:
        if self.channel is not None:
            return self.channel
        first, *others = (track for track in tracks_of_file(self.audio) if track.has_speech)
        if others:
            raise UnnamedChannel(
                f"The channels of {self.file} carry different speech."
                " Name one in the corpus or with --channel, or give --channel mix."
            )
        return first.channel


class UnnamedChannel(HarkenError):
    pass


def total_seconds(utterances: Iterable[Utterance]) -> float:
    return sum(utterance.seconds for utterance in utterances)
