"""How good a model was on dev before it was adapted, so that adapting never makes it worse."""

import time
from collections.abc import Sequence

from harken.corpus.utterance import Utterance
from harken.display import counted
from harken.model.model import Model
from harken.recognizer.evaluation import Evaluation
from harken.recognizer.recognizer import Recognizer
from harken.report.history import Check
from harken.training.selection import error, evaluate_together
from harken.training.start import Job, Start

# Two candidates are loaded and run after one last check, and the model that is returned is loaded too.
_PASSES_TO_CHOOSE = 3.5


class Baseline:
    def __init__(self, source: Model, start: Start, dev: Sequence[Utterance], job: Job) -> None:
        began, self._display = time.monotonic(), job.display
        if source.detects_language and start.recipe.search.language:
            config = source.config.changed({"search.language": start.recipe.search.language})
            source = Model.of(config, source.vocabulary, source.state_dict())
        self._source = source
        recognizer = Recognizer(source, f"the unchanged weights of {start.name}", job.display)
        self._evaluation = evaluate_together(recognizer, dev, job.team)
        self.choosing_seconds = _PASSES_TO_CHOOSE * (time.monotonic() - began)
        self.summary = (
            f"dev WER {self._evaluation.wer:.1f}%, CER {self._evaluation.cer:.1f}%"
            f" on {counted(len(dev), 'utterance')}"
        )
        job.display.say(f"Before: {self.summary}")

    def keep_better(self, model: Model, after: Evaluation) -> tuple[Model, Evaluation]:
        """`after` is the evaluation of `model` on the utterances that the starting model was scored on."""
        before = self._evaluation
        if error(after) <= error(before) or len(self._source.vocabulary) == 1:
            return model, after
        self._display.warn(
            f"Training made dev worse: WER {before.wer:.1f}% to {after.wer:.1f}%,"
            f" CER {before.cer:.1f}% to {after.cer:.1f}%, on {counted(len(after.utterances), 'utterance')}."
            " The starting model is kept as it was."
            " Try more time, more speech or a lower training.learning_rate."
        )
        return self._source, before

    def warn_if_better(self, checks: Sequence[Check]) -> None:
        """For a run that was stopped, whose weights the user may still want."""
        source_error = error(self._evaluation)
        if all(source_error < head.wer + head.cer for check in checks for head in check.dev.values()):
            self._display.warn(f"They are still worse than the starting model, which had {self.summary}.")
