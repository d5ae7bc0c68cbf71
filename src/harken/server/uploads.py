"""POST /v1/audio/transcriptions"""

import asyncio
import json
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Literal

from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from harken.audio.finding import AUDIO_SUFFIXES
from harken.audio.reading import read_header
from harken.audio.samples import parse_channel
from harken.errors import HarkenError
from harken.recognizer.sources import Opener
from harken.server.answers import (
    WARNING_HEADER,
    build_timestamp_fields,
    build_warning_field,
    encode_header_value,
    last_event,
    verbose,
)
from harken.server.engine import Engine
from harken.server.guard import error_response
from harken.server.limits import FAILURE, MOST_FIELD_BYTES, MOST_FIELDS, Limits, Refusal, error_body
from harken.server.options import Options, Searches
from harken.server.prompts import extract_terms
from harken.server.recordings import Transcription
from harken.server.shutdown import Shutdown
from harken.text.words import join_texts
from harken.transcript.channels import channel_tag
from harken.transcript.formats import Format, render, word_fields
from harken.transcript.transcript import Transcript


class _Form(Options):
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    timestamp_granularities: tuple[Literal["word", "segment"], ...] = ()
    stream: bool = False
    channel: str | None = None
    track: int | None = Field(None, ge=1)
    temperature: float = Field(0, ge=0)

    def check_granularities(self) -> None:
        is_json = self.stream or self.response_format in ("json", "verbose_json")
        if "word" in self.timestamp_granularities and not is_json:
            raise Refusal(
                400,
                "unsupported_value",
                f"response_format={self.response_format} cannot hold word timestamps. Use verbose_json.",
                "timestamp_granularities",
            )

    def list_warnings(self) -> list[str]:
        warnings = []
        if self.temperature > 0:
            warnings.append("temperature has no effect: the text is the search's best, never a sample.")
        if self.prompt.strip() and not extract_terms(self.prompt):
            warnings.append("prompt had no effect: it has no names or list of terms. Send keywords[].")
        return warnings


class Uploads:
    """An ASGI endpoint, so that the uploaded file lives exactly as long as its response."""

    def __init__(self, engine: Engine, searches: Searches, limits: Limits, shutdown: Shutdown) -> None:
        self._engine, self._searches, self._limits = engine, searches, limits
        self._deadline = shutdown.work_deadline

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, upload = Request(scope, receive), _Upload()
        with closing(upload):
            try:
                async with self._deadline.enforce():
                    async with request.form(
                        max_files=1, max_fields=MOST_FIELDS, max_part_size=MOST_FIELD_BYTES
                    ) as fields:
                        form = _Form.of(fields)
                        form.check_granularities()
                        await upload.keep(fields.get("file"))
                    response = await _unless_gone(receive, self._answer(form, upload))
            except HarkenError as error:
                response = error_response(upload.named_in(error))
            except ClientDisconnect:
                return
            await response(scope, receive, send)

    async def _answer(self, form: _Form, upload: _Upload) -> Response:
        channel = None if form.channel is None else parse_channel(form.channel)
        header = await self._engine.read(partial(read_header, upload.path, form.track))
        self._limits.check_length(header.seconds)
        search = await self._searches.find(form)
        opener = Opener(None, channel, upload.add_warning, form.track)
        transcription = Transcription(self._engine, self._limits, search, opener, upload.path)
        if form.stream:
            events = self._stream_events(transcription, form, upload)
            return StreamingResponse(events, media_type="text/event-stream")
        return await run_in_threadpool(self._build_response, await transcription.whole(), form, upload)

    def _build_response(self, transcript: Transcript, form: _Form, upload: _Upload) -> Response:
        fields = self._build_fields(transcript, form, upload)
        headers = {WARNING_HEADER: encode_header_value(fields["warning"])} if "warning" in fields else None
        if form.response_format in ("json", "verbose_json"):
            return JSONResponse(fields, headers=headers)
        output_format = Format.TXT if form.response_format == "text" else Format(form.response_format)
        return PlainTextResponse(render(transcript, "", output_format), headers=headers)

    def _build_fields(self, transcript: Transcript, form: _Form, upload: _Upload) -> dict[str, Any]:
        """Return the body of a JSON response, or the fields of a stream's last event."""
        fields = last_event(transcript) if form.stream else {"text": transcript.text}
        if form.response_format == "verbose_json":
            languages = self._engine.model.config.languages
            only_language = languages[0] if len(languages) == 1 else None
            fields |= verbose(transcript, form.timestamp_granularities or ["segment"], only_language)
        else:
            fields |= build_timestamp_fields(transcript, form.timestamp_granularities)
        return fields | build_warning_field(transcript, [*upload.warnings, *form.list_warnings()])

    async def _stream_events(
        self, transcription: Transcription, form: _Form, upload: _Upload
    ) -> AsyncIterator[str]:
        try:
            async with aclosing(_iterate_deltas(transcription)) as deltas:
                while True:
                    async with self._deadline.enforce():
                        delta = await anext(deltas, None)
                    if delta is None:
                        break
                    yield _format_event("transcript.text.delta", delta)
            fields = await run_in_threadpool(self._build_fields, transcription.transcript, form, upload)
            yield _format_event("transcript.text.done", fields)
        except HarkenError as error:
            yield _format_event("error", error_body(upload.named_in(error)))
        except Exception:
            yield _format_event("error", error_body(FAILURE))
            raise


class _Upload:
    """The user's file, under a name of ours in a private folder."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="harken-", ignore_cleanup_errors=True)
        self.path, self._name = Path(self._folder.name, "audio"), "the file"
        self.warnings: list[str] = []

    async def keep(self, file: object) -> None:
        if not isinstance(file, UploadFile):
            raise Refusal(400, "missing_file", "Send the recording as the multipart field `file`.", "file")
        self._name = (file.filename or self._name)[:200]
        if (suffix := PurePath(self._name).suffix.lower()) in AUDIO_SUFFIXES:
            self.path = self.path.with_suffix(suffix)  # Some formats have no other mark.
        with self.path.open("wb") as copy:
            await run_in_threadpool(shutil.copyfileobj, file.file, copy)

    def close(self) -> None:
        self._folder.cleanup()

    def named_in(self, error: HarkenError) -> HarkenError:
        return error if isinstance(error, Refusal) else HarkenError(self._replace_path(str(error)))

    def add_warning(self, message: str) -> None:
        self.warnings.append(self._replace_path(message))

    def _replace_path(self, message: str) -> str:
        return message.replace(str(self.path), self._name)


async def _unless_gone(receive: Receive, answer: Awaitable[Response]) -> Response:
    """Once the body has been read, the only message left is that the client has gone."""
    work, leaving = asyncio.ensure_future(answer), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        leaving.cancel()


async def _iterate_deltas(transcription: Transcription) -> AsyncGenerator[dict[str, Any]]:
    previous_text, previous_channel = "", None
    async with aclosing(transcription.pieces()) as pieces:
        async for channel, result in pieces:
            if text := result.alternatives and result.alternatives[0].text:
                if channel != previous_channel:
                    text = channel_tag(channel) + text
                delta = join_texts(previous_text, text)[len(previous_text) :]
                previous_text, previous_channel = text, channel
                yield {"delta": delta, "words": word_fields(result.words, channel)}


def _format_event(event_type: str, fields: dict[str, Any]) -> str:
    return f"data: {json.dumps({'type': event_type} | fields)}\n\n"
