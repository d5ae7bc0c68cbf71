"""Giving each core a job of its own, which beats sharing every operation among them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch

_LEAST_JOBS_PER_CORE = 3  # With fewer, a core would stand idle for much of the time.


def infer_each[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], device: torch.device
) -> list[Result]:
    function, cores = torch.inference_mode()(function), torch.get_num_threads()
    if (
        device.type != "cpu"
        or not 1 < cores <= len(jobs) / _LEAST_JOBS_PER_CORE
        or not torch.backends.openmp.is_available()
    ):
        return [*map(function, jobs)]
    return [*_lanes(cores).map(function, jobs)]


def one_core_each(count: int) -> ThreadPoolExecutor:
    """Under OpenMP a thread's count is its own, but the last one set is also what new threads start with."""
    pool, all_started, cores = ThreadPoolExecutor(count), Barrier(count), torch.get_num_threads()

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch would undo the next line.
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(use_one_core, range(count)))
    torch.set_num_threads(cores)
    return pool


_lanes = cache(one_core_each)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lanes.cache_clear)  # A child has none of the threads.
