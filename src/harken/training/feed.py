"""One process's part of each step, loaded as it is needed or ahead of that by background workers."""

import io
import math
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from itertools import count, cycle
from typing import Any, NamedTuple

import numpy as np
import torch

from harken.corpus.batches import Padded
from harken.display import Display
from harken.errors import HarkenError
from harken.kernels.device import memory_bytes, processes_here, summarize_error
from harken.kernels.limits import count_usable_cpus
from harken.model.model import Model
from harken.training.data import Batch, Planned, TrainingData
from harken.training.team import Team
from harken.training.worker_process import WorkerExitError, WorkerProcess

_MAX_WORKER_COUNT = 8  # For each rank.
_PREFETCHED_STEPS = 2  # For each worker.
_WORKER_BASE_BYTES = 4e8  # The imported libraries and the batches in progress.
_WORKER_BYTES_PER_UTTERANCE = 2000  # Each worker has a copy of the utterance list.
_WORKER_MEMORY_FRACTION = 0.25

_worker_data: TrainingData  # Set only in a worker process.


class Place(NamedTuple):
    epoch: int
    step: int  # From 1.
    steps: int  # In the epoch.


class Portion(NamedTuple):
    place: Place
    batches: list[Batch]
    unusable: list[tuple[int, str]]  # Utterances that loading has found so, and why.
    error: str | None = None


class _StepSpec(NamedTuple):
    position: Place
    batches: list[list[Planned]]  # This rank's shard of the step.


def deal(batches: Sequence[list[Planned]], rank: int, size: int) -> list[list[Planned]]:
    """Batches are cut into the fewest parts that go round evenly, whatever the number of processes."""
    cuts = size // math.gcd(size, len(batches))
    parts = [batch[first::cuts] for batch in batches for first in range(cuts)]
    return [part for part in parts[rank::size] if part]


def count_workers(data: TrainingData, device: torch.device, requested_count: int | None) -> int:
    """Return `requested_count`, or by default a count that fits this rank's share of the CPUs and memory.

    The default is 0 on a CPU with the corpus cached, where workers would only take time from training.
    """
    if not data.suits_workers:
        return 0
    if requested_count is not None:
        return requested_count
    cpu_count = count_usable_cpus() // processes_here()
    if device.type == "cpu":
        worker_count = 0 if data.fits_cache else 1 + cpu_count // 16
    else:
        worker_count = max(1, min(cpu_count - 1, 2 if data.fits_cache else _MAX_WORKER_COUNT))
    worker_bytes = _WORKER_BASE_BYTES + _WORKER_BYTES_PER_UTTERANCE * len(data.utterances)
    available_bytes = _WORKER_MEMORY_FRACTION * memory_bytes(torch.device("cpu"))
    return min(worker_count, int(available_bytes / worker_bytes))


def portions(
    data: TrainingData, team: Team, worker_count: int, epoch: int, steps_done: int
) -> Generator[Portion]:
    """Yield the steps after `steps_done` of `epoch`, without end. They do not depend on `worker_count`."""
    steps = _iterate_step_specs(data, team, epoch, steps_done)
    if worker_count:
        with ExitStack() as exit_stack:
            workers = [exit_stack.enter_context(closing(WorkerProcess())) for _ in range(worker_count)]
            imports = [worker.submit(_import_libraries) for worker in workers]
            while not all(future.done() for future in imports):  # Training need not wait these seconds.
                yield _load_step(data, next(steps))
            if _send_data(data, team, workers):
                yield from _prefetch_steps(workers, steps)
                return
    data.cache.divide(team.rank, team.size)
    for step in steps:
        yield _load_step(data, step)


def _iterate_step_specs(
    data: TrainingData, team: Team, first_epoch: int, steps_done: int
) -> Iterator[_StepSpec]:
    for epoch in count(first_epoch):
        steps = data.steps(epoch)
        for index in range(steps_done if epoch == first_epoch else 0, len(steps)):
            yield _StepSpec(Place(epoch, index + 1, len(steps)), deal(steps[index], team.rank, team.size))


def _load_step(data: TrainingData, step: _StepSpec) -> Portion:
    unusable: list[tuple[int, str]] = []
    try:
        batches = [data.load(batch, step.position.epoch, unusable) for batch in step.batches]
    except HarkenError as error:
        return Portion(step.position, [], [], str(error))
    return Portion(step.position, [*filter(None, batches)], unusable)


class _DataPickler(pickle.Pickler):
    """Omits the model's weights and the terminal, which loading does not use."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Model):
            return Model.outline, (value.config, value.vocabulary)
        if isinstance(value, Display):
            return Display, ()
        return NotImplemented


def _send_data(data: TrainingData, team: Team, workers: Sequence[WorkerProcess]) -> bool:
    """Copy `data` to each worker. Return False, with a warning, if that is not possible."""
    shard_count = team.size * len(workers)
    try:
        buffer = io.BytesIO()
        _DataPickler(buffer).dump(data)
        futures = [
            worker.submit(_set_worker_data, buffer.getvalue(), team.rank * len(workers) + index, shard_count)
            for index, worker in enumerate(workers)
        ]
        for future in futures:
            future.result()
    except (pickle.PickleError, AttributeError, ImportError, WorkerExitError) as error:
        Display(mute=not team.leads).warn(
            f"Loading batches without background workers, which cannot start ({summarize_error(error)})."
            " They need any custom encoder or head to be in an importable module, not in the main script."
        )
        return False
    return True


def _prefetch_steps(workers: Sequence[WorkerProcess], steps: Iterator[_StepSpec]) -> Iterator[Portion]:
    pending: deque[tuple[Place, Future[Portion]]] = deque()
    for worker, step in zip(cycle(workers), steps):
        pending.append((step.position, worker.submit(_load_step_in_worker, step)))
        if len(pending) <= _PREFETCHED_STEPS * len(workers):
            continue
        position, future = pending.popleft()
        try:
            portion = _convert_arrays(torch.as_tensor, future.result())
        except WorkerExitError as error:
            message = f"Cannot load batches: {error}. If memory ran out, lower training.workers."
            portion = Portion(position, [], [], message)
        yield portion


def _import_libraries() -> None:
    """Do nothing: a worker imports this module, and so torch, when it unpickles the call."""


def _set_worker_data(pickled_data: bytes, shard_index: int, shard_count: int) -> None:
    global _worker_data
    _worker_data = pickle.loads(pickled_data)
    _worker_data.cache.divide(shard_index, shard_count)


def _load_step_in_worker(step: _StepSpec) -> Portion:
    """Return numpy arrays, which pickle faster than tensors."""
    return _convert_arrays(np.asarray, _load_step(_worker_data, step))


def _convert_arrays(convert: Callable[[Any], Any], portion: Portion) -> Portion:
    batches = [Batch(*(Padded(*map(convert, side)) for side in batch)) for batch in portion.batches]
    return portion._replace(batches=batches)
