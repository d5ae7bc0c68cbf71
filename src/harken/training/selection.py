"""Choosing the weights to save: the best check's, or the mean of the last few, whichever wins on dev."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from harken.corpus.utterance import Utterance, total_seconds
from harken.display import Display
from harken.model.model import Model
from harken.recognizer.evaluation import Evaluation
from harken.recognizer.recognizer import Recognizer
from harken.recognizer.search_settings import describe_search
from harken.report.history import Check
from harken.training.state import State
from harken.training.team import Team

_AVERAGED_SHARE = 0.2  # Of the run, at its end.
_MIN_COMPARED_COUNT = 20  # Utterances, however little time is left.

Weights = dict[str, Tensor]


class Selector:
    """Keeps copies only of what training changes."""

    def __init__(self, model: Model, average: bool) -> None:
        self._model = model
        frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
        self._live = {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}
        self._best: Weights = {}
        self._best_name = "the first weights"
        self._best_rank = (math.inf, math.inf)
        self._averages = average
        self._mean: Weights = {}
        self._count = 0

    @property
    def best(self) -> Model:
        return self._with(self._best)

    def state(self) -> State:
        return {
            "weights": self._live,
            "best": self._best,
            "best_name": self._best_name,
            "best_rank": self._best_rank,
            "mean": self._mean,
            "count": self._count,
        }

    def restore(self, state: State) -> None:
        """The model's own weights too."""
        _fill(self._live, state["weights"])
        self._best, self._mean = (
            {name: tensor.to(self._model.device) for name, tensor in state[part].items()}
            for part in ("best", "mean")
        )
        self._best_name, self._best_rank, self._count = (
            state["best_name"],
            (*state["best_rank"],),
            state["count"],
        )

    def keep(self, name: str) -> None:
        """Take the present weights for the best."""
        self._best.clear()  # First, since they can be large.
        self._best, self._best_name = self._copy(), name

    def roll_back(self) -> None:
        """Give the model its best weights so far."""
        _fill(self._live, self._best or self._live)
        self._mean, self._count = {}, 0

    def consider(self, check: Check, progress: float) -> bool:
        """Return whether the model's present weights are the best so far."""
        if self._averages and progress > 1 - _AVERAGED_SHARE:
            self._count += 1
            self._mean = self._mean or self._copy()
            for name, mean in self._mean.items():
                if mean.is_floating_point():
                    mean.lerp_(self._live[name], 1 / self._count)
        # A decoder that runs away has errors far past 100%, which say nothing about how good it is.
        errors = sum(min(head.wer, 100) + min(head.cer, 100) for head in check.dev.values())
        rank = errors, sum(head.loss for head in check.dev.values())
        if rank > self._best_rank or math.isnan(rank[1]):
            return False
        self._best_rank = rank
        self.keep(f"the weights of epoch {check.epoch:g}")
        return True

    def choose(self, dev: Sequence[Utterance], deadline: float, team: Team) -> tuple[Model, Evaluation]:
        """Return the better candidate under the model's own search, with its evaluation on all of `dev`."""
        candidates = {self._best_name: self.best}
        if self._count > 1:
            # First, so that it wins a tie.
            candidates = {
                f"the mean weights of the last {self._count} checks": self._with(self._mean)
            } | candidates
        first, *others = (Recognizer(model, name, Display(quiet=True)) for name, model in candidates.items())
        dev = random.Random(0).sample(dev, len(dev))  # So that any prefix is a uniform sample.
        evaluation = evaluate_together(first, dev, team)
        for recognizer in others:
            evaluation = _challenge_evaluation(evaluation, recognizer, deadline, team)
        return candidates[evaluation.model], evaluation

    def _copy(self) -> Weights:
        return {name: tensor.clone() for name, tensor in self._live.items()}

    def _with(self, weights: Weights) -> Model:
        return Model.of(self._model.config, self._model.vocabulary, self._model.state_dict() | weights)


def _challenge_evaluation(
    incumbent: Evaluation, challenger: Recognizer, deadline: float, team: Team
) -> Evaluation:
    """Return the better of `incumbent` and the evaluation of `challenger` on the same utterances.

    If `deadline` is too near for all of them, `challenger` is first tried on a prefix, and is scored on
    the rest only if it wins there.
    """
    dev = incumbent.utterances
    affordable_fraction = team.lead(
        lambda: min(1, (deadline - time.monotonic()) / max(incumbent.seconds, 1e-6))
    )
    count = max(_MIN_COMPARED_COUNT, int(affordable_fraction * len(dev)))
    evaluation = evaluate_together(challenger, dev[:count], team)
    if count < len(dev):
        incumbent_prefix = replace(incumbent, utterances=dev[:count], hypotheses=incumbent.hypotheses[:count])
        if error(incumbent_prefix) <= error(evaluation):
            return incumbent
        evaluation = _joined([evaluation, evaluate_together(challenger, dev[count:], team)])
    return min(incumbent, evaluation, key=error)


def evaluate_together(recognizer: Recognizer, utterances: Sequence[Utterance], team: Team) -> Evaluation:
    began, search = time.monotonic(), describe_search(recognizer.model.config, recognizer.settle({})[0])
    texts = team.share_out(lambda mine: recognizer.evaluate(mine).hypotheses, utterances)
    return Evaluation(
        recognizer.name, search, utterances, texts, total_seconds(utterances), time.monotonic() - began
    )


def _fill(weights: Weights, values: Weights) -> None:
    for name, tensor in weights.items():
        tensor.copy_(values[name])


def error(evaluation: Evaluation) -> float:
    return evaluation.wer + evaluation.cer


def _joined(parts: Sequence[Evaluation]) -> Evaluation:
    utterances = [utterance for part in parts for utterance in part.utterances]
    hypotheses = [text for part in parts for text in part.hypotheses]
    seconds = sum(part.seconds for part in parts)
    return Evaluation(
        parts[0].model, parts[0].search, utterances, hypotheses, total_seconds(utterances), seconds
    )
