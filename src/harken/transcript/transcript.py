"""What a recogniser returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from harken.display import clock
from harken.text.words import join_texts

_MAX_LISTED_SPANS = 5


class Alternative(NamedTuple):
    text: str
    score: float  # The search's log score; comparable only within one list.


class Word(NamedTuple):
    word: str
    start: float
    end: float
    confidence: float  # From 0 to 1.


class Segment(NamedTuple):
    """A stretch of a recording, and its text."""

    text: str
    start: float
    end: float


class TimeSpan(NamedTuple):
    """An interval of a recording, in seconds."""

    start: float
    end: float


class Annotation(NamedTuple):
    """A stretch of timed text, as a file has it."""

    text: str
    start: float
    end: float
    speaker: str | None = None
    channel: int | None = None
    line: int = 0


@dataclass(frozen=True)
class Transcript:
    alternatives: tuple[Alternative, ...]  # The n-best list, best first; never empty.
    seconds: float
    segments: tuple[Segment, ...] = ()  # Only from a stream: the speech between its pauses.
    words: tuple[Word, ...] = ()  # Those of the best text.
    language: str | None = None  # As given, or as detected by a model that does that.
    channel: int | None = None  # If it is of one among several, counted from 1.
    # Only if channels carry different speech: the transcript of each, by its number from 1.
    channels: Mapping[int, Transcript] = field(default_factory=dict, hash=False)
    untranscribed: tuple[TimeSpan, ...] = ()  # Where the VAD found speech for which the model gave no text.

    @property
    def text(self) -> str:
        return self.alternatives[0].text

    def shifted(self, seconds: float) -> Transcript:
        """For a stretch that starts so far into its recording."""
        return replace(
            self,
            words=later(self.words, seconds),
            seconds=self.seconds + seconds,
            untranscribed=later(self.untranscribed, seconds),
        )

    def describe_untranscribed(self) -> str | None:
        """Return a sentence that gives the times of `untranscribed`, or None if that is empty."""
        if not self.untranscribed:
            return None
        listed = self.untranscribed[:_MAX_LISTED_SPANS]
        times = ", ".join(f"{_format_time(start)} to {_format_time(end)}" for start, end in listed)
        if len(self.untranscribed) > len(listed):
            times += f" and {len(self.untranscribed) - len(listed)} more"
        seconds = sum(end - start for start, end in self.untranscribed)
        return f"No text was recognized for {seconds:.1f} s that may be speech. Listen to {times}."


def _format_time(seconds: float) -> str:
    whole_seconds, tenths = divmod(round(10 * seconds), 10)
    return f"{clock(whole_seconds)}.{tenths}"


def later(spans: Sequence[Any], seconds: float) -> tuple[Any, ...]:
    """For named tuples with a start and an end."""
    return tuple(
        span._replace(start=round(span.start + seconds, 3), end=round(span.end + seconds, 3))
        for span in spans
    )


def join_stretches(transcripts: Sequence[Transcript]) -> Transcript:
    """Those of one recording, in order and already shifted."""
    return Transcript(
        (Alternative(join_texts(*(each.text for each in transcripts)), 0),),
        max(each.seconds for each in transcripts),
        words=tuple(word for each in transcripts for word in each.words),
        language=transcripts[0].language,
        untranscribed=tuple(span for transcript in transcripts for span in transcript.untranscribed),
    )
