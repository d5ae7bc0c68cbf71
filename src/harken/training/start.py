"""What a run starts from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from harken.corpus.utterance import Utterance
from harken.display import Display
from harken.model.model import Model
from harken.report.history import Check
from harken.text.vocabulary import Vocabulary
from harken.training.corpora import LeftOut
from harken.training.data import TrainingData
from harken.training.recipe import Recipe
from harken.training.team import Team


@dataclass(frozen=True)
class Job:
    """What the user asked for."""

    utterances: Sequence[Utterance]
    changes: Mapping[str, Any]
    language: str | None
    minutes: float | None
    epochs: int | None
    seed: int
    team: Team
    left_out: LeftOut
    display: Display
    on_check: Callable[[Check, Model], None] | None = None
    vocabulary: Vocabulary | None = None  # Instead of learning one.
    settled: tuple[Recipe, Vocabulary] | None = None  # By the leader, or the run that this one resumes.

    @property
    def device(self) -> torch.device:
        return self.team.device


@dataclass(frozen=True)
class Start:
    name: str
    model: Model
    recipe: Recipe
    data: TrainingData
    pretrained: Collection[str] = ()  # The weights that come from another model.
    plan: str | None = None  # How that model is adapted.
