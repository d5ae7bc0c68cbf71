"""Who may use the server, and how many at once. All of it is decided before a body is read."""

import asyncio
import hmac
import ipaddress
import json
import re
import time
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harken.errors import HarkenError
from harken.server.limits import SLOWEST_UPLOAD, Limits, Refusal, error_body, status_of

KEY_PROTOCOL = "key."  # A page cannot set a WebSocket's headers, so it offers the key, in hex, as a protocol.

_PROXY_HEADERS = re.compile(r"(x-)?forwarded(-.+)?|via|.*(real|client|connecting)-ip|x-(envoy|original)-.+")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def _is_forwarded(scope: Scope, headers: Headers) -> bool:
    """Whether a proxy sent the request. Unless configured, nginx adds no header but may use HTTP/1.0."""
    return scope.get("http_version") == "1.0" or any(_PROXY_HEADERS.fullmatch(name) for name in headers)


def error_response(error: HarkenError) -> Response:
    status = status_of(error)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return Response(json.dumps(error_body(error)), status, headers, "application/json")


class _NotReading(Exception):
    """A client that has stopped taking its answers."""


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, limits: Limits, active: Counter[str]) -> None:
        """It keeps the counts of "requests" and "streams" in `active`."""
        self._app, self._api_key, self._limits, self._active = app, api_key, limits, active

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        kind = (
            "streams" if scope["type"] == "websocket" else "requests" if scope["method"] == "POST" else None
        )
        try:
            self._check_sender(scope, headers)
            if kind and self._active[kind] >= (most := getattr(self._limits, kind)):
                raise Refusal(
                    429, "server_busy", f"This server takes {most} {kind} at a time. Try again soon."
                )
            if (length := headers.get("content-length", "")).isdecimal():
                self._check_size(int(length))
        except Refusal as refusal:
            return await error_response(refusal)(scope, receive, send)
        if kind is None:
            return await self._app(scope, receive, send)

        async def timely_send(message: Message) -> None:
            try:
                await asyncio.wait_for(send(message), self._limits.idle_seconds)
            except TimeoutError:
                raise _NotReading from None

        self._active[kind] += 1
        try:
            await self._app(scope, self._limited(receive) if kind == "requests" else receive, timely_send)
        except _NotReading:
            return
        finally:
            self._active[kind] -= 1

    def _check_sender(self, scope: Scope, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        # Another site's name can be made to point here, and its pages then count as the same origin.
        if self._api_key is None and not is_loopback(name):
            raise Refusal(403, "unknown_host", "Without an API key, this server answers only to localhost.")
        if self._api_key is None and _is_forwarded(scope, headers):
            raise Refusal(
                403,
                "forwarded_request",
                "This request has a proxy's headers or uses HTTP/1.0, so the server needs an API key:"
                " restart it with HARKEN_API_KEY or --api-key.",
            )
        # A proxy that rewrites Host passes the original in this header, which another origin cannot set.
        public_host = headers.get("x-forwarded-host", host).lower().partition(",")[0].strip()
        if origin is not None and origin.lower().partition("://")[2] not in (host, public_host):
            raise Refusal(403, "other_origin", "Pages from other origins cannot use this server.")
        if self._api_key is None or not scope["path"].startswith("/v1"):
            return
        key = self._api_key.encode()
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offers = [(token.encode("latin-1"), key)] * (scheme.lower() == "bearer")
        offers += [
            (each.encode(), (KEY_PROTOCOL + key.hex()).encode()) for each in scope.get("subprotocols", ())
        ]
        if not any(hmac.compare_digest(*offer) for offer in offers):
            raise Refusal(401, "invalid_api_key", "This server needs its API key, as a Bearer token.")

    def _check_size(self, size: int) -> None:
        if size > self._limits.megabytes * 1e6:
            raise Refusal(
                413, "file_too_large", f"This server takes uploads of up to {self._limits.megabytes:g} MB."
            )

    def _limited(self, receive: Receive) -> Receive:
        """An upload need not state its size, and may stall or trickle."""
        size, is_uploading, started = 0, True, time.monotonic()

        async def limited() -> Message:
            nonlocal size, is_uploading
            behind = max(0, time.monotonic() - started - size / SLOWEST_UPLOAD)
            try:
                async with asyncio.timeout(self._limits.idle_seconds - behind if is_uploading else None):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, "upload_stalled", "The upload stopped before its end.") from None
            size, is_uploading = size + len(message.get("body", b"")), message.get("more_body", False)
            self._check_size(size)
            return message

        return limited
