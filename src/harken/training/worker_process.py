"""A child interpreter that runs functions for its parent.

multiprocessing has no suitable start method. "fork" can deadlock in a process that has threads, as NCCL
does. "spawn" and "forkserver" import the main script again, and it may have no `__main__` guard.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any


class WorkerExitError(Exception):
    """The worker process has exited."""


class WorkerProcess:
    """Runs calls in order, on one CPU thread. It exits when it is closed or its parent dies."""

    def __init__(self) -> None:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "OMP_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            process_group=0 if os.name == "posix" else None,  # So that Ctrl-C reaches only the parent.
        )
        self._io_thread = ThreadPoolExecutor(1)

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Queue a call. `function` must be importable, and `arguments` and the result picklable."""
        return self._io_thread.submit(self._call, pickle.dumps((function, arguments)))

    def close(self) -> None:
        self._process.kill()
        self._io_thread.shutdown(cancel_futures=True)
        with suppress(OSError):  # Closing the pipe flushes any request that the worker did not read.
            self._process.__exit__(None, None, None)
        self._process.wait()

    def _call(self, request: bytes) -> Any:
        requests, responses = self._process.stdin, self._process.stdout
        assert requests is not None and responses is not None
        try:
            pickle.dump(request, requests)
            requests.flush()
            result, error = pickle.load(responses)
        except OSError, EOFError, pickle.UnpicklingError:
            self._process.kill()
            raise WorkerExitError(f"a worker process exited with status {self._process.wait()}") from None
        if error is not None:
            raise error
        return result


def _serve_requests() -> None:
    # A job scheduler signals every process. The parent finishes its step first, and then kills its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Anything that a library prints would corrupt the responses.
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    while True:
        response: tuple[Any, Exception | None]
        try:
            function, arguments = pickle.loads(requests.get())
            response = (function(*arguments), None)
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            response = (None, error)
        with suppress(BrokenPipeError):  # The parent has died, so `_read_requests` is about to exit.
            pickle.dump(response, responses)
            responses.flush()


def _read_requests(requests: SimpleQueue[bytes]) -> None:
    """Fill `requests` from standard input. When the parent dies, exit at once, even during a call."""
    stream = os.fdopen(0, "rb")
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve_requests()
