"""The one thread that runs the model, for every request and stream at once."""

import asyncio
import queue
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import repeat
from threading import Thread
from typing import Any, NamedTuple

from harken.audio.samples import Samples
from harken.kernels.lanes import one_core_each
from harken.kernels.process import release_freed_memory
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.encoding import encode_batch, plan_batches
from harken.recognizer.recovery import recognize_batch
from harken.recognizer.segments import AudioSegment
from harken.recognizer.stream import Stream, Update

_READERS = 2
_BATCHES_BETWEEN_RELEASES = 10
# A batch waits this long for each further request, and no longer than the second figure in all.
_LINGER_SECONDS, _MOST_LINGER_SECONDS = 0.02, 0.2
_LIVE_MEMORY_SECONDS = 2  # For so long after a live chunk, batches stay small so as not to hold up the next.
_BATCH_SECONDS_IF_LIVE = 15


class Search(NamedTuple):
    key: Hashable  # Equal for searches that can share a batch.
    settings: SearchConfig
    aids: Aids


class _Call(NamedTuple):
    future: Future[Any]
    function: Callable[[], Any]


class _Chunk(NamedTuple):
    future: Future[Update]
    stream: Stream
    samples: Samples


class _Hearing(NamedTuple):
    future: Future[None]
    search: Search
    waiting: list[AudioSegment]
    is_live: bool


class Engine:
    """Live audio goes before recordings, which go in turn. Cancelling drops the work not yet begun."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.batches = 0  # So far.
        self._inbox: queue.SimpleQueue[_Call | _Chunk | _Hearing | None] = queue.SimpleQueue()
        self._hearings: deque[_Hearing] = deque()
        self._live_until = 0.0
        self._readers = one_core_each(_READERS)
        self._thread = Thread(target=self._work, name="harken-engine", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()
        self._readers.shutdown(cancel_futures=True)

    async def read[Result](self, function: Callable[[], Result]) -> Result:
        """Decode and cut audio beside the model's thread, which a long silence would otherwise hold up."""
        return await asyncio.wrap_future(self._readers.submit(function))

    async def call[Result](self, function: Callable[[], Result]) -> Result:
        return await self._submit(_Call(Future(), function))

    async def feed(self, stream: Stream, samples: Samples) -> Update:
        return await self._submit(_Chunk(Future(), stream, samples))

    async def hear(self, excerpts: Sequence[AudioSegment], search: Search, is_live: bool) -> None:
        """Add their words to their recordings."""
        if excerpts:
            await self._submit(_Hearing(Future(), search, [*excerpts], is_live))

    def expect_live(self) -> None:
        self._live_until = time.monotonic() + _LIVE_MEMORY_SECONDS

    def _submit(self, task: _Call | _Chunk | _Hearing) -> asyncio.Future[Any]:
        self._inbox.put(task)
        return asyncio.wrap_future(task.future)

    def _work(self) -> None:
        hear_at = give_up_at = 0.0
        while True:
            tasks = self._arrivals(max(0, hear_at - time.monotonic()) if self._hearings else None)
            if None in tasks:
                return
            chunks = [task for task in tasks if isinstance(task, _Chunk)]
            if chunks:
                self.expect_live()
                streams, pieces = [each.stream for each in chunks], [each.samples for each in chunks]
                _fulfil([each.future for each in chunks], partial(Stream.feed_together, streams, pieces))
            for task in tasks:
                if isinstance(task, _Call) and not task.future.cancelled():
                    _fulfil([task.future], lambda task=task: [task.function()])  # type: ignore[misc]
                elif isinstance(task, _Hearing):
                    if not self._hearings:
                        give_up_at = time.monotonic() + _MOST_LINGER_SECONDS
                    hear_at = min(time.monotonic() + _LINGER_SECONDS, give_up_at)
                    self._hearings.append(task)
            if self._hearings and time.monotonic() >= hear_at and self._hear_a_batch():
                # Those clients may ask again, and would otherwise never meet the rest in a batch.
                now = time.monotonic()
                hear_at, give_up_at = now + _LINGER_SECONDS, now + _MOST_LINGER_SECONDS

    def _arrivals(self, seconds: float | None) -> list[_Call | _Chunk | _Hearing | None]:
        tasks = []
        with suppress(queue.Empty):
            tasks.append(self._inbox.get(timeout=seconds))
            while True:
                tasks.append(self._inbox.get_nowait())
        return tasks

    def _hear_a_batch(self) -> bool:
        """The one with the longest piece of the request that has waited longest, and whatever suits it.

        Returns whether that finished any.
        """
        unheard = (each for each in self._hearings if not each.future.done())
        self._hearings = deque(sorted(unheard, key=lambda each: not each.is_live))
        if not self._hearings:
            return False
        search = self._hearings[0].search
        owners, excerpts = zip(
            *(
                (each, excerpt)
                for each in self._hearings
                if each.search.key == search.key
                for excerpt in each.waiting
            ),
            strict=True,
        )
        batches = plan_batches(self.model, excerpts, search.settings)
        rows = next(rows for rows in batches if any(owners[row] is self._hearings[0] for row in rows))
        if time.monotonic() < self._live_until:
            first = next(place for place, row in enumerate(rows) if owners[row] is self._hearings[0])
            rows = rows[first : first + max(1, int(_BATCH_SECONDS_IF_LIVE / excerpts[rows[first]].seconds))]
        batch = [excerpts[row] for row in rows]
        self.batches += 1
        if self.batches % _BATCHES_BETWEEN_RELEASES == 0:
            release_freed_memory()
        try:
            recognize_batch(self.model, batch, encode_batch(self.model, batch), *search[1:])
        except Exception as error:
            _fail([owners[row].future for row in rows], error)
        for row in rows:
            owners[row].waiting[:] = [each for each in owners[row].waiting if each is not excerpts[row]]
        finished = [each.future for each in self._hearings if not each.waiting]
        _fulfil(finished, lambda: repeat(None))
        self._hearings = deque(each for each in self._hearings if each.waiting)
        self._hearings.rotate(-1)  # So that a long recording cannot keep the others waiting.
        return bool(finished)


def _fulfil(futures: Sequence[Future[Any]], compute: Callable[[], Iterable[Any]]) -> None:
    try:
        results = compute()
    except Exception as error:  # The thread must outlive any one request.
        _fail(futures, error)
        return
    for future, result in zip(futures, results, strict=False):
        with suppress(InvalidStateError):  # Its client has left.
            future.set_result(result)


def _fail(futures: Sequence[Future[Any]], error: Exception) -> None:
    for future in futures:
        with suppress(InvalidStateError):
            future.set_exception(error)
