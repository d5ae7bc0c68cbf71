"""What a run says about itself, on the terminal and in its report."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from harken.corpus.utterance import Utterance, total_seconds
from harken.display import amount_of_audio, counted
from harken.model.folder import DEV_MANIFEST
from harken.recognizer.evaluation import Evaluation
from harken.report.history import Check
from harken.report.pages import training_page
from harken.training.beginning import Beginning
from harken.training.diagnosis import Diagnosis
from harken.training.out_folder import REPORT, OutFolder
from harken.training.private_paths import PathRedactor

_MAX_NAMED_WARNINGS = 3
_SAMPLED_PATH_COUNT = 200  # Of a split's utterances, to find the directories that it is in.


def describe_run(
    beginning: Beginning, folder: OutFolder, dtype: torch.dtype, scored_count: int
) -> dict[str, str]:
    """Return the run's summary by label. Every dev figure comes from `scored_count` utterances."""
    start, job, dev = beginning.start, beginning.job, beginning.corpora.dev
    facts = {"Train": _describe_utterances(job.utterances), "Dev": _describe_utterances(dev)}
    if folder.splits_dev:
        facts["Dev"] += f", saved as {folder.path / DEV_MANIFEST}"
    if scored_count < len(dev):
        facts["Dev"] += f"; all dev figures are from the same sample of {scored_count:,}"
    dev_speakers = {utterance.speaker for utterance in dev if utterance.speaker}
    if shared_speakers := dev_speakers & {utterance.speaker for utterance in job.utterances}:
        facts["Dev"] += f"; speakers also in train: {len(shared_speakers)} of {len(dev_speakers)}"

    parameter_count = sum(parameter.numel() for parameter in start.model.parameters())
    heads = " + ".join(f"{weight:g} {name}" for name, weight in start.recipe.head_weights.items())
    facts["Model"] = (
        f"{start.name}, {parameter_count / 1e6:.1f} M parameters, {len(start.model.vocabulary)} labels,"
        f" heads: {heads}"
    )
    if start.plan:
        facts["Adapting"] = start.plan
    if _is_dev_unverified(beginning):
        facts["Caution"] = (
            f"{start.name} has no full record of its training data. If it has trained on any of dev, the dev"
            " error rates are too low: give --dev with speech that it has not trained on."
        )
    if job.minutes:
        facts["Length"] = f"{job.minutes:g} min"
    else:
        facts["Length"] = f"{counted(job.epochs or 0, 'epoch')} (change it with --minutes or --epochs)"
    facts["Device"] = f"{job.device}, {str(dtype).removeprefix('torch.')}, seed {job.seed}"
    if job.team.size > 1:
        facts["Device"] += f"; {job.team.size} processes"
    if start.recipe.training.batches_per_step > 1:
        facts["Device"] += f"; {start.recipe.training.batches_per_step} batches a step"
    return facts


def announce_run(beginning: Beginning, facts: Mapping[str, str]) -> None:
    display = beginning.job.display
    for problem in beginning.corpora.list_warnings()[:_MAX_NAMED_WARNINGS]:
        display.warn(f"Problem in {problem}")
    for label, fact in facts.items():
        log_message = display.warn if label == "Caution" else display.say
        log_message(f"{label}: {fact}")


def announce_result(
    beginning: Beginning, folder: OutFolder, facts: Mapping[str, str], evaluation: Evaluation
) -> None:
    display, corpora, out = beginning.job.display, beginning.corpora, folder.path
    if corpora.left_out.notices:
        display.warn(f"Utterances left out: {len(corpora.left_out.notices)}. The report lists them.")
    if warnings := corpora.list_warnings():
        display.warn(f"Other problems: {len(warnings)}. The report lists them.")
    if "Before" in facts:
        display.say(f"The starting model had {facts['Before']}.")
    display.say(
        f"Saved {evaluation.model} in {out}. Dev WER {evaluation.wer:.1f}%, CER {evaluation.cer:.1f}%"
        f" ({evaluation.search}; {counted(len(evaluation.utterances), 'utterance')}). Report: {out / REPORT}"
    )
    display.say(_format_sharing_notice(folder, shlex.quote(str(out))))


def render_report(
    beginning: Beginning,
    folder: OutFolder,
    facts: Mapping[str, str],
    checks: Sequence[Check],
    example: Utterance,
    evaluation: Evaluation,
    diagnosis: Diagnosis | None,
) -> str:
    """Return the report's HTML, without the directories of absolute paths."""
    corpora = beginning.corpora
    paths = [folder.path / REPORT, beginning.start.name]
    for split in (corpora.train, corpora.dev):
        for utterance in split[:: len(split) // _SAMPLED_PATH_COUNT + 1]:
            paths += [utterance.audio, utterance.source or utterance.audio]
    redact_text = PathRedactor(map(str, paths)).redact_text

    def redact_id(utterance: Utterance) -> Utterance:
        return replace(utterance, id=redact_text(utterance.id))

    return training_page(
        folder.path.absolute().name,
        {label: redact_text(fact) for label, fact in facts.items()},
        checks,
        redact_id(example),
        replace(
            evaluation,
            model=redact_text(evaluation.model),
            utterances=[redact_id(utterance) for utterance in evaluation.utterances],
        ),
        left_out=[redact_text(notice) for notice in corpora.left_out.notices],
        warnings=[redact_text(str(problem)) for problem in corpora.list_warnings()],
        sharing_notice=_format_sharing_notice(folder, "MODEL"),
        finding=diagnosis.finding if diagnosis else None,
        advice=diagnosis.advice if diagnosis else (),
    )


def _format_sharing_notice(folder: OutFolder, model_argument: str) -> str:
    contents = f"{REPORT} holds audio and transcripts of the corpus"
    if folder.splits_dev:
        contents += f", and {DEV_MANIFEST} holds transcripts, speakers and file names"
    command = f"harken export {model_argument} --format harken --out DIR"
    return f"{contents}. To share the model alone, run `{command}`."


def _is_dev_unverified(beginning: Beginning) -> bool:
    """Whether the starting model may have trained on a dev utterance without that being on record."""
    record = beginning.source_record
    if record is None or record.is_complete:
        return False
    return any(utterance not in record.dev for utterance in beginning.corpora.dev)


def _describe_utterances(utterances: Sequence[Utterance]) -> str:
    return f"{counted(len(utterances), 'utterance')}, {amount_of_audio(total_seconds(utterances))}"
