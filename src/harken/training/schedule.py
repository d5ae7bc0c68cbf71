"""How far a run has come, by its epochs or by the clock, and when to look at dev."""

import math
import time

_REPORT_SECONDS = 2.5  # Drawing the report, and the interpreter's exit.
_CHECK_SHARE = 0.03  # Of the time, at most, when running against the clock.
_LONGEST_UNCHECKED = 0.125  # Of a timed run, so that one with few epochs still has a curve.
_CHECKS_TO_FINISH = 6  # The last check and the full search that follows, in units of one check.
_REQUIRED_FINISHING_FRACTION = 0.6  # Of that time: the last check and one candidate's pass are never cut.


class Schedule:
    def __init__(
        self, started: float, minutes: float | None, epochs: int | None, choosing_seconds: float = 0
    ) -> None:
        """`started` is when the command began, by time.monotonic.

        Choosing the weights takes at least so long.
        """
        self._choosing_seconds = choosing_seconds
        self.started = started
        self.epochs = epochs
        self.deadline = math.inf if minutes is None else started + 60 * minutes - _REPORT_SECONDS
        self._first_step = self._last_check = time.monotonic()
        self._check_seconds = 0.0
        self._checked_at = 0.0

    @property
    def training_seconds(self) -> float:
        """From the first step to the end of the latest check."""
        return self._last_check - self._first_step

    def state(self) -> dict[str, float]:
        now = time.monotonic()
        return {
            "elapsed": now - self.started,
            "trained": now - self._first_step,
            "unchecked": now - self._last_check,
            "check_seconds": self._check_seconds,
            "checked_at": self._checked_at,
        }

    def restore(self, state: dict[str, float]) -> None:
        """Set the clock back to when the state was saved."""
        now = time.monotonic()
        self.deadline += now - state["elapsed"] - self.started
        self.started, self._first_step = now - state["elapsed"], now - state["trained"]
        self._last_check = now - state["unchecked"]
        self._check_seconds, self._checked_at = state["check_seconds"], state["checked_at"]

    def progress(self, epochs_done: float) -> float:
        """From 0 to 1."""
        if self.epochs is not None:
            return epochs_done / self.epochs
        available = self.deadline - self._first_step
        finishing_seconds = self._choosing_seconds or _CHECKS_TO_FINISH * self._check_seconds
        required_seconds = min(_REQUIRED_FINISHING_FRACTION * finishing_seconds, available / 2)
        available -= max(min(finishing_seconds, available / 4), required_seconds)
        return min(1, (time.monotonic() - self._first_step) / available) if available > 0 else 1

    def wants_check(self, epochs_done: float) -> bool:
        progress = self.progress(epochs_done)
        overdue = progress - self._checked_at > _LONGEST_UNCHECKED and progress < 1 - _LONGEST_UNCHECKED / 4
        if self.epochs is not None:
            return epochs_done.is_integer()
        affordable = (time.monotonic() - self._last_check) * _CHECK_SHARE > self._check_seconds
        return overdue or (epochs_done.is_integer() and affordable)

    def note_check(self, epochs_done: float, seconds: float) -> None:
        self._last_check, self._check_seconds = time.monotonic(), seconds
        self._checked_at = self.progress(epochs_done)

    def seconds_left(self, epochs_done: float) -> float:
        if self.epochs is None:
            return self.deadline + _REPORT_SECONDS - time.monotonic()
        return (time.monotonic() - self._first_step) * (self.epochs / epochs_done - 1)
