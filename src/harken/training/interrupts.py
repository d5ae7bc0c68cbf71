"""Letting a step finish before Ctrl-C, or a scheduler's SIGTERM, stops the run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Gives a list of the signals that have come. A second Ctrl-C interrupts at once."""
    caught: list[int] = []

    def catch(number: int, _frame: object) -> None:
        caught.append(number)
        if caught.count(signal.SIGINT) > 1:  # SIGTERM may come from both a scheduler and torchrun.
            raise KeyboardInterrupt

    # Only the main thread gets signals, and a handler that the program has set itself stays.
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number, handler in usual.items() if is_main and signal.getsignal(number) == handler]
    for number in taken:
        signal.signal(number, catch)
    try:
        yield caught
    finally:
        for number in taken:
            signal.signal(number, usual[number])  # type: ignore[arg-type]
