"""Fitting a recipe to a corpus."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from harken.audio.features import FRAMES_PER_SECOND
from harken.audio.pauses import cut_at_pauses
from harken.audio.voice_activity import STEP_SECONDS, detect_speech
from harken.corpus.checks import Findings
from harken.corpus.split import sample_up_to
from harken.corpus.utterance import LONGEST_UTTERANCE_SECONDS, Utterance, total_seconds
from harken.display import Display
from harken.errors import HarkenError
from harken.kernels.device import memory_bytes
from harken.model.model import Model
from harken.text.phones import PhoneVocabulary
from harken.text.vocabulary import Vocabulary, VocabularyConfig
from harken.training.presets import preset_recipe
from harken.training.recipe import Recipe

TOO_FEW_FRAMES = "too few frames for its transcript, which is too long for the audio"

_A_FEW = 0.02  # The share of a corpus that may lack frames before the recipe is blamed.
_MOST_SPELLED = 30_000
_MOST_WEIGHTS = 3e9
_BYTES_PER_WEIGHT = 20  # Itself, its gradient, its momentum, and the best and mean copies.
# A lattice's cell costs about this many outputs beyond its own. Near the limit, it is about half of a step.
_OUTPUTS_PER_CELL, _MOST_OUTPUTS_PER_FRAME = 30, 30_000
_PIECE_HEADROOM = 1.25  # A model copes with somewhat longer utterances than it has seen.
_VOICE_SAMPLE_SECONDS, _LEAST_SPEECH_SHARE, _MOST_UNHEARD = 200, 0.15, 0.1


def unpronounceable(utterances: Sequence[Utterance], phones: PhoneVocabulary) -> Findings:
    return (
        (each, f"the lexicon lacks {words[0]!r}")
        for each in utterances
        if (words := phones.missing(each.text))
    )


def search_for(utterances: Sequence[Utterance]) -> dict[str, Any]:
    """The search settings that follow from what a model is trained on."""
    longest = max(utterance.seconds for utterance in utterances)
    return {
        "search.piece_seconds": max(4, math.ceil(_PIECE_HEADROOM * longest)),
        "search.vad": _sounds_like_speech(utterances),
    }


def _sounds_like_speech(utterances: Sequence[Utterance]) -> bool:
    """Whether the voice detector hears these recordings. It may miss song, whispers or a harsh radio link."""
    shares = []
    for utterance in sample_up_to(utterances, _VOICE_SAMPLE_SECONDS):
        with suppress(HarkenError):  # Training names unreadable ones when it comes to them.
            pieces = cut_at_pauses(utterance.read_in_parts(), LONGEST_UTTERANCE_SECONDS, vad=True)
            speech_steps = sum(detect_speech(piece.speech_probs).sum() for piece in pieces)
            shares.append(speech_steps * STEP_SECONDS / utterance.seconds)
    return bool(shares) and sum(share < _LEAST_SPEECH_SHARE for share in shares) <= _MOST_UNHEARD * len(
        shares
    )


def misfits_of(
    recipe: Recipe, vocabulary: Vocabulary, utterances: Sequence[Utterance], slack: float = 1
) -> list[Utterance]:
    """Those with fewer frames than `slack` times what their transcripts need.

    Of a large corpus only the quickest speech is tried. Training finds any others as it comes to them.
    """
    most = max(_MOST_SPELLED, round(2 * _A_FEW * len(utterances)))
    if len(utterances) > most:
        utterances = sorted(utterances, key=lambda each: each.seconds / (len(each.text) + 1))[:most]
    model = Model.outline(recipe, vocabulary)
    return [
        utterance
        for utterance in utterances
        if model.output_length(round(utterance.seconds * FRAMES_PER_SECOND))
        < slack * model.frames_needed(vocabulary.encode(utterance.text))
    ]


def find_frame_shortages(recipe: Recipe, vocabulary: Vocabulary, utterances: Sequence[Utterance]) -> Findings:
    return ((utterance, TOO_FEW_FRAMES) for utterance in misfits_of(recipe, vocabulary, utterances))


def fit_preset(
    preset: str,
    utterances: Sequence[Utterance],
    overrides: Mapping[str, Any],
    display: Display,
    defaults: Mapping[str, Any] | None = None,
    vocabulary: Vocabulary | None = None,
) -> tuple[Recipe, Vocabulary, list[Utterance]]:
    """Apply `defaults` and the user's `overrides` to `preset`, and return what `fit_recipe` does."""
    recipe = preset_recipe(preset).changed({**(defaults or {}), **overrides})
    # The paper's model is the paper's only with its own frame rate and labels.
    fixed = {*overrides, *(("encoder.subsampling", "vocabulary.units") if preset == "paper" else ())}
    recipe, vocabulary, misfits = fit_recipe(recipe, utterances, fixed, display, vocabulary)
    if preset == "small":
        recipe = without_a_costly_transducer(recipe, vocabulary, utterances, overrides, display)
    return recipe, vocabulary, misfits


