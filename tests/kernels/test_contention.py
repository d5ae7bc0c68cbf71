import ctypes
import sys
import time

import psutil
import pytest
import torch

from harken.kernels import contention
from harken.kernels.contention import CpuMonitor, CpuTimes, adapt_spin_waiting, adapt_thread_count


@pytest.fixture
def set_busy_cores(monkeypatch):
    """Simulate 8 cores for 4 threads. Each call is one sampling period with that load from other programs."""
    times = [CpuTimes(0, 0, 0)]

    def advance(busy_core_count):
        total, idle, own = times[0]
        times[0] = CpuTimes(total + 8, idle, own + 8 - busy_core_count)

    monkeypatch.setattr(contention, "_read_cpu_times", lambda: times[0])
    monkeypatch.setattr(contention, "_get_usable_cores", lambda: list(range(8)))
    monkeypatch.setattr(contention, "_SAMPLING_SECONDS", 0)
    tracker = contention._LoadTracker()
    monkeypatch.setattr(contention, "_get_tracker", lambda: tracker)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(4)
    yield advance
    advance(0)
    adapt_spin_waiting()
    torch.set_num_threads(thread_count)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(("idle", "own", "expected"), [(0, 50, 0.75), (0, 200, 0), (80, 50, 0)])
def test_contention_counts_other_programs_only_when_no_core_is_idle(monkeypatch, idle, own, expected):
    readings = iter([CpuTimes(1000, 500, 10), CpuTimes(1200, 500 + idle, 10 + own)])
    monkeypatch.setattr(contention, "_read_cpu_times", lambda: next(readings))
    assert CpuMonitor().measure_contention() == expected


def test_thread_count_follows_sustained_load_and_is_restored(set_busy_cores):
    thread_counts = []
    with adapt_thread_count() as update_thread_count:
        for busy_core_count in (0, 4, 6, 0, 6, 6, 6, 0, 0, 0, 8, 8, 8):
            set_busy_cores(busy_core_count)
            update_thread_count()
            thread_counts.append(torch.get_num_threads())
    assert thread_counts == [4, 4, 4, 4, 4, 4, 2, 2, 2, 4, 4, 4, 1]
    assert torch.get_num_threads() == 4


@pytest.mark.skipif(sys.platform != "linux", reason="torch uses libgomp only on Linux")
def test_libgomp_has_more_threads_than_cores_only_under_load(set_busy_cores):
    assert ctypes.CDLL("libgomp.so.1").GOMP_parallel
    process = psutil.Process()
    initial_ids = {thread.id for thread in process.threads()}

    def count_new_threads():
        return len({thread.id for thread in process.threads()} - initial_ids)

    set_busy_cores(6)
    adapt_spin_waiting()
    wait_until(lambda: count_new_threads() == 6)  # libgomp counts 5 of them, and torch's 4.
    assert torch.get_num_threads() == 4
    set_busy_cores(0)
    adapt_spin_waiting()
    wait_until(lambda: count_new_threads() == 0)
