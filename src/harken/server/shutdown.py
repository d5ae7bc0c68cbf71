"""Ending requests and streams with a proper answer when the server shuts down."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from harken.server.limits import Refusal


class ShuttingDown(Refusal):
    def __init__(self) -> None:
        super().__init__(503, "shutting_down", "The server is shutting down. Try again later.")


class Deadline:
    """A timeout that many tasks share. It is unlimited until `expire_in` is called."""

    def __init__(self) -> None:
        self._expiry_time: float | None = None  # On the event loop's clock.
        self._timeouts: set[asyncio.Timeout] = set()

    def expire_in(self, seconds: float) -> None:
        self._expiry_time = asyncio.get_running_loop().time() + seconds
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(self._expiry_time)

    @asynccontextmanager
    async def enforce(self) -> AsyncIterator[None]:
        """Cancel the block at the deadline, and raise `ShuttingDown`."""
        timeout = asyncio.timeout_at(self._expiry_time)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                yield
        except TimeoutError:
            if timeout.expired():
                raise ShuttingDown from None
            raise
        finally:
            self._timeouts.discard(timeout)


class Shutdown:
    def __init__(self) -> None:
        self.input_deadline = Deadline()  # After it, streams wait for no more audio.
        self.work_deadline = Deadline()  # After it, uploads and recognition are canceled.

    def begin(self, grace_seconds: float) -> None:
        self.input_deadline.expire_in(0)
        self.work_deadline.expire_in(grace_seconds)
