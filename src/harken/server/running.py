"""Listening on a port, and running the routes there."""

import asyncio
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

import uvicorn
import websockets  # noqa: F401 (uvicorn would miss it only at the first stream.)
from uvicorn.protocols.http.h11_impl import H11Protocol

from harken.errors import HarkenError
from harken.recognizer.recognizer import Recognizer
from harken.server.app import create_app
from harken.server.engine import Engine
from harken.server.guard import is_loopback
from harken.server.limits import MOST_CONNECTIONS, MOST_MESSAGE_BYTES, Limits
from harken.server.shutdown import Shutdown

_SHORTEST_KEY = 8
_FLUSH_SECONDS = 3  # For clients to read their last answers, after the grace period of a shutdown.
_POLL_SECONDS = 0.05


class _Http(H11Protocol):
    """uvicorn would let a connection that never asks for anything keep its place."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        def close_if_unused() -> None:
            if self.cycle is None and transport.get_protocol() is self:
                transport.close()

        super().connection_made(transport)
        self._first_request = self.loop.call_later(Limits.idle_seconds, close_if_unused)

    def connection_lost(self, exc: Exception | None) -> None:
        self._first_request.cancel()
        super().connection_lost(exc)


class _Server(uvicorn.Server):
    """Answers every client before it stops. uvicorn would close WebSockets at once, and cancel requests."""

    def __init__(self, config: uvicorn.Config, engine: Engine, limits: Limits, shutdown: Shutdown) -> None:
        super().__init__(config)
        self._engine = engine
        self._limits = limits
        self._shutdown = shutdown

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run(sockets)  # Raises again any signal that stopped it, so that exit waits for no batch.
        self._engine.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in [*self.server_state.connections]:
            if isinstance(connection, _Http):
                connection.shutdown()  # Closes it now if it is idle, or else after its response.
        self._shutdown.begin(self._limits.shutdown_seconds)
        # A second Ctrl-C sets force_exit.
        await _wait_until(lambda: self._is_idle() or self.force_exit, self._limits.shutdown_seconds)
        self._shutdown.begin(0)
        await _wait_until(self._is_idle, _FLUSH_SECONDS)
        for connection in [*self.server_state.connections]:
            connection.transport.abort()  # Its client is not reading.
        await _wait_until(self._is_idle, _FLUSH_SECONDS)
        await super().shutdown(sockets)

    def _is_idle(self) -> bool:
        return not self.server_state.connections and not self.server_state.tasks


async def _wait_until(condition: Callable[[], bool], timeout: float) -> None:
    """Return when `condition` is true, or after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    """Done first, so that a refusal does not wait for a model to load."""
    if api_key is None and not is_loopback(host):
        raise HarkenError(
            f"Others can reach {host!r}, so it needs a key: set HARKEN_API_KEY, or give --api-key."
        )
    if api_key is not None and not (
        len(api_key) >= _SHORTEST_KEY and api_key.isascii() and api_key.isprintable()
    ):
        raise HarkenError(f"An API key has at least {_SHORTEST_KEY} characters, all printable ASCII.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=MOST_CONNECTIONS)
    except OSError as error:
        raise HarkenError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port."
        ) from None
    # Connections inherit this. Without it, the second part of a small reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(
    recognizer: Recognizer, search: Mapping[str, Any], limits: Limits, api_key: str | None
) -> uvicorn.Server:
    engine = Engine(recognizer.model)
    shutdown = Shutdown()
    config = uvicorn.Config(
        create_app(recognizer, engine, search, limits, api_key, shutdown),
        lifespan="off",
        log_level="warning",  # An access log would hold the hotwords of live streams.
        limit_concurrency=MOST_CONNECTIONS,
        http=_Http,
        ws_ping_timeout=None,  # A pong waits behind the audio of a client that is ahead.
        ws="websockets-sansio",
        ws_max_size=MOST_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=_FLUSH_SECONDS,
    )
    return _Server(config, engine, limits, shutdown)
