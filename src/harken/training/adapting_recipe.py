"""The recipe for adapting a trained model: its vocabulary, its heads, and how much of it to train."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.corpus.split import sample_up_to
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError
from harken.model.config import OTHER_HEADS, ModelConfig, SearchConfig
from harken.model.model import Model
from harken.recognizer.languages import check_language
from harken.text.vocabulary import Vocabulary
from harken.training.budget import Budget
from harken.training.fitting import are_few, misfits_of, search_for
from harken.training.recipe import Recipe
from harken.training.start import Job

_TRAINING = {"learning_rate": 4e-3}
_MASKS = {"time_masks_per_second": 1}
_SPECTRAL = {"speed": 0.15, "frequency_warp": 0.05, "frequency_masks": 2, "noise_probability": 0.2}
_NEW_HEADS: dict[str, dict[str, Any]] = {
    "attention": {"kind": "transformer", "label_smoothing": 0.1, "dropout": 0.1},
    "transducer": {"durations": (1,)},
    "extra": {},
}
_CHANGEABLE = ("encoder.layers", "encoder.dropout", "encoder.dropout_per_channel")
_MOST_UNKNOWN_LETTERS = 0.1  # With more, the corpus is in a language that the vocabulary was not made for.
_FRAME_SLACK = 1.25  # CTC learns poorly when it must spell something in every frame.
_LANGUAGE_SAMPLE_SECONDS = 40
_LEAST_ADAPTED_WIDTH = 384  # A narrower encoder is itself no larger than an adapter.


def recipe_from(config: ModelConfig, changes: Mapping[str, Any], new_vocabulary: bool = False) -> Recipe:
    """A model's own config with the settings for adapting, and then the user's."""
    for name in changes:
        if name.startswith(("encoder.", "features.")) and name not in _CHANGEABLE:
            raise HarkenError(
                f"Bad setting: {name} cannot change with --from, since the trained weights depend on it."
            )
    augmentation = _MASKS | ({} if config.features.filterbank == "waveform" else _SPECTRAL)
    augmentation["join_probability"] = 0.5 * config.encoder.causal
    recipe = Recipe.parse(
        config.model_dump() | {"training": _TRAINING, "augmentation": augmentation, "adaptation": {}}
    )
    if new_vocabulary:
        usual = SearchConfig().model_dump(
            include={"decode", "lm_weight", "word_bonus", "hotword_weight", "least_confidence"}
        )
        recipe = recipe.changed({"ctc_weight": 1, "search": usual} | dict.fromkeys(OTHER_HEADS))

    old = recipe.head_weights.keys()
    added = [
        head
        for head in _NEW_HEADS
        if head not in old and any(name.startswith(f"{head}.") for name in changes)
    ]
    if not added and old == {"ctc"} and changes.get("ctc_weight", 1) != 1:
        added = ["attention"]
    heads: dict[str, Any] = {head: _NEW_HEADS[head] for head in added}
    heads |= {name: value for name, value in changes.items() if name == "extra.kind"}  # It has no usual one.
    if added and recipe.ctc_weight == 1:  # A config may still describe other heads, which had no weight.
        heads = dict.fromkeys(_NEW_HEADS.keys() - added) | heads | {"ctc_weight": 0.3}
    recipe = recipe.changed(heads).changed(changes)
    if recipe.head_weights.keys() != old:
        decode = "rescore" if recipe.search.decode == "rescore" else None  # That one takes in any head.
        search = {"decode": decode, "beam": max(config.search.beam, 4), "end_margin": 1}
        recipe = recipe.changed({"search": search}).changed(changes)
    if recipe.encoder.layers > config.encoder.layers:
        raise HarkenError(f"Bad setting: encoder.layers is at most {config.encoder.layers} for this model.")
    return recipe


def settle_recipe(source: Model, job: Job) -> tuple[Recipe, Vocabulary]:
    recipe, vocabulary, is_new = _fit_vocabulary(source, job)
    recipe = recipe.changed(_language_settings(source, recipe, is_new, job))
    return recipe.changed(_depth_settings(source.config, recipe, is_new, job)), vocabulary


def _fit_vocabulary(source: Model, job: Job) -> tuple[Recipe, Vocabulary, bool]:
    """The recipe, the vocabulary, and whether that is new."""
    texts, search = [utterance.text for utterance in job.utterances], search_for(job.utterances)
    recipe = recipe_from(source.config, {"search.vad": search["search.vad"], **job.changes})
    assert recipe.adaptation is not None
    choice = recipe.adaptation.vocabulary
    if job.vocabulary or any(name.startswith("vocabulary.") for name in job.changes):
        if choice == "keep":
            raise HarkenError(
                "Bad setting: vocabulary.* or --lexicon asks for a new vocabulary,"
                " but adaptation.vocabulary=keep."
            )
        choice = "replace"
    if choice == "keep" or (
        choice is None and source.vocabulary.share_unknown(texts) <= _MOST_UNKNOWN_LETTERS
    ):
        vocabulary = source.vocabulary.extended(texts)
        if choice == "keep" or are_few(misfits_of(recipe, vocabulary, job.utterances), job.utterances):
            return recipe, vocabulary, False

    search["search.piece_seconds"] = min(search["search.piece_seconds"], source.config.search.piece_seconds)
    recipe = recipe_from(source.config, {**search, **job.changes}, new_vocabulary=True)
    vocabulary = job.vocabulary or Vocabulary.learn(texts, recipe.vocabulary)
    if recipe.encoder.causal or job.changes.get("adapter", True) is None:
        return recipe, vocabulary, True
    adapted = recipe.changed({"adapter.upsampling": job.changes.get("adapter.upsampling", 1)})
    while (
        adapted.upsampling < 4
        and "adapter.upsampling" not in job.changes
        and not are_few(misfits_of(adapted, vocabulary, job.utterances, _FRAME_SLACK), job.utterances)
    ):
        adapted = adapted.changed({"adapter.upsampling": 2 * adapted.upsampling})
    is_needed = adapted.upsampling > 1 or recipe.encoder.width >= _LEAST_ADAPTED_WIDTH
    return adapted if is_needed else recipe, vocabulary, True


def _depth_settings(source: ModelConfig, recipe: Recipe, is_new: bool, job: Job) -> dict[str, Any]:
    """How many layers are kept, how many of those are trained, and how often the rest run."""
    assert recipe.adaptation is not None
    budget, kept, trained = (
        Budget(recipe, job.utterances, job.device, job.minutes),
        recipe.encoder.layers,
        recipe.adaptation.layers,
    )
    if trained is None:
        trained = max(1, budget.trained_layers(job.epochs))
        if is_new and recipe.adapter and trained < kept:
            trained = 0
            # The top layers have turned sounds into the old vocabulary, soonest in a model of one language.
            if "encoder.layers" not in job.changes and source.adapter is None:
                kept = math.ceil(kept * (1 if len(source.languages) == 1 else 2) / 3)
    trained = min(trained, kept)
    copies = recipe.adaptation.copies or budget.copies(kept - trained, 0.25 if trained else 0.6)
    vocabulary = "replace" if is_new else "keep"
    return {
        "encoder.layers": kept,
        "adaptation": {"layers": trained, "copies": copies, "vocabulary": vocabulary},
    }


def _language_settings(source: Model, recipe: Recipe, is_new: bool, job: Job) -> dict[str, Any]:
    if source.detects_language and not is_new and "attention" in recipe.head_weights:
        language = job.language or recipe.search.language or _commonest_language(source, job.utterances)
        try:
            return {"search.language": check_language(recipe, language)}
        except HarkenError as error:
            raise HarkenError(
                f"{error} Leave out --language to start from the one that sounds nearest."
            ) from None
    known = () if is_new or source.detects_language else source.config.languages
    return {"languages": known if job.language in (None, *known) else [job.language], "search.language": None}


@torch.inference_mode()
def _commonest_language(source: Model, utterances: Sequence[Utterance]) -> str:
    votes: Counter[str] = Counter()
    for utterance in sample_up_to(utterances, _LANGUAGE_SAMPLE_SECONDS):
        with suppress(HarkenError):  # Training names unreadable ones when it comes to them.
            encoded = source.encode(Padded.of([log_mel(utterance.read(), source.config.features)]))
            votes.update(source.attention.detect_languages(encoded))
    if not votes:
        raise HarkenError("The corpus's language cannot be told. Give it with --language.")
    return votes.most_common(1)[0][0]