def without_a_costly_transducer(
    recipe: Recipe,
    vocabulary: Vocabulary,
    utterances: Sequence[Utterance],
    changes: Mapping[str, Any],
    display: Display,
) -> Recipe:
    """Its lattice grows with the texts' length and the vocabulary, as the other heads hardly do."""
    search = changes.get("search.decode")
    is_asked_for = search == "transducer" or any(name.startswith("transducer.") for name in changes)
    if is_asked_for or "attention" not in recipe.head_weights:
        return recipe
    if recipe.transducer:
        places = sum(each.seconds * len(each.text) for each in utterances) / total_seconds(utterances)
        if places * (len(vocabulary) + _OUTPUTS_PER_CELL) <= _MOST_OUTPUTS_PER_FRAME:
            return recipe
        display.say("With texts this long or this many characters a transducer is slow, so it is left out.")
    return recipe.changed({"transducer": None, "search.decode": search})


def are_few(misfits: Sequence[Utterance], utterances: Sequence[Utterance]) -> bool:
    return len(misfits) <= max(_A_FEW * len(utterances), 1)


def fit_recipe(
    recipe: Recipe,
    utterances: Sequence[Utterance],
    fixed: Collection[str],
    display: Display,
    given: Vocabulary | None = None,
) -> tuple[Recipe, Vocabulary, list[Utterance]]:
    """Learn a vocabulary and find the utterances with too few frames for their transcripts.

    If those are more than a few, change the subsampling or the vocabulary until they are not.
    Settings named in `fixed` are the user's, and stay.
    """
    if given is None and _spells_characters_from_a_pyramid(recipe):
        problem = "Subsampling by 8 leaves too few frames for CTC on the characters of most languages"
        if "vocabulary.units" in fixed:
            display.warn(f"{problem}. Joint training with it needs vocabulary.units=word_pieces.")
        else:
            display.warn(f"{problem}, so training uses vocabulary.units=word_pieces.")
            recipe = recipe.changed({"vocabulary.units": "word_pieces"})
    vocabulary, misfits = _try(recipe, utterances, given)
    if are_few(misfits, utterances):
        return recipe, vocabulary, misfits
    problem = f"{len(misfits)} of {len(utterances)} utterances have too few frames for their transcripts"
    best, verdict = (recipe, vocabulary, misfits), "and no other recipe would mend that"
    for changes in _remedies(recipe):
        changed = recipe.changed(changes)
        new_vocabulary, remaining = _try(changed, utterances, given)
        # Wrong transcripts fit nothing, and are no reason to train more slowly.
        if len(remaining) > len(best[2]) / 2:
            continue
        remedy = " and ".join(f"{name}={value}" for name, value in changes.items())
        if not changes.keys() & fixed:
            best, verdict = (changed, new_vocabulary, remaining), f"so training uses {remedy}"
        elif best[0] is recipe:
            verdict = f"but most would fit with {remedy}"
        if are_few(best[2], utterances):
            break
    display.warn(f"{problem}, {verdict}.")
    return best


def _spells_characters_from_a_pyramid(recipe: Recipe) -> bool:
    return (
        recipe.encoder.subsampling == 8 and recipe.ctc_weight > 0 and recipe.vocabulary.units == "characters"
    )


def _remedies(recipe: Recipe) -> Iterator[dict[str, Any]]:
    """A higher frame rate keeps the vocabulary as asked; the highest is slow, so it comes last."""
    lower = [{"encoder.subsampling": factor} for factor in (4, 2, 1) if factor < recipe.encoder.subsampling]
    yield from lower[:1]
    if recipe.vocabulary.units == "characters":
        yield {"vocabulary.units": "word_pieces"}
    yield from lower[1:]


def _try(
    recipe: Recipe, utterances: Sequence[Utterance], given: Vocabulary | None
) -> tuple[Vocabulary, list[Utterance]]:
    vocabulary = given or Vocabulary.learn([utterance.text for utterance in utterances], recipe.vocabulary)
    return vocabulary, misfits_of(recipe, vocabulary, utterances)


def check_size(recipe: Recipe, vocabulary: Vocabulary | None, device: torch.device) -> None:
    """Dimensions within their limits can still multiply to too much. Only adapting has a vocabulary yet."""
    outline = Model.outline(recipe, vocabulary or Vocabulary.learn(["a"], VocabularyConfig()))
    weights = sum(parameter.numel() for parameter in outline.parameters())
    most = _MOST_WEIGHTS if vocabulary else min(_MOST_WEIGHTS, memory_bytes(device) / _BYTES_PER_WEIGHT)
    if weights > most:
        raise HarkenError(
            f"Bad setting: this model would have {weights / 1e6:,.0f} M parameters, and the limit here is"
            f" {most / 1e6:,.0f} M. Give it fewer layers or a smaller width."
        )
