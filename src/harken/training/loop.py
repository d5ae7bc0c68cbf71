"""The training loop."""

import json
import signal
import time
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from harken.display import clock, counted
from harken.errors import HarkenError
from harken.files import write_whole
from harken.kernels.contention import adapt_spin_waiting, adapt_thread_count
from harken.model.folder import save_model
from harken.model.model import Model
from harken.report.history import Check, DevFigures
from harken.training.data import TrainingData
from harken.training.feed import Portion, count_workers, portions
from harken.training.interrupts import deferred_interrupts
from harken.training.out_folder import METRICS, STATE
from harken.training.schedule import Schedule
from harken.training.selection import Selector
from harken.training.start import Job
from harken.training.state import State, settled, write_state
from harken.training.trainer import Trainer
from harken.training.validation import Validator
from harken.training.word_finding import find_words, is_time_to_find_words

_MOST_FAILED_STEPS = 20
_STEPS_BETWEEN_COPIES = 500  # Of weights to go back to, in a first epoch that may take hours.
_SAVING_SHARE = 0.02  # Of the time, at most, for the best weights and again for the state.
_BYTES_SAVED_PER_SECOND = 5e8


def saving_seconds(model: Model) -> float:
    return sum(parameter.nbytes for parameter in model.parameters()) / _BYTES_SAVED_PER_SECOND


class _Turn(NamedTuple):
    """What the leader decides after a step."""

    progress: float
    checks: bool
    saves: bool


