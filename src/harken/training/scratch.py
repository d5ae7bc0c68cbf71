"""Starting from nothing: a preset, fitted to the corpus, with random weights."""

import torch

from harken.corpus.batches import Padded
from harken.corpus.split import sample_up_to
from harken.corpus.utterance import total_seconds
from harken.errors import HarkenError
from harken.model.model import Model
from harken.training.data import TrainingData, Unusable
from harken.training.fitting import TOO_FEW_FRAMES, fit_preset, misfits_of, search_for
from harken.training.presets import preset_for
from harken.training.start import Job, Start

_CALIBRATION_SECONDS = 300


def from_scratch(preset: str | None, job: Job) -> Start:
    preset = preset or preset_for(total_seconds(job.utterances) / 3600)
    languages = {"languages": [job.language]} if job.language else {}
    if job.settled:
        (recipe, vocabulary), misfits = job.settled, misfits_of(*job.settled, job.utterances)
    else:
        defaults = search_for(job.utterances) | languages
        recipe, vocabulary, misfits = fit_preset(
            preset, job.utterances, job.changes, job.display, defaults, job.vocabulary
        )
    job.left_out.add((each, TOO_FEW_FRAMES) for each in misfits)

    torch.manual_seed(job.seed)
    model = Model(recipe, vocabulary)
    if bound := recipe.training.uniform_init:
        for parameter in model.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)
    data = TrainingData(job.utterances, model.to(job.device), recipe, job.seed, job.left_out)
    if recipe.features.normalization != "utterance":
        model.front_end.calibrate(_sample_of(data).to(job.device))
    return Start(preset, model, recipe, data)


def _sample_of(data: TrainingData) -> Padded:
    sample = []
    for utterance in sample_up_to(data.utterances, _CALIBRATION_SECONDS):
        try:
            sample += [] if utterance in data.left_out else [data.read(utterance)[0]]
        except Unusable as cause:
            data.left_out.add([(utterance, str(cause))])
    if not sample:
        raise HarkenError("No utterance can be used. `harken check CORPUS` says why.")
    return Padded.of(sample)
