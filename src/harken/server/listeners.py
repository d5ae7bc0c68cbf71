"""Hearing one live stream on the shared engine: chunk by chunk if the model can, else piece by piece."""

import logging
from typing import NamedTuple, Protocol

import numpy as np

from harken.audio.pauses import LiveCutter
from harken.audio.samples import MIX, SAMPLE_RATE, Resampler, Samples
from harken.recognizer.sources import Opener
from harken.recognizer.stream import Stream
from harken.server.engine import Engine, Search
from harken.server.limits import Limits
from harken.server.recordings import Transcription
from harken.text.words import join_texts
from harken.transcript.transcript import TimeSpan, Word

_CUTTER_SECONDS = 0.25
_LOG = logging.getLogger(__name__)


class News(NamedTuple):
    final: str
    words: list[Word]  # Of the final text.
    partial: str = ""
    untranscribed: tuple[TimeSpan, ...] = ()


class Listener(Protocol):
    @property
    def seconds_wanted(self) -> float: ...

    async def feed(self, samples: Samples) -> News: ...

    async def finish(self) -> News: ...


class ChunkListener:
    def __init__(self, engine: Engine, stream: Stream) -> None:
        self._engine, self._stream = engine, stream
        self._segments = self._words = 0  # Reported so far.
        self._span_count = 0

    @property
    def seconds_wanted(self) -> float:
        return self._stream.seconds_wanted

    async def feed(self, samples: Samples) -> News:
        await self._engine.feed(self._stream, samples)
        return self._news()

    async def finish(self) -> News:
        await self._engine.call(self._stream.finish)
        return self._news()

    def _news(self) -> News:
        segments, words = self._stream.segments[self._segments :], self._stream.words[self._words :]
        self._segments, self._words = len(self._stream.segments), len(self._stream.words)
        spans = self._stream.untranscribed[self._span_count :]
        self._span_count += len(spans)
        return News(join_texts(*(segment.text for segment in segments)), words, self._stream.partial, spans)


class PieceListener:
    """For a model that needs whole utterances."""

    seconds_wanted = _CUTTER_SECONDS

    def __init__(self, engine: Engine, limits: Limits, search: Search, sample_rate: int) -> None:
        self._engine, self._limits, self._search = engine, limits, search
        self._resampler = Resampler(sample_rate)
        self._cutter = LiveCutter(search.settings.piece_seconds, search.settings.vad)
        self._start = 0.0
        self._languages: set[str] = set()

    async def feed(self, samples: Samples) -> News:
        self._engine.expect_live()
        return await self._hear(
            await self._engine.call(lambda: self._cutter.feed(self._resampler.feed(samples)))
        )

    async def finish(self) -> News:
        return await self._hear(np.concatenate([self._cutter.finish(), self._resampler.finish()]))

    async def _hear(self, piece: Samples) -> News:
        if not len(piece):
            return News("", [])
        start, self._start = self._start, self._start + len(piece) / SAMPLE_RATE
        opener = Opener(SAMPLE_RATE, MIX, _LOG.warning)
        transcript = await Transcription(
            self._engine, self._limits, self._search, opener, piece, is_live=True, languages=self._languages
        ).whole()
        shifted = transcript.shifted(start)
        return News(shifted.text, [*shifted.words], untranscribed=shifted.untranscribed)
