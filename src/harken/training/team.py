"""The processes that torchrun starts for one run. Without it, the team is one process."""

import atexit
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as distributed
from torch import Tensor

from harken.errors import Echo, HarkenError
from harken.kernels.device import choose_device, processes_here, summarize_error

# A rank that has been silent this long is dead. A busy one, such as rank 0 in a download, sends heartbeats.
_COLLECTIVE_TIMEOUT = timedelta(minutes=10)
_HEARTBEAT_SECONDS = 10
_HEARTBEAT = bytes(8)  # The header of an empty message.
_SHORT_MESSAGE = 120  # Bytes that go with a message's length, so that most need only one round.


@dataclass(frozen=True)
class Team:
    """Every process must make the same calls in the same order. The first leads: it decides and writes."""

    device: torch.device
    rank: int = 0
    size: int = 1
    messages: Any = None  # A process group on the CPU, so that a message never waits for a GPU's work.

    @classmethod
    def join(cls, device: str | None, threads: int | None) -> Self:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
            return cls(choose_device(device, threads))
        # No rank falls back to the CPU alone, because all must use the same backend.
        if device in (None, "auto") and torch.cuda.is_available():
            device = "cuda"
        gpu_count = torch.cuda.device_count()
        if device and device.startswith("cuda") and gpu_count:
            if device != "cuda" or processes_here() > gpu_count:
                raise HarkenError(
                    f"Each process takes a GPU of its own, and this machine has {gpu_count}. Give torchrun"
                    " at most that --nproc-per-node, and choose GPUs with CUDA_VISIBLE_DEVICES, not --device."
                )
            device = f"cuda:{os.environ['LOCAL_RANK']}"
        chosen = choose_device(device, threads)
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        if not distributed.is_initialized():
            backend = "nccl" if chosen.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
        atexit.unregister(_disband)
        messages = distributed.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT)
        return cls(chosen, distributed.get_rank(), distributed.get_world_size(), messages)

    def leave(self) -> None:
        """Only after success: one that failed alone would wait for the others, and they for it."""
        if self.size > 1:
            atexit.register(_disband)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather[Value](self, work: Callable[[], Value]) -> list[Value]:
        """What `work` gives in each process, by way of JSON. An error in one stops them all."""
        if self.size == 1:
            return [work()]
        failure = None
        try:
            with self._send_heartbeats():
                message = {"value": work()}
        except HarkenError as error:
            failure, message = error, {"error": str(error)}  # type: ignore[dict-item]
        messages = [*map(json.loads, self._exchange(json.dumps(message).encode()))]
        for rank, each in enumerate(messages):
            if "error" in each and self.leads:
                raise failure or HarkenError(f"Process {rank}: {each['error']}")
            if "error" in each:
                raise Echo(each["error"])
        return [each["value"] for each in messages]

    def lead[Value](self, work: Callable[[], Value]) -> Value:
        """The leader does the work, and all get its result."""
        return self.gather(lambda: work() if self.leads else None)[0]  # type: ignore[return-value]

    def share_out[Value](
        self, work: Callable[[Sequence[Any]], Sequence[Value]], items: Sequence[Any]
    ) -> list[Value]:
        """A result for each item, in order. Each process works out some."""
        mine = items[self.rank :: self.size]
        shares = self.gather(lambda: work(mine) if mine else [])
        return [shares[place % self.size][place // self.size] for place in range(len(items))]

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, src=0)

    @contextmanager
    def _send_heartbeats(self) -> Iterator[None]:
        """Keep the ranks that wait in `_exchange` from timing out. The block must not communicate."""
        is_done = threading.Event()

        def send_until_done() -> None:
            with suppress(HarkenError):  # The next exchange reports a lost connection.
                while not is_done.wait(_HEARTBEAT_SECONDS):
                    self._all_gather(_HEARTBEAT, 8 + _SHORT_MESSAGE)

        thread = threading.Thread(target=send_until_done, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_done.set()
            thread.join()

    def _exchange(self, message: bytes) -> list[bytes]:
        """Torch's own way to send objects is pickle, which would run code from the network."""
        lengths = [0]
        while not all(lengths):  # Repeat while any rank sends a heartbeat instead of its message.
            heads = self._all_gather(len(message).to_bytes(8) + message[:_SHORT_MESSAGE], 8 + _SHORT_MESSAGE)
            lengths = [int.from_bytes(head[:8]) for head in heads]
        is_short = max(lengths) <= _SHORT_MESSAGE
        padded = [head[8:] for head in heads] if is_short else self._all_gather(message, max(lengths))
        return [each[:length] for each, length in zip(padded, lengths, strict=True)]

    def _all_gather(self, content: bytes, size: int) -> list[bytes]:
        mine = torch.frombuffer(bytearray(content.ljust(size)), dtype=torch.uint8)
        everyone = [torch.empty_like(mine) for _ in range(self.size)]
        try:
            distributed.all_gather(everyone, mine, self.messages)
        except RuntimeError as error:
            raise HarkenError(
                f"Process {self.rank} lost contact with another process of this run"
                f" ({summarize_error(error)}). Run the same command again to resume."
            ) from None
        return [each.numpy().tobytes() for each in everyone]


def _disband() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


ALONE = Team(torch.device("cpu"))
