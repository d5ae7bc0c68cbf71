"""Sharing the CPU with other programs.

An OpenMP thread that waits for another spins for milliseconds. That is fastest on an idle machine, but on a
busy one it takes the core from the thread that it waits for.
"""

import ctypes
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Event, Lock, Thread
from typing import NamedTuple

import psutil
import torch

_SAMPLING_SECONDS = 0.5
_CORE_TOLERANCE = 0.4  # The fraction of a core that other programs may take before it counts as lost.
_MAX_IDLE_FRACTION = 0.15  # With more idle time, this process did not have to wait for a core.
_THREAD_COUNT_SAMPLES = 3  # These must agree on a change, since oneDNN then recompiles its kernels.


class CpuTimes(NamedTuple):
    """Cumulative seconds on the cores that this process may use."""

    total: float
    idle: float
    own: float  # Of this process. Its loader workers compete with its threads like any other program.


class CpuMonitor:
    """Measures how much of the cores that this process may use goes to other programs."""

    def __init__(self) -> None:
        self._initial_times = _read_cpu_times()

    def measure_usage(self) -> tuple[float, float]:
        """Return the fractions of CPU time since construction that other programs used, and that was idle."""
        total, idle, own = (
            current - initial for current, initial in zip(_read_cpu_times(), self._initial_times, strict=True)
        )
        if total <= 0:
            return 0, 1
        return max(0, (total - idle - own) / total), idle / total

    def measure_contention(self) -> float:
        """Return other programs' fraction of the CPU time since construction, or 0 if cores were idle."""
        other_fraction, idle_fraction = self.measure_usage()
        return other_fraction if idle_fraction <= _MAX_IDLE_FRACTION else 0


class _LoadTracker:
    def __init__(self) -> None:
        self.free_core_counts: list[int] = []  # The latest samples.
        self._monitor = CpuMonitor()
        self._sampled_at = time.monotonic()
        self._release_idle_team: Callable[[], None] | None = None
        self._lock = Lock()

    def update(self) -> None:
        with self._lock:
            if time.monotonic() - self._sampled_at < _SAMPLING_SECONDS:
                return
            other_fraction, _ = self._monitor.measure_usage()
            self._monitor = CpuMonitor()
            self._sampled_at = time.monotonic()
            free_core_count = int(len(_get_usable_cores()) * (1 - other_fraction) + _CORE_TOLERANCE)
            self.free_core_counts = [*self.free_core_counts, free_core_count][-_THREAD_COUNT_SAMPLES:]
            is_contended = torch.get_num_threads() > max(1, free_core_count)
            if is_contended and self._release_idle_team is None:
                self._release_idle_team = _start_idle_team()
            elif not is_contended and self._release_idle_team is not None:
                self._release_idle_team()
                self._release_idle_team = None


_get_tracker = cache(_LoadTracker)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_tracker.cache_clear)  # A child has no idle team.


def adapt_spin_waiting() -> None:
    """Make OpenMP threads sleep instead of spinning while other programs use their cores.

    Call it between units of work. It samples the load at most twice a second, and changes no result.
    """
    _get_tracker().update()


@contextmanager
def adapt_thread_count() -> Iterator[Callable[[], None]]:
    """Yield a function that fits torch's thread count to the free cores, and restore that count on exit.

    Fewer threads are faster than sleeping ones, but they change the rounding of sums.
    """
    max_thread_count = torch.get_num_threads()

    def update_thread_count() -> None:
        adapt_spin_waiting()
        counts = [min(max(count, 1), max_thread_count) for count in _get_tracker().free_core_counts]
        if len(counts) == _THREAD_COUNT_SAMPLES and not min(counts) <= torch.get_num_threads() <= max(counts):
            torch.set_num_threads(counts[-1])

    try:
        yield update_thread_count
    finally:
        torch.set_num_threads(max_thread_count)


def _start_idle_team() -> Callable[[], None]:
    """Start a team of sleeping OpenMP threads, and return a function that ends it.

    libgomp reads GOMP_SPINCOUNT only when it is loaded. But it spins 100 times instead of 300,000 for as long
    as it has more threads than there are cores, and this team makes that true.
    """
    is_released = Event()
    try:
        libgomp = ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD)
    except OSError, AttributeError:  # torch uses another OpenMP runtime, as on macOS and Windows.
        return is_released.set
    team_size = max(2, len(_get_usable_cores()) - torch.get_num_threads() + 2)

    def run_team() -> None:
        libgomp.GOMP_parallel(ctypes.CDLL(None).getpid, None, team_size, 0)
        is_released.wait()  # The team lasts as long as the thread that started it.

    Thread(target=run_team, name="harken-idle-team", daemon=True).start()
    return is_released.set


def _get_usable_cores() -> list[int]:
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(os.cpu_count() or 1))


def _read_cpu_times() -> CpuTimes:
    usable_indices = set(_get_usable_cores())
    cores = [core for index, core in enumerate(psutil.cpu_times(percpu=True)) if index in usable_indices]
    idle = sum(core.idle + getattr(core, "iowait", 0) for core in cores)
    return CpuTimes(sum(map(sum, cores)), idle, time.process_time())
