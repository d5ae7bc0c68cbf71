"""Training batches: their order is a function of (seed, epoch), their augmentation also of the utterance."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harken.audio.augmentation import Augmenter, background
from harken.audio.features import FRAMES_PER_SECOND, Features
from harken.corpus.batches import Padded, group_by_length
from harken.corpus.cache import FeatureCache
from harken.corpus.utterance import UnnamedChannel, Utterance
from harken.errors import HarkenError
from harken.kernels.device import compiles_each_product
from harken.model.model import Model
from harken.text.words import join_texts
from harken.training.corpora import LeftOut
from harken.training.fitting import TOO_FEW_FRAMES
from harken.training.recipe import Recipe
from harken.training.splicing import Cuts, Example, splice

_FRAME_STEPS = 8  # Padded lengths per doubling.
_LONGEST_JOINED_FRAMES = 800
_LONGEST_PAUSE_FRAMES = 150
_FRAMES_PER_LETTER = 4  # In what they cost attention or a lattice.


class Planned(NamedTuple):
    """One utterance's place in an epoch."""

    utterance: int
    stretch: float


class Batch(NamedTuple):
    features: Padded
    texts: Padded


def _padded_length(length: ArrayLike, steps_per_doubling: int) -> NDArray[np.float64]:
    """Round up to one of a few lengths: each new shape costs oneDNN 50 ms and 10 MB of compiled kernels."""
    length = np.maximum(length, 1)
    step = np.maximum(2 ** np.floor(np.log2(length)) / steps_per_doubling, 16)
    return np.ceil(length / step) * step


class Unusable(Exception):
    """Decoding an utterance has shown that it must be left out."""