class Loop:
    """Steps until the schedule ends. The state and the best weights are saved as their size allows."""

    def __init__(
        self,
        trainer: Trainer,
        data: TrainingData,
        validator: Validator,
        schedule: Schedule,
        out: Path,
        job: Job,
    ) -> None:
        self.checks: list[Check] = []
        self.selector = Selector(trainer.model, trainer.config.average)
        self._trainer = trainer
        self._data = data
        self._validator = validator
        self._schedule = schedule
        self._out = out
        self._display, self._team, self._seed, self._on_check = job.display, job.team, job.seed, job.on_check
        self._has_unsaved, self._saved_at = False, time.monotonic()
        self._epoch = self._batch = self._steps = 0  # The first two are of the next step.
        self._is_done = self._wants_words = False
        self._failed_steps = 0  # In a row.
        self._skipped_steps = 0  # Since the last check.
        self._losses: dict[str, Tensor | float] = defaultdict(float)  # Since the last check, as is the next.
        self._labels = 0
        self._next_save = time.monotonic() + trainer.config.save_seconds

    def run(self) -> None:
        if self._is_done:
            return
        model, team, data, schedule = self._trainer.model, self._team, self._data, self._schedule
        if self._steps == 0:
            unusable: list[tuple[int, str]] = []
            team.gather(
                lambda: self._trainer.rehearse(data.load(data.largest(self._epoch), self._epoch, unusable))
            )
            self._leave_out(team.gather(lambda: unusable))
        with (
            closing(self._portions()) as feed,
            self._display.progress("Training") as show,
            deferred_interrupts() as interrupts,
            adapt_thread_count() as update_thread_count,
        ):
            while not self._is_done:
                if schedule.epochs is None:
                    update_thread_count()
                else:  # A run of so many epochs must repeat exactly.
                    adapt_spin_waiting()
                if self._wants_words and not find_words(model, data, team, self._display, interrupts):
                    self._stop([*chain(*team.gather(lambda: interrupts))])
                epoch, step, steps = (portion := next(feed)).place
                self._epoch, self._batch = divmod(epoch * steps + step, steps)
                epochs_done = epoch + step / steps
                self._step(portion, epochs_done)
                turn, stops = self._take_turn(epochs_done, interrupts)
                show(turn.progress, schedule.seconds_left(epochs_done))
                if turn.checks:
                    self._check(epochs_done, turn.progress)
                self._is_done = turn.progress >= 1
                self._wants_words = (
                    data.splices and step == steps and is_time_to_find_words(self._epoch, turn.progress)
                )
                if stops:
                    self._stop(stops)
                if self._is_done or turn.saves:
                    self._save_state()

    def _stop(self, signals: Sequence[int]) -> NoReturn:
        self._save_state()
        self._team.lead(self.save_best)  # torchrun ends the leader as soon as another has gone.
        raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])

    def save_best(self) -> None:
        if self._has_unsaved and self._team.leads:
            save_model(self.selector.best, self._out)
            self._has_unsaved, self._saved_at = False, time.monotonic()

    def restore(self, state: State) -> None:
        self._trainer.restore(state["trainer"])
        self.selector.restore(state["selector"])
        self._schedule.restore(state["schedule"])
        self._data.left_out.notices |= dict.fromkeys(state["left_out"])
        self._epoch, self._batch, self._steps, self._failed_steps, labels = state["counts"]
        self._is_done = state["is_done"]
        self._wants_words = state.get("wants_words", False)
        self._data.use_cuts(state.get("cuts", ()))
        if self._team.leads:
            self._add_losses(state["losses"], labels)
        for check in state["checks"]:
            dev = {name: DevFigures(*figures) for name, figures in check["dev"].items()}
            alignments = {name: shares.numpy() for name, shares in check["alignments"].items()}
            self.checks.append(Check(**check | {"dev": dev, "alignments": alignments}))
        self._has_unsaved = bool(self.checks)
        self._display.warn(
            f"Resuming the run in {self._out} at step {self._steps + 1}: epoch {self._epoch + 1},"
            f" batch {self._batch + 1}, after {clock(state['schedule']['elapsed'])}."
        )

    def _portions(self) -> Generator[Portion]:
        """Workers have their own copy of the data, and are ahead, so new cuts need new workers."""
        data, team = self._data, self._team
        workers = count_workers(data, team.device, self._trainer.config.workers)
        while True:
            with closing(portions(data, team, workers, self._epoch, self._batch)) as feed:
                cuts = data.cuts
                while cuts is data.cuts:
                    yield next(feed)

    def _take_turn(self, epochs_done: float, interrupts: list[int]) -> tuple[_Turn, list[int]]:
        """With the signals that have come to any process."""
        progress = self._schedule.progress(epochs_done)
        checks = progress >= 1 or self._schedule.wants_check(epochs_done)
        told = self._team.gather(
            lambda: (_Turn(progress, checks, time.monotonic() >= self._next_save), [*interrupts])
        )
        return _Turn(*told[0][0]), [number for _, signals in told for number in signals]

    def _save_state(self) -> None:
        began, least_wait = time.monotonic(), self._trainer.config.save_seconds
        self._pool_losses()
        self._team.lead(lambda: write_state(self._out / STATE, self._state()))
        affordable = (time.monotonic() - began) / _SAVING_SHARE if least_wait else 0
        self._next_save = time.monotonic() + max(least_wait, affordable)

    def _pool_losses(self) -> None:
        """Hand every process's running sums to the leader."""
        told = self._team.gather(
            lambda: ({name: float(loss) for name, loss in self._losses.items()}, self._labels)
        )
        self._losses.clear()
        self._labels = 0
        for losses, labels in told if self._team.leads else ():
            self._add_losses(losses, labels)

    def _add_losses(self, losses: Mapping[str, Tensor | float], labels: int) -> None:
        self._labels += labels
        for name, loss in losses.items():
            self._losses[name] += loss

    def _state(self) -> State:
        return settled(self._trainer.model) | {
            "trainer": self._trainer.state(),
            "selector": self.selector.state(),
            "schedule": self._schedule.state(),
            "left_out": [*self._data.left_out.notices],
            "is_done": self._is_done,
            "wants_words": self._wants_words,
            "cuts": self._data.cuts if any(self._data.cuts) else [],
            "counts": [self._epoch, self._batch, self._steps, self._failed_steps, self._labels],
            "losses": self._losses,
            "checks": [
                vars(check)
                | {"alignments": {name: torch.from_numpy(each) for name, each in check.alignments.items()}}
                for check in self.checks
            ],
        }

    def _leave_out(self, found: Sequence[Sequence[tuple[int, str]]]) -> None:
        """What each process has found unusable, so that all keep the same account."""
        if findings := [(self._data.utterances[index], cause) for each in found for index, cause in each]:
            self._data.left_out.add(dict(findings).items())

    def _step(self, portion: Portion, epochs_done: float) -> None:
        def report() -> tuple[float, int, list[tuple[int, str]]]:
            if portion.error:
                raise HarkenError(portion.error)
            utterances = sum(len(batch.texts.lengths) for batch in portion.batches)
            return self._schedule.progress(epochs_done), utterances, portion.unusable

        progresses, counts, found = zip(*self._team.gather(report), strict=True)
        self._leave_out(found)
        if not any(counts):
            return
        if not self._team.leads:  # The state holds the leader's generator alone.
            torch.manual_seed(hash((self._seed, self._team.rank, *portion.place)))
        losses = self._trainer.step(portion.batches, progresses[0], sum(counts))
        self._failed_steps = self._failed_steps + 1 if losses is None else 0
        self._skipped_steps += losses is None
        if self._failed_steps > _MOST_FAILED_STEPS:
            if not self._trainer.slow_down():
                self._team.lead(self.save_best)
                raise HarkenError(
                    "The loss is still not finite. Train again with a lower training.learning_rate."
                )
            self._display.warn(
                "The loss is not finite, so training goes back to its best weights, at a lower rate."
            )
            self.selector.roll_back()
            self._failed_steps = 0
        if losses is not None:
            if not self.checks and self._steps % _STEPS_BETWEEN_COPIES == 0:
                self.selector.keep(f"the weights of step {self._steps + 1}")
            self._steps += 1
            self._add_losses(losses, sum(int(batch.texts.lengths.sum()) for batch in portion.batches))

    def _check(self, epochs_done: float, progress: float) -> None:
        began, model, schedule = time.monotonic(), self._trainer.model, self._schedule
        self._pool_losses()
        check = Check(
            epoch=round(epochs_done, 2),
            steps=self._steps,
            seconds=round(began - schedule.started, 1),
            learning_rate=self._trainer.learning_rate(progress),
            train_loss={name: float(loss) / max(self._labels, 1) for name, loss in self._losses.items()},
            dev=self._validator.check(model),
            alignments=self._validator.align_example(model),
        )
        self._losses.clear()
        self._labels = 0
        self.checks.append(check)
        self._has_unsaved |= self.selector.consider(check, progress)
        schedule.note_check(epochs_done, time.monotonic() - began)
        self._team.lead(lambda: self._record(check, progress, epochs_done))

    def _record(self, check: Check, progress: float, epochs_done: float) -> None:
        model, schedule = self._trainer.model, self._schedule
        write_whole(self._out / METRICS, "".join(json.dumps(each.to_dict()) + "\n" for each in self.checks))
        if progress < 1 and (time.monotonic() - self._saved_at) * _SAVING_SHARE > saving_seconds(model):
            self.save_best()
        if self._on_check:
            self._on_check(check, model)

        heads = (
            f"{name} loss {dev.loss:.3f}, WER {dev.wer:.1f}%, CER {dev.cer:.1f}%"
            for name, dev in check.dev.items()
        )
        if self._skipped_steps:
            self._display.warn(f"Skipped {counted(self._skipped_steps, 'step')} whose loss was not finite.")
            self._skipped_steps = 0
        left = clock(schedule.seconds_left(epochs_done))
        self._display.say(f"epoch {check.epoch:g} | dev: {' | '.join(heads)} | {left} left")
