"""Telling whether a run has learned too little, the likely causes, and what to do about each."""

import math
from typing import NamedTuple

from harken.display import amount_of_audio
from harken.recognizer.evaluation import Evaluation

_UNUSABLE_CER = 45
# Both must be reached: a script without spaces has a high WER even when few characters are wrong.
_UNUSABLE_WER, _UNUSABLE_WER_MIN_CER = 70, 25
# Lower limits for a run that was cut short, which more epochs are sure to improve.
_SHORT_RUN_WER, _SHORT_RUN_MIN_CER = 30, 15
_SHORT_RUN_FRACTION = 0.25  # Of the epochs that a model needs.
_NEEDED_EPOCHS = 20  # For a first usable model from scratch. The default for a small corpus is higher.
_SMALL_CORPUS_SECONDS = 15 * 60
_SUFFICIENT_CORPUS_SECONDS = 10 * 3600  # For training from scratch.
_BUSY_FRACTION = 0.3  # Of the CPU time, used by other programs.


class RunSummary(NamedTuple):
    epochs: float  # Completed.
    default_epochs: int  # For this corpus.
    minutes: float | None  # The time limit.
    training_seconds: float  # Without the setup before the first step.
    audio_seconds: float
    is_fine_tuning: bool
    contended_cpu_fraction: float


class Diagnosis(NamedTuple):
    finding: str
    advice: list[str]

    def format_text(self) -> str:
        return "\n- ".join([self.finding, *self.advice])


def is_unusable(evaluation: Evaluation) -> bool:
    if evaluation.cer >= _UNUSABLE_CER:
        return True
    return evaluation.wer >= _UNUSABLE_WER and evaluation.cer >= _UNUSABLE_WER_MIN_CER


def diagnose_run(evaluation: Evaluation, run: RunSummary) -> Diagnosis | None:
    """Return None unless `evaluation`, on dev, shows that the model has learned too little."""
    needed_epochs = min(run.default_epochs, _NEEDED_EPOCHS)
    is_cut_short = (
        run.epochs < _SHORT_RUN_FRACTION * needed_epochs
        and evaluation.wer >= _SHORT_RUN_WER
        and evaluation.cer >= _SHORT_RUN_MIN_CER
    )
    if not is_cut_short and not is_unusable(evaluation):
        return None

    advice = []
    has_few_epochs = run.epochs < run.default_epochs
    if run.minutes is not None and has_few_epochs and run.contended_cpu_fraction >= _BUSY_FRACTION:
        advice.append(
            f"The machine was busy: other programs used {run.contended_cpu_fraction:.0%} of its CPU time."
            " Run it again when they have finished."
        )
    if has_few_epochs:
        advice.append(_advise_on_length(run, needed_epochs))
    min_audio_seconds = _SMALL_CORPUS_SECONDS
    if run.epochs >= needed_epochs and not run.is_fine_tuning:
        min_audio_seconds = _SUFFICIENT_CORPUS_SECONDS
    if run.audio_seconds < min_audio_seconds:
        remedy = "Add more transcribed speech"
        if not run.is_fine_tuning:
            remedy += ", or start from a pretrained model, as in --from nvidia/parakeet-ctc-0.6b"
        advice.append(f"It had only {amount_of_audio(run.audio_seconds)} of audio to learn from. {remedy}.")
    if run.epochs >= needed_epochs:
        advice.append(
            "The transcripts may not match the audio. `harken check CORPUS` lists faults in the data."
        )
    finding = (
        "This model has learned too little to be useful:"
        f" its dev WER is {evaluation.wer:.1f}% and its CER {evaluation.cer:.1f}%."
    )
    return Diagnosis(finding, advice)


def _advise_on_length(run: RunSummary, needed_epochs: int) -> str:
    completed = f"{run.epochs:.3g} {'epoch' if run.epochs == 1 else 'epochs'}"
    if run.minutes is None:
        return (
            f"It trained for only {completed}. Run it again into another --out with"
            f" --epochs {run.default_epochs}, the default for this corpus."
        )
    target_epochs = max(needed_epochs, min(math.ceil(3 * run.epochs), run.default_epochs))
    extra_seconds = run.training_seconds * (target_epochs / run.epochs - 1)
    minutes = math.ceil(run.minutes + extra_seconds / 60)
    return (
        f"The time allowed only {completed} of training. Run it again into another --out with more time:"
        f" at this speed, {target_epochs} epochs need about --minutes {minutes}."
    )