class TrainingData:
    suits_workers = True

    def __init__(
        self, utterances: Sequence[Utterance], model: Model, recipe: Recipe, seed: int, left_out: LeftOut
    ) -> None:
        self.utterances = utterances
        self.cache = FeatureCache(recipe.features, recipe.training.cache_gigabytes)
        self.window = recipe.features.window
        self._model = model
        self._seed = seed
        self.left_out = left_out
        self._batch_frames = recipe.training.batch_seconds * FRAMES_PER_SECOND
        self._augmenter = Augmenter(recipe.augmentation, recipe.features)
        self._frames = np.array([utterance.seconds for utterance in utterances]) * FRAMES_PER_SECOND
        self._frame_steps, self._label_steps = (
            (_FRAME_STEPS, 2) if compiles_each_product(model.device) else (2 * _FRAME_STEPS, 16)
        )
        self._batches_per_step = recipe.training.batches_per_step
        self.fits_cache = self.cache.holds(self._frames.sum())
        self.splices = (
            recipe.augmentation.splice_probability > 0 and "ctc" in model.heads and not model.frozen_layers
        )
        self.use_cuts(())

    def use_cuts(self, cuts: Sequence[Cuts | None]) -> None:
        """One for each utterance, in order. Those beyond the end have none."""
        self.cuts = [*cuts, *[None] * (len(self.utterances) - len(cuts))]
        self._donors = [
            (each, found) for each, found in zip(self.utterances, self.cuts, strict=True) if found
        ]

    def steps(self, epoch: int) -> list[list[list[Planned]]]:
        """The batches of each update."""
        batches, count = self.plan(epoch), self._batches_per_step
        return [batches[start : start + count] for start in range(0, len(batches), count)]

    def largest(self, epoch: int) -> list[Planned]:
        """The batch that needs the most memory, which grows with frames times frames and labels."""

        def need(batch: list[Planned]) -> float:
            frames = self.window or self._frames[batch[0].utterance] * batch[0].stretch
            letters = max(len(self.utterances[each.utterance].text) for each in batch)
            return len(batch) * frames * (frames + _FRAMES_PER_LETTER * letters)

        return max(self.plan(epoch), key=need)

    def plan(self, epoch: int) -> list[list[Planned]]:
        random = np.random.default_rng([self._seed, epoch])
        stretches = self._augmenter.stretches(len(self._frames), random)
        frames = self._frames * stretches
        order = random.permutation(len(frames))  # Utterances that pad to one length meet at random.
        padded = _padded_length(frames[order], _FRAME_STEPS)
        if self.window:
            padded[:] = self.window
        batches = [order[batch].tolist() for batch in group_by_length(padded, self._batch_frames)]
        random.shuffle(batches)
        return [[Planned(index, stretches[index]) for index in batch] for batch in batches]

    def load(self, batch: Sequence[Planned], epoch: int, unusable: list[tuple[int, str]]) -> Batch | None:
        """Adds to `unusable` each utterance that turns out so, with the cause. None if that is all."""
        examples = []
        for planned in (each for each in batch if self.utterances[each.utterance] not in self.left_out):
            try:
                examples.append(self._augmented(planned, epoch))
            except Unusable as cause:
                unusable.append((planned.utterance, str(cause)))
        if not examples:
            return None
        random = np.random.default_rng([self._seed, epoch, batch[0].utterance, 1])
        if (
            random.random() < self._augmenter.config.join_probability
            and len(examples[0][0]) < _LONGEST_JOINED_FRAMES
        ):
            # One for all, so that it adds no padding.
            pause = int(_LONGEST_PAUSE_FRAMES * random.random() ** 2)
            pairs = (examples[start : start + 2] for start in range(0, len(examples), 2))
            examples = [example for pair in pairs for example in self._joined(pair, pause, random)]
        texts = [self._model.vocabulary.encode(text) for _, text in examples]
        return Batch(
            self.padded([frames for frames, _ in examples]),
            Padded.of_labels(texts, int(_padded_length(max(map(len, texts)), self._label_steps))),
        )

    def padded(self, features: Sequence[Features]) -> Padded:
        return Padded.of(features, int(_padded_length(max(map(len, features)), self._frame_steps)))

    def inputs(self, features: Padded) -> Padded:
        """What the part of the model that is trained takes for these features."""
        return features

    def _augmented(self, planned: Planned, epoch: int) -> Example:
        utterance = self.utterances[planned.utterance]
        (features, labels), text = self.read(utterance), utterance.text
        random = np.random.default_rng([self._seed, epoch, planned.utterance + 1])
        if (
            cuts := self.cuts[planned.utterance]
        ) and random.random() < self._augmenter.config.splice_probability:
            with suppress(Unusable):  # A file has gone since its words were found. Its own turn will say so.
                spliced, words = splice(((features, text), cuts), partial(self._donor, random), random)
                if self._fits(len(spliced), new_labels := self._model.vocabulary.encode(words)):
                    features, text, labels = spliced, words, new_labels
        frames = round(len(features) * planned.stretch)
        if not self._fits(frames, labels):
            frames = len(features)
        if random.random() < self._augmenter.config.silence_probability:
            features, text = self._augmenter.without_speech(features, random), ""
        return self._augmenter(features, frames, random), text

    def _donor(self, random: np.random.Generator) -> tuple[Example, Cuts]:
        utterance, cuts = self._donors[random.integers(len(self._donors))]
        return (self._features(utterance), utterance.text), cuts

    def _joined(self, examples: list[Example], pause: int, random: np.random.Generator) -> list[Example]:
        """The examples as one, if there are frames enough for the space between them."""
        first, *second = (frames for frames, _ in examples)
        features = np.concatenate([first, background(first, pause, random), *second])
        text = join_texts(*(text for _, text in examples))
        return (
            [(features, text)] if self._fits(len(features), self._model.vocabulary.encode(text)) else examples
        )

    def read(self, utterance: Utterance) -> tuple[Features, list[int]]:
        features, labels = self._features(utterance), self._model.vocabulary.encode(utterance.text)
        if not self._fits(len(features), labels):
            raise Unusable(TOO_FEW_FRAMES)
        return features, labels

    def _features(self, utterance: Utterance) -> Features:
        try:
            return self.cache.load(utterance)
        except UnnamedChannel as error:
            raise HarkenError(str(utterance.problem(error))) from None
        except HarkenError as error:
            raise Unusable(error) from None

    def _fits(self, frames: int, labels: Sequence[int]) -> bool:
        if self.window and frames > self.window + 2:  # Its last windows may hang over the end.
            return False
        return self._model.output_length(frames) >= self._model.frames_needed(labels)
