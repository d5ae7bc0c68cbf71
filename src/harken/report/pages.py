"""The training report and the evaluation report. Plots and audio are inside the page."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from harken.audio.writing import encode_audio
from harken.corpus.utterance import Utterance
from harken.display import amount_of_audio, counted
from harken.recognizer.evaluation import Evaluation, describe_training_overlap
from harken.report import plots
from harken.report.history import Check
from harken.text.error_rates import compare
from harken.text.words import split_words

_WORST_SHOWN = 10
_LONGEST_CLIP_SECONDS = 60


def training_page(
    model: str,
    facts: Mapping[str, str],
    checks: Sequence[Check],
    example: Utterance,
    evaluation: Evaluation,
    left_out: Sequence[str],
    warnings: Sequence[str],
    sharing_notice: str,
    finding: str | None = None,
    advice: Sequence[str] = (),
) -> str:
    """`finding` and `advice` are given for a model that has learned too little."""
    utterance_count = counted(len(evaluation.utterances), "dev utterance")
    return _render(
        "training.html",
        evaluation,
        title=f"Training of {model}",
        facts={
            **facts,
            "Saved": f"{evaluation.model}, scored above on {utterance_count}",
            "Search": evaluation.search,
            "Scored": evaluation.scored,
        },
        warnings=warnings,
        sharing_notice=sharing_notice,
        finding=finding,
        advice=advice,
        checks=[check.to_dict() for check in checks],
        heads=list(checks[0].dev),
        curves=_data_url("image/png", plots.learning_curves(checks)),
        alignments=_data_url("image/png", plots.alignments_by_epoch(checks)),
        example=example,
        left_out=left_out,
    )


def evaluation_page(corpus: str, evaluation: Evaluation) -> str:
    audio = f"{counted(len(evaluation.utterances), 'utterance')}, {amount_of_audio(evaluation.audio_seconds)}"
    facts = {"Corpus": f"{corpus}: {audio}", "Search": evaluation.search, "Scored": evaluation.scored}
    if evaluation.trained_count:
        facts["Warning"] = describe_training_overlap(evaluation.trained_count, len(evaluation.utterances))
    return _render(
        "evaluation.html",
        evaluation,
        title=f"Evaluation of {evaluation.model}",
        facts=facts,
        histogram=_data_url("image/png", plots.errors_by_utterance(evaluation.words)),
    )


def _render(template: str, evaluation: Evaluation, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("harken.report"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template(template).render(
        evaluation=evaluation, worst=_worst(evaluation), **values
    )


def _worst(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The utterances with the most word errors."""
    errors = evaluation.words.errors
    worst = []
    for index in np.lexsort((-evaluation.characters.errors, -errors))[
        : min(_WORST_SHOWN, np.count_nonzero(errors))
    ]:
        utterance = evaluation.utterances[index]
        samples = utterance.read(_LONGEST_CLIP_SECONDS)
        worst.append(
            {
                "id": utterance.id,
                "errors": errors[index],
                "words": evaluation.words.counts[index, 3],
                "stretches": compare(*(split_words(texts[index]) for texts in evaluation.compared)),
                "audio": _data_url("audio/flac", encode_audio(samples, "flac", "flac"))
                if len(samples)
                else None,
            }
        )
    return worst


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
