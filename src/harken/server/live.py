"""The WebSocket for live audio."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from harken.audio.samples import Samples
from harken.errors import HarkenError
from harken.recognizer.recognizer import Recognizer
from harken.recognizer.search_settings import can_stream
from harken.server.answers import build_warning_field, last_event
from harken.server.engine import Engine
from harken.server.limits import FAILURE, Limits, Refusal, error_body
from harken.server.listeners import ChunkListener, Listener, News, PieceListener
from harken.server.options import Options, Searches
from harken.server.shutdown import Shutdown, ShuttingDown
from harken.text.words import join_texts
from harken.transcript.formats import word_fields
from harken.transcript.transcript import Alternative, TimeSpan, Transcript, Word

PROTOCOL = "harken"

_MOST_SECONDS_AT_ONCE = 1  # So that a client that is ahead of real time does not hold up the others.
_NORMAL_CLOSURE, _GOING_AWAY, _POLICY_VIOLATION = 1000, 1001, 1008  # WebSocket close codes.


class _Query(Options):
    sample_rate: int = Field(ge=1000, le=192_000)
    encoding: Literal["pcm_s16le", "mulaw"] = "pcm_s16le"


def _mulaw_levels() -> Samples:
    """G.711: the inverted byte is a sign, three bits of exponent and four of mantissa."""
    code = ~np.arange(256) & 0xFF
    size = ((((code & 0x0F) << 3) + 0x84) << (code >> 4 & 7)) - 0x84
    return (np.where(code & 0x80, -size, size) / 32768).astype(np.float32)


_MULAW_LEVELS = _mulaw_levels()


class Live:
    def __init__(
        self, recognizer: Recognizer, engine: Engine, searches: Searches, limits: Limits, shutdown: Shutdown
    ) -> None:
        self._recognizer, self._engine, self._searches, self._limits = recognizer, engine, searches, limits
        self._shutdown = shutdown

    async def serve(self, socket: WebSocket) -> None:
        await socket.accept(PROTOCOL if PROTOCOL in socket.scope.get("subprotocols", ()) else None)
        with suppress(WebSocketDisconnect):
            try:
                query = _Query.of(socket.query_params)
                async with self._shutdown.work_deadline.enforce():
                    listener = await self._listener(query)
                await _Conversation(socket, query, listener, self._limits, self._shutdown).run()
            except HarkenError as error:
                await socket.send_json({"type": "error"} | error_body(error))
                await socket.close(_GOING_AWAY if isinstance(error, ShuttingDown) else _POLICY_VIOLATION)
            except WebSocketDisconnect:
                raise
            except Exception:
                await socket.send_json({"type": "error"} | error_body(FAILURE))
                raise

    async def _listener(self, query: _Query) -> Listener:
        options = self._searches.merged(query)
        if not can_stream(self._engine.model.config, options.get("decode")):
            return PieceListener(
                self._engine, self._limits, await self._searches.find(query), query.sample_rate
            )
        options.pop("vad", None)
        stream = await self._engine.call(partial(self._recognizer.stream, query.sample_rate, **options))
        return ChunkListener(self._engine, stream)


class _Conversation:
    def __init__(
        self, socket: WebSocket, query: _Query, listener: Listener, limits: Limits, shutdown: Shutdown
    ) -> None:
        self._socket, self._query, self._listener, self._limits = socket, query, listener, limits
        self._shutdown = shutdown
        self._width = 1 if query.encoding == "mulaw" else 2  # Bytes to a sample.
        self._waiting = bytearray()
        self._seconds = 0.0  # Heard so far.
        self._texts: list[str] = []
        self._words: list[Word] = []
        self._untranscribed: list[TimeSpan] = []
        self._warnings: list[str] = []
        self._close_code = _NORMAL_CLOSURE

    async def run(self) -> None:
        await self._socket.send_json({"type": "ready"})
        try:
            async with self._shutdown.work_deadline.enforce():
                await self._recognize_audio()
        except ShuttingDown:
            self._note_shutdown(self._words[-1].end if self._words else 0)
        transcript = Transcript(
            (Alternative(join_texts(*self._texts), 0),),
            self._seconds,
            words=(*self._words,),
            untranscribed=(*self._untranscribed,),
        )
        fields = await run_in_threadpool(last_event, transcript)
        await self._socket.send_json(
            {"type": "done"} | build_warning_field(transcript, self._warnings) | fields
        )
        await self._socket.close(self._close_code)

    async def _recognize_audio(self) -> None:
        try:
            while content := await self._receive():
                self._waiting += content
                while self._seconds_waiting >= min(self._listener.seconds_wanted, _MOST_SECONDS_AT_ONCE):
                    await self._feed()
            while self._seconds_waiting:
                await self._feed()
        except Refusal as limit:  # What has been said so far is not thrown away.
            self._warnings.append(str(limit))
        await self._tell(await self._listener.finish())

    def _note_shutdown(self, recognized_seconds: float) -> None:
        self._close_code = _GOING_AWAY
        self._warnings = [
            f"The server is shutting down, so audio after {recognized_seconds:.1f} s was not transcribed."
        ]

    @property
    def _seconds_waiting(self) -> float:
        return len(self._waiting) // self._width / self._query.sample_rate

    async def _receive(self) -> bytes | None:
        """Return None at the end of the audio, after the idle timeout, or when the server shuts down."""
        message: Message = {"type": "nothing"}
        try:
            async with asyncio.timeout(self._limits.idle_seconds), self._shutdown.input_deadline.enforce():
                while not message.get("bytes") and message.get("text") is None:
                    if (message := await self._socket.receive())["type"] == "websocket.disconnect":
                        raise WebSocketDisconnect
        except TimeoutError:
            self._warnings.append(f"No audio came for {self._limits.idle_seconds:g} s.")
            return None
        except ShuttingDown:
            self._note_shutdown(self._seconds + self._seconds_waiting)
            return None
        if message.get("text") not in (None, "end"):
            raise HarkenError('Send audio as binary messages, and then the text "end".')
        return message.get("bytes")

    async def _feed(self) -> None:
        count = min(len(self._waiting) // self._width, _MOST_SECONDS_AT_ONCE * self._query.sample_rate)
        content, self._waiting = (
            bytes(self._waiting[: count * self._width]),
            self._waiting[count * self._width :],
        )
        if self._query.encoding == "mulaw":
            samples = _MULAW_LEVELS[np.frombuffer(content, np.uint8)]
        else:
            samples = np.frombuffer(content, "<i2") / np.float32(32768)
        self._limits.check_length(self._seconds + count / self._query.sample_rate)
        self._seconds += count / self._query.sample_rate
        await self._tell(await self._listener.feed(samples))

    async def _tell(self, news: News) -> None:
        self._untranscribed += news.untranscribed
        if news.final:
            self._texts.append(news.final)
            self._words += news.words
            await self._socket.send_json(
                {"type": "final", "text": news.final, "words": word_fields(news.words)}
            )
        await self._socket.send_json(
            {"type": "partial", "text": news.partial, "seconds": round(self._seconds, 3)}
        )
