"""`harken evaluate`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import harken
from harken.cli.options import CORPUS_HELP, Channel, Recognition, Tier, with_recognition
from harken.cli.outputs import check_writable
from harken.display import Display, amount_of_audio, counted
from harken.errors import HarkenError
from harken.files import write_whole
from harken.text.scoring import Scoring


@with_recognition
def evaluate(
    corpus: Annotated[Path, Argument(help=CORPUS_HELP)],
    recognition: Recognition,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, with every transcript.")] = False,
    report: Annotated[Path | None, Option(help="Also write a .html page of the worst utterances.")] = None,
    exact: Annotated[bool, Option("--exact", help="Count case and punctuation too.")] = False,
    english: Annotated[bool, Option("--english", help="Equate spellings of numbers and titles.")] = False,
    tune: Annotated[
        bool, Option("--tune", help="Choose the search's weights on this corpus, a dev set.")
    ] = False,
    save: Annotated[bool, Option("--save", help="Make the tuned weights the model's defaults.")] = False,
    tier: Tier = None,
    channel: Channel = None,
) -> None:
    """Score a model on transcribed recordings, ignoring case and punctuation."""
    from harken.corpus.reading import Reader

    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise HarkenError(f"--report writes a web page, so its name must end in .html, unlike {report}.")
    if report is not None:
        check_writable([report])
    if exact and english:
        raise HarkenError("Give either --exact or --english, not both.")
    if save and not tune:
        raise HarkenError("--save keeps the weights that --tune chooses, so give that too.")
    display = Display(recognition.quiet)
    utterances = Reader(display, tier, channel).read(corpus, "dev" if tune else "test")
    recognizer = recognition.load()
    if save:
        recognizer.check_saving()
    scoring: Scoring = "exact" if exact else "english" if english else "plain"
    evaluation = recognizer.evaluate(utterances, scoring=scoring, tune=tune, **recognition.search)
    print(json.dumps(evaluation.to_dict(), ensure_ascii=False) if as_json else _summary(evaluation))
    if save:
        recognizer.save_weights(evaluation.tuned)
        display.say(f"These weights are now the defaults of {recognizer.name}.")
    if report is not None:
        from harken.report.pages import evaluation_page

        write_whole(report, evaluation_page(str(corpus), evaluation))
        display.say(f"Report: {report}")


def _summary(evaluation: harken.Evaluation) -> str:
    from harken.recognizer.evaluation import as_options, describe_training_overlap

    lines = [
        f"Model   {evaluation.model}",
        f"Search  {evaluation.search}",
        f"Scored  {evaluation.scored}",
        f"Audio   {counted(len(evaluation.utterances), 'utterance')},"
        f" {amount_of_audio(evaluation.audio_seconds)}, transcribed in {evaluation.seconds:.1f} s",
    ]
    for name, unit, rate in (
        ("WER", "words", evaluation.words),
        ("CER", "characters", evaluation.characters),
    ):
        interval = "too few utterances for an interval"
        if rate.has_interval:
            low, high = rate.interval
            interval = f"95% interval {low:.2f}-{high:.2f}"
        lines.append(
            f"{name}     {rate.percent:.2f}% ({interval}):"
            f" {counted(rate.substitutions, 'substitution')}, {counted(rate.deletions, 'deletion')},"
            f" {counted(rate.insertions, 'insertion')} in {rate.reference_length} {unit}"
        )
    if evaluation.trained_count:
        overlap = describe_training_overlap(evaluation.trained_count, len(evaluation.utterances))
        lines.append(f"Warning {overlap}")
    if evaluation.tuned:
        lines.append(
            f"Tuned   {as_options(evaluation.tuned)} (on this corpus, so the errors above are optimistic)"
        )
    return "\n".join(lines)
