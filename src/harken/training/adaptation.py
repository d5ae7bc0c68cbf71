"""Starting from a trained model's weights."""

from collections.abc import Iterable

import torch
from torch import Tensor

from harken.display import counted
from harken.errors import HarkenError
from harken.model.model import Model
from harken.text.vocabulary import Vocabulary
from harken.training.adapting_recipe import settle_recipe
from harken.training.data import TrainingData
from harken.training.fitting import find_frame_shortages
from harken.training.frozen import FrozenData
from harken.training.recipe import Recipe
from harken.training.start import Job, Start


def from_model(source: Model, name: str, job: Job) -> Start:
    recipe, vocabulary = job.settled or settle_recipe(source, job)
    job.left_out.add(find_frame_shortages(recipe, vocabulary, job.utterances))
    assert recipe.adaptation is not None and recipe.adaptation.layers is not None
    is_new = recipe.adaptation.vocabulary == "replace"
    layers, copies = recipe.adaptation.layers, recipe.adaptation.copies or 0

    torch.manual_seed(job.seed)
    weights, pretrained = _starting_weights(source, recipe, vocabulary, is_new)
    model = Model.of(recipe, vocabulary, weights)
    model.freeze(recipe.encoder.layers - layers)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.requires_grad or not isinstance(tensor, torch.nn.Parameter):
            tensor.data = tensor.data.clone()  # The source must stay as it is, in case it proves better.
    model.to(job.device)
    data = (FrozenData if model.frozen_layers else TrainingData)(
        job.utterances, model, recipe, job.seed, job.left_out
    )

    adapter = "an adapter, " if recipe.adapter else ""
    plan = [f"every weight{' and an adapter' if adapter else ''}"]
    if model.frozen_layers:
        plan = [
            f"{adapter}the heads and the top {layers} of {counted(recipe.encoder.layers, 'layer')}"
            " (change it with --set adaptation.layers=N); the rest are frozen,"
            f" and their output is kept on disk for {counted(copies, 'augmentation')}"
        ]
    added = len(vocabulary) - len(source.vocabulary)
    extended = f", with {counted(added, 'new label')}" if added else ""
    plan.append("a new vocabulary" if is_new else f"its vocabulary{extended}")
    if recipe.encoder.layers < source.config.encoder.layers:
        plan.append(f"without its top {source.config.encoder.layers - recipe.encoder.layers} layers")
    if recipe.upsampling > 1:
        plan.append(f"frames upsampled by {recipe.upsampling}")
    if (
        not is_new
        and vocabulary.is_caseless
        and any(vocabulary.fold(each.text) != each.text for each in job.utterances)
    ):
        plan.append("in its one case")
    if source.config.search.vad and not recipe.search.vad:
        plan.append("no voice detector")
    if recipe.search.language:
        plan.append(f"language {recipe.search.language}")
    return Start(name, model, recipe, data, pretrained, "; ".join(plan))


def _starting_weights(
    source: Model, recipe: Recipe, vocabulary: Vocabulary, is_new: bool
) -> tuple[dict[str, Tensor], set[str]]:
    """Every weight of the new model, and the names of those that are the source's."""
    parts: Iterable[str] = ("front_end", "encoder")
    if not is_new:
        if bool(recipe.adapter) != bool(source.adapter):
            raise HarkenError(
                "Bad setting: an adapter comes or goes only with adaptation.vocabulary=replace."
            )
        parts = (*parts, "adapter", *source.heads)
    theirs, shapes = source.state_dict(), Model.outline(recipe, vocabulary).state_dict()
    kept = {name for name in shapes if name.partition(".")[0] in parts}
    weights = {}
    if kept != shapes.keys():
        # Only its new parts are wanted, so a large encoder need not be filled with random numbers.
        weights = Model(
            recipe.changed({"encoder.layers": min(recipe.encoder.layers, 3)}), vocabulary
        ).state_dict()
    labels, added = len(source.vocabulary), len(vocabulary) - len(source.vocabulary)
    for name in kept:
        tensor = theirs.get(name)
        if tensor is not None and added and tensor.ndim and len(shapes[name]) == len(tensor) + added:
            # A new label starts as an average one. A transducer's durations follow the labels.
            new_rows = tensor[:labels].mean(dim=0).expand(added, *tensor.shape[1:])
            tensor = torch.cat([tensor[:labels], new_rows, tensor[labels:]])
        if tensor is None or tensor.shape != shapes[name].shape:
            raise HarkenError(
                f"Bad setting: the changes to {name.partition('.')[0]} do not fit its trained weights."
            )
        weights[name] = tensor
    return {name: weights[name] for name in shapes}, kept
