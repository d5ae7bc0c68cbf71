"""Messages and progress, all on standard error."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_SECONDS_BETWEEN_LOG_LINES = 30


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def amount_of_audio(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda sign: ascii(sign[0])[1:-1], text)


class Display:
    def __init__(self, quiet: bool = False, mute: bool = False) -> None:
        """A `mute` one does not even warn."""
        self.quiet = quiet or mute
        # File names and transcripts are shown as they are, never read as markup.
        self._console = Console(
            stderr=True, quiet=mute, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._last_line = time.monotonic()

    def say(self, message: str) -> None:
        if not self.quiet:
            self.warn(message)

    def warn(self, message: str) -> None:
        """Say something that matters even to a user who asked for quiet."""
        self._console.print(printable(message))
        self._last_line = time.monotonic()

    @contextmanager
    def progress(self, title: str) -> Iterator[Callable[..., None]]:
        """A bar on a terminal, an occasional line in a log. Give it the share done and any time left."""
        live = self._console.is_terminal and not self.quiet
        columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        bar = Progress(
            *columns,
            console=self._console,
            transient=True,
            disable=not live,
            refresh_per_second=2,
            redirect_stdout=sys.stdout.isatty(),  # Results then scroll above the bar.
        )
        task = bar.add_task("", total=1)
        started = self._last_line = time.monotonic()

        def update(done: float, seconds_left: float | None = None) -> None:
            now = time.monotonic()
            if seconds_left is None:
                seconds_left = (now - started) * (1 - done) / done if done > 0 else 0
            left = f"{clock(seconds_left)} left"
            bar.update(task, completed=done, description=left)
            if not live and now - self._last_line > _SECONDS_BETWEEN_LOG_LINES:
                self.say(f"{title} {done:.0%}, {left}")

        with bar:
            yield update

    def track[Item](self, items: Sequence[Item], title: str) -> Iterable[Item]:
        with self.progress(title) as update:
            for count, item in enumerate(items, 1):
                yield item
                update(count / len(items))
