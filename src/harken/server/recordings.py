"""Recognising one recording on the shared engine, a few minutes at a time."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from functools import partial
from threading import Event

from harken.audio.reading import Block
from harken.audio.samples import SAMPLE_RATE, Samples
from harken.errors import HarkenError
from harken.recognizer.batching import Job
from harken.recognizer.segments import AudioSegment, SegmentResult
from harken.recognizer.sources import Audio, Opener, Result, Source, combined
from harken.server.engine import Engine, Search
from harken.server.limits import Limits
from harken.transcript.echoed_words import Levels
from harken.transcript.transcript import Transcript

# The first words come soon, yet from enough speech to tell its language. Later rounds fill a batch.
_FIRST_SECONDS, _LATER_SECONDS = 60, 180

Progress = tuple[int | None, SegmentResult]  # A piece's words, and its channel if there are several.


class Transcription:
    def __init__(
        self,
        engine: Engine,
        limits: Limits,
        search: Search,
        opener: Opener,
        audio: Audio,
        is_live: bool = False,
        languages: set[str] | None = None,
    ) -> None:
        """`languages` holds those detected in earlier audio of the same stream, and is updated."""
        self._languages = languages
        self._engine, self._limits, self._search = engine, limits, search
        self._open = partial(opener.open, audio, self._watched)
        self._is_live = is_live
        self._results: dict[int, Result] = {}
        self._levels: Levels = {}
        self._is_abandoned = Event()

    async def pieces(self) -> AsyncGenerator[Progress]:
        """In order of time within each channel. Afterwards, `transcript` is the whole."""
        try:
            sources = await self._engine.read(self._open)
            self._levels = sources.levels
            for channel, (parts, seconds) in sources.items():
                job, wanted = Job(self._search.settings), _FIRST_SECONDS
                if self._languages is not None:
                    job.recording.languages = self._languages
                excerpts = job.cut(self._engine.model, Source(self._watched(parts), seconds))
                while wanted:
                    some, has_more = await self._engine.read(partial(_take, excerpts, wanted))
                    known, wanted = len(job.recording.results), _LATER_SECONDS * has_more
                    await self._engine.hear(some, self._search, self._is_live)
                    for heard in sorted(job.recording.results[known:], key=lambda each: each.start):
                        yield channel if len(sources) > 1 else None, heard
                self._results[channel] = job.result()
        finally:
            self._is_abandoned.set()

    async def whole(self) -> Transcript:
        async for _ in self.pieces():
            pass
        return self.transcript

    @property
    def transcript(self) -> Transcript:
        if isinstance(result := combined(self._results, self._levels), HarkenError):
            raise result
        return result

    def _watched[Part: (Samples, Block)](self, parts: Iterable[Part]) -> Iterator[Part]:
        """A header may understate the length, and a client may leave during a long silence."""
        seconds = 0.0
        for part in parts:
            if self._is_abandoned.is_set():
                return
            seconds += len(part.channels) / part.rate if isinstance(part, Block) else len(part) / SAMPLE_RATE
            self._limits.check_length(seconds)
            yield part


def _take(excerpts: Iterator[tuple[AudioSegment, float]], seconds: float) -> tuple[list[AudioSegment], bool]:
    """So many seconds of them, and whether there may be more."""
    taken = []
    for excerpt, _ in excerpts:
        taken.append(excerpt)
        if (seconds := seconds - excerpt.seconds) <= 0:
            return taken, True
    return taken, False
