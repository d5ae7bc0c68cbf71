"""Loading batches in worker processes."""

import subprocess
import sys
import textwrap
from concurrent.futures import wait
from contextlib import closing
from itertools import islice

import psutil
import pytest
import torch
from helpers import tiny_model

from harken.corpus.reading import Reader
from harken.display import Display
from harken.training import feed
from harken.training.corpora import LeftOut
from harken.training.data import TrainingData
from harken.training.team import ALONE
from harken.training.worker_process import WorkerProcess


@pytest.fixture
def data(small_corpus):
    display = Display(quiet=True)
    utterances = Reader(display).read(small_corpus, "train")
    model = tiny_model(letters="abcд", **{"training.batch_seconds": 4, "training.cache_gigabytes": 1e-6})
    return TrainingData(utterances, model, model.config, 0, LeftOut(len(utterances), display))


@pytest.fixture
def workers(monkeypatch):
    """The workers that have been started. Their imports are awaited, so they load every step."""
    started_workers = []

    class AwaitedWorker(WorkerProcess):
        def submit(self, function, *arguments):
            future = super().submit(function, *arguments)
            if function is feed._import_libraries:
                started_workers.append(self)
                wait([future])
            return future

    monkeypatch.setattr(feed, "WorkerProcess", AwaitedWorker)
    return started_workers


def load_steps(data, worker_count):
    with closing(feed.portions(data, ALONE, worker_count, 1, 2)) as steps:
        return [*islice(steps, 12)]


def assert_same_steps(actual, expected):
    assert [step.place for step in actual] == [step.place for step in expected]
    torch.testing.assert_close(
        [step.batches for step in actual], [step.batches for step in expected], atol=0, rtol=0
    )


def test_workers_load_the_same_batches_and_their_death_is_an_error(data, workers, monkeypatch):
    expected = load_steps(data, 0)
    monkeypatch.delattr(TrainingData, "load")  # Only the workers can still load.
    with closing(feed.portions(data, ALONE, 2, 1, 2)) as steps:
        assert_same_steps([*islice(steps, 12)], expected)
        workers[0]._process.kill()
        errors = [step.error for step in islice(steps, 10) if step.error]
    assert "exited with status" in errors[0]
    assert not any(psutil.pid_exists(worker._process.pid) for worker in workers)


def test_steps_are_loaded_in_process_if_the_data_cannot_be_sent_to_workers(
    data, workers, monkeypatch, capsys
):
    monkeypatch.setattr(feed, "_import_libraries", int)  # Saves the worker's start-up time.
    data.local_function = lambda: None
    with closing(feed.portions(data, ALONE, 1, 1, 2)) as steps:
        first_steps = [*islice(steps, 12)]
        while not workers[0]._process.returncode:
            next(steps)
    assert_same_steps(first_steps, load_steps(data, 0))
    assert "without background workers" in capsys.readouterr().err


def test_worker_exceptions_reach_the_parent_and_printing_is_harmless():
    with closing(WorkerProcess()) as worker:
        with pytest.raises(ZeroDivisionError):
            worker.submit(divmod, 1, 0).result()
        assert worker.submit(print, "x" * 10_000).result() is None
        assert worker.submit(divmod, 7, 2).result() == (3, 1)


def test_a_worker_does_not_run_an_unguarded_main_script_and_ends_with_its_parent(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
        import os, threading, time
        from harken.training.worker_process import WorkerProcess

        threading.Thread(target=time.sleep, args=(600,)).start()
        worker = WorkerProcess()
        print(worker.submit(divmod, 7, 2).result(), flush=True)
        worker.submit(time.sleep, 600)
        os._exit(0)
        """)
    )
    # The worker inherits the standard error pipe, so this returns only when the worker has exited too.
    process = subprocess.run([sys.executable, "-Werror", script], capture_output=True, text=True, timeout=60)
    assert (process.stdout, process.stderr) == ("(3, 1)\n", "")


@pytest.mark.parametrize(
    ("cpu_count", "memory_gigabytes", "expected_count"), [(64, 256, 8), (4, 256, 3), (64, 4, 2), (64, 1, 0)]
)
def test_the_default_worker_count_fits_the_cpu_and_memory_limits(
    data, monkeypatch, cpu_count, memory_gigabytes, expected_count
):
    monkeypatch.setattr(feed, "count_usable_cpus", lambda: cpu_count)
    monkeypatch.setattr("harken.kernels.device.get_memory_limit", lambda: memory_gigabytes * 10**9)
    assert feed.count_workers(data, torch.device("cuda"), None) == expected_count
