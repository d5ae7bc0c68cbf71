"""Word and character error rates, with their uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from harken.text.words import split_words

_RESAMPLES = 1000
_MIN_EFFECTIVE_UTTERANCES = 8
_Z_95 = 1.96


class Stretch(NamedTuple):
    """A run of words that the hypothesis got right, or a run that it got wrong."""

    reference: Sequence[str]
    hypothesis: Sequence[str]


@dataclass(frozen=True)
class ErrorRate:
    counts: NDArray[np.int64]  # (utterances, 4): substitutions, deletions, insertions, reference length

    @property
    def substitutions(self) -> int:
        return int(self.counts[:, 0].sum())

    @property
    def deletions(self) -> int:
        return int(self.counts[:, 1].sum())

    @property
    def insertions(self) -> int:
        return int(self.counts[:, 2].sum())

    @property
    def reference_length(self) -> int:
        return int(self.counts[:, 3].sum())

    @property
    def errors(self) -> NDArray[np.int64]:  # (utterances,)
        return self.counts[:, :3].sum(axis=1)

    @property
    def percent(self) -> float:
        return 100 * int(self.errors.sum()) / max(self.reference_length, 1)

    @property
    def has_interval(self) -> bool:
        """Whether there are enough utterances for `interval` to reach its stated coverage."""
        return self._effective_utterance_count >= _MIN_EFFECTIVE_UTTERANCES

    @cached_property
    def interval(self) -> tuple[float, float]:
        """A 95% confidence interval in percent, by resampling utterances (Bisani and Ney, 2004).

        It always contains the binomial interval, because resampling gives a width of 0 when all
        utterances have the same rate, such as 0%.
        """
        low, high = _compute_wilson_interval(int(self.errors.sum()), self.reference_length)
        if self.has_interval:
            bootstrap_low, bootstrap_high = self._compute_bootstrap_interval()
            low = max(min(low, bootstrap_low), 0)
            high = max(high, bootstrap_high)
        return float(low), float(high)

    @property
    def _effective_utterance_count(self) -> float:
        """Kish's effective sample size: one long utterance among short ones counts as about one."""
        lengths = self.counts[:, 3]
        return self.reference_length**2 / max(int((lengths**2).sum()), 1)

    def _compute_bootstrap_interval(self) -> NDArray[np.float64]:  # (2,)
        rng = np.random.default_rng(0)
        errors = self.errors
        lengths = self.counts[:, 3]
        draws = (rng.integers(len(errors), size=len(errors)) for _ in range(_RESAMPLES))
        rates = [100 * errors[draw].sum() / max(int(lengths[draw].sum()), 1) for draw in draws]
        # Percentiles are too narrow for small samples. Apply Bessel's correction and, to first order,
        # the ratio of Student's quantile to the normal one.
        degrees_of_freedom = self._effective_utterance_count - 1
        scale = math.sqrt(1 + 1 / degrees_of_freedom) * (1 + (_Z_95**2 + 1) / (4 * degrees_of_freedom))
        return self.percent + scale * (np.percentile(rates, [2.5, 97.5]) - self.percent)


def _compute_wilson_interval(error_count: int, reference_length: int) -> tuple[float, float]:
    """Return the 95% interval in percent for independent errors. Insertions can take it past 100."""
    trial_count = max(error_count, reference_length, 1)
    center = error_count + _Z_95**2 / 2
    margin = _Z_95 * math.sqrt(error_count * (1 - error_count / trial_count) + _Z_95**2 / 4)
    scale = 100 * trial_count / (trial_count + _Z_95**2) / max(reference_length, 1)
    return round(scale * (center - margin), 9), round(scale * (center + margin), 9)


def compare(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Stretch]:
    """Line two sequences up with the fewest edits."""
    stretches = []
    for _, run in groupby(Levenshtein.opcodes(reference, hypothesis), key=lambda edit: edit.tag == "equal"):
        edits = list(run)
        first, last = edits[0], edits[-1]
        stretches.append(
            Stretch(reference[first.src_start : last.src_end], hypothesis[first.dest_start : last.dest_end])
        )
    return stretches


def word_error_rate(references: Sequence[str], hypotheses: Sequence[str]) -> ErrorRate:
    return _error_rate([*map(split_words, references)], [*map(split_words, hypotheses)])


def character_error_rate(references: Sequence[str], hypotheses: Sequence[str]) -> ErrorRate:
    """Spaces count as characters."""
    return _error_rate(references, hypotheses)


def _error_rate(references: Sequence[Sequence[str]], hypotheses: Sequence[Sequence[str]]) -> ErrorRate:
    rows = []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        edits = [edit.tag for edit in Levenshtein.editops(reference, hypothesis)]
        rows.append([*map(edits.count, ("replace", "delete", "insert")), len(reference)])
    return ErrorRate(np.array(rows, dtype=np.int64).reshape(-1, 4))
