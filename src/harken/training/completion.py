"""Taking a run from its start, or its saved state, to a saved model and a report."""

import math
from pathlib import Path

from harken.corpus.fingerprints import SPLIT_RECORD, SplitRecord
from harken.corpus.split import sample_for_scoring, sample_up_to
from harken.corpus.utterance import Utterance, total_seconds
from harken.errors import HarkenError
from harken.files import CannotWrite, write_whole
from harken.kernels.contention import CpuMonitor
from harken.model.folder import DEV_MANIFEST, save_model
from harken.model.model import Model
from harken.training.baseline import Baseline
from harken.training.beginning import Beginning, get_default_epochs
from harken.training.diagnosis import Diagnosis, RunSummary, diagnose_run
from harken.training.loop import Loop, saving_seconds
from harken.training.out_folder import RECIPE, REPORT, STATE, OutFolder
from harken.training.private_paths import write_relative_manifest
from harken.training.reporting import announce_result, announce_run, describe_run, render_report
from harken.training.schedule import Schedule
from harken.training.state import damaged
from harken.training.trainer import Trainer
from harken.training.validation import Validator

_MOST_DEV_SECONDS = 1200
_DEV_SECONDS_PER_MINUTE = 60  # Of training: more would spend the time on looking instead of learning.
_MIN_EPOCHS = 0.01  # A check's epoch is rounded to this.
_RESUME = "Run the same command again to resume."


def complete(beginning: Beginning, folder: OutFolder, started: float) -> tuple[Model, Diagnosis | None]:
    """Train, and write the model and its report. The diagnosis is None unless it has learned too little."""
    start, source, job, state = beginning.start, beginning.source, beginning.job, beginning.state
    out, display, team = folder.path, job.display, job.team
    trainer = Trainer(start.model, start.recipe.training, start.pretrained, team)
    validator = Validator(_sample_dev(beginning), start.data, trainer.dtype, team)
    facts = describe_run(beginning, folder, trainer.dtype, len(validator.utterances))
    announce_run(beginning, facts)
    baseline = source and Baseline(source.to(job.device), start, validator.utterances, job)
    team.lead(lambda: _write_initial_files(beginning, folder))

    choosing_seconds = baseline.choosing_seconds if baseline else 0
    schedule = Schedule(started + beginning.download_seconds, job.minutes, job.epochs, choosing_seconds)
    schedule.deadline -= saving_seconds(start.model)
    loop = Loop(trainer, start.data, validator, schedule, out, job)
    try:
        if state:
            loop.restore(state)
            state.clear()  # It is as large as several models.
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise damaged(out / STATE, error) from None
    try:
        cpu_monitor = CpuMonitor()
        loop.run()
        summary = RunSummary(
            epochs=max(loop.checks[-1].epoch, _MIN_EPOCHS),
            default_epochs=get_default_epochs(job.utterances, is_fine_tuning=source is not None),
            minutes=job.minutes,
            training_seconds=schedule.training_seconds,
            audio_seconds=total_seconds(job.utterances),
            is_fine_tuning=source is not None,
            # The other ranks would be taken for other programs.
            contended_cpu_fraction=cpu_monitor.measure_contention() if team.size == 1 else 0,
        )
        model, evaluation = loop.selector.choose(validator.utterances, schedule.deadline, team)
        if baseline:
            facts["Before"] = baseline.summary
            model, evaluation = baseline.keep_better(model, evaluation)
        diagnosis = diagnose_run(evaluation, summary)

        def finish_folder() -> None:
            save_model(model, out)
            page = render_report(
                beginning, folder, facts, loop.checks, validator.example, evaluation, diagnosis
            )
            write_whole(out / REPORT, page)
            folder.record(finished=True)

        team.lead(finish_folder)
    except CannotWrite as error:
        raise HarkenError(f"{error} What was saved before is whole. {_RESUME}") from None
    except KeyboardInterrupt, SystemExit:
        loop.save_best()
        display.warn(f"Stopped. {_RESUME}" + f" {out} holds the best weights so far." * bool(loop.checks))
        if baseline and loop.checks:
            baseline.warn_if_better(loop.checks)
        raise

    announce_result(beginning, folder, facts, evaluation)
    return model, diagnosis


def _sample_dev(beginning: Beginning) -> list[Utterance]:
    """Return the utterances behind every dev figure: the starting model's, the checks' and the final one."""
    corpora = beginning.corpora
    seconds = min(_DEV_SECONDS_PER_MINUTE * (beginning.job.minutes or math.inf), _MOST_DEV_SECONDS)
    if beginning.split_version == 1:  # The checks in its state were made on this sample.
        return sample_up_to(corpora.dev, seconds)
    return sample_for_scoring(corpora.dev, seconds)


def _write_initial_files(beginning: Beginning, folder: OutFolder) -> None:
    corpora, recipe = beginning.corpora, beginning.start.recipe
    folder.record(finished=False)
    if recipe.augmentation.noise:
        recipe = recipe.changed({"augmentation.noise": Path(recipe.augmentation.noise.name)})
    write_whole(folder.path / RECIPE, recipe.model_dump_json(indent=2) + "\n")
    if folder.splits_dev:
        write_relative_manifest(folder.path / DEV_MANIFEST, corpora.dev)
    if beginning.state and (folder.path / SPLIT_RECORD).exists():
        return
    record = SplitRecord.from_utterances(
        beginning.job.display.track(corpora.train, "Fingerprinting"), corpora.dev
    )
    if beginning.source_record is not None:
        record = record.merge_record(beginning.source_record)
    record.write_file(folder.path / SPLIT_RECORD)
