"""A recogniser's transcripts of a corpus, set against the references."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from harken.corpus.utterance import Utterance
from harken.display import counted
from harken.text.error_rates import ErrorRate, character_error_rate, word_error_rate
from harken.text.scoring import DESCRIPTIONS, Scoring, normalized


@dataclass(frozen=True)
class Evaluation:
    model: str
    search: str
    utterances: Sequence[Utterance]
    hypotheses: Sequence[str]
    audio_seconds: float
    seconds: float
    scoring: Scoring = "plain"
    tuned: Mapping[str, float] = field(default_factory=dict)  # The search weights that were chosen on it.
    language: str | None = None  # The ISO 639 code that selects the case rules.
    trained_count: int | None = None  # Of `utterances`, those that the model trained on. None if unknown.

    @property
    def scored(self) -> str:
        return DESCRIPTIONS[self.scoring]

    @cached_property
    def compared(self) -> tuple[list[str], list[str]]:
        """The references and the hypotheses, as they are scored."""
        references = [utterance.text for utterance in self.utterances]
        return normalized(references, self.hypotheses, self.scoring, self.language)

    @cached_property
    def words(self) -> ErrorRate:
        return word_error_rate(*self.compared)

    @cached_property
    def characters(self) -> ErrorRate:
        return character_error_rate(*self.compared)

    @property
    def wer(self) -> float:
        return self.words.percent

    @property
    def cer(self) -> float:
        return self.characters.percent

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "search": self.search,
            "scoring": self.scoring,
            **({"tuned": self.tuned} if self.tuned else {}),
            "wer": self.wer,
            "cer": self.cer,
            "words": _details(self.words),
            "characters": _details(self.characters),
            "utterances": len(self.utterances),
            "trained_utterances": self.trained_count,
            "audio_seconds": self.audio_seconds,
            "seconds": self.seconds,
            "results": [
                {"id": utterance.id, "reference": utterance.text, "hypothesis": hypothesis}
                for utterance, hypothesis in zip(self.utterances, self.hypotheses, strict=True)
            ],
        }


def describe_training_overlap(trained_count: int, utterance_count: int) -> str:
    return (
        f"The model trained on {trained_count:,} of {counted(utterance_count, 'utterance')} scored here,"
        " so the error rates are optimistic"
    )


def as_options(weights: Mapping[str, float]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {weight:g}" for name, weight in weights.items())


def _details(rate: ErrorRate) -> dict[str, Any]:
    names = ("substitutions", "deletions", "insertions", "reference_length")
    interval = rate.interval if rate.has_interval else None
    return {"interval": interval, **{name: getattr(rate, name) for name in names}}
