"""Training only the top of a model, on the rest's output, which is worked out once."""

import random
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from harken.corpus.batches import Padded
from harken.corpus.cache import cache_capacity
from harken.corpus.utterance import Utterance
from harken.files import cache_folder
from harken.kernels.device import (
    InferencePrecision,
    choose_inference_precision,
    processes_here,
)
from harken.model.model import Model
from harken.training.corpora import LeftOut
from harken.training.data import Batch, Planned, TrainingData
from harken.training.recipe import Recipe


class _Stored(NamedTuple):
    offset: int
    shape: torch.Size
    lengths: Tensor
    texts: Padded


class FrozenData(TrainingData):
    """Epochs take turns among a few sets of augmented batches, whose frozen part is run only once."""

    suits_workers = False  # Loading runs the model.

    def __init__(
        self, utterances: Sequence[Utterance], model: Model, recipe: Recipe, seed: int, left_out: LeftOut
    ) -> None:
        super().__init__(utterances, model, recipe, seed, left_out)
        assert recipe.adaptation is not None and recipe.adaptation.copies is not None
        self._copies = recipe.adaptation.copies
        precision = frozen_precision(recipe, model.device)
        self._frozen = Model.of(recipe, model.vocabulary, model.state_dict()).in_precision(precision)
        self._stored: dict[tuple[int, ...], _Stored] = {}
        self._size, self._most_bytes = 0, cache_capacity(recipe.training.cache_gigabytes) / processes_here()
        # It has no name, so it is private, and it is gone however the run ends.
        self._file = None
        with suppress(OSError):
            self._file = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    def plan(self, epoch: int) -> list[list[Planned]]:
        return super().plan(epoch % self._copies)

    def steps(self, epoch: int) -> list[list[list[Planned]]]:
        """Shuffled whole, so that a batch always goes to the process that has it stored."""
        steps = super().steps(epoch)
        random.Random(f"{self._seed} {epoch}").shuffle(steps)
        return steps

    def load(self, batch: Sequence[Planned], epoch: int, unusable: list[tuple[int, str]]) -> Batch | None:
        copy = epoch % self._copies
        key = (copy, batch[0].utterance, len(batch))
        if self._file and (stored := self._stored.get(key)):
            frames = torch.empty(stored.shape, dtype=torch.bfloat16)
            self._file.seek(stored.offset)
            self._file.readinto(_bytes_of(frames))
            return Batch(Padded(frames, stored.lengths), stored.texts)
        if (loaded := super().load(batch, copy, unusable)) is None:
            return None
        frames, lengths = self.inputs(loaded.features)
        if self._file and self._size + frames.nbytes <= self._most_bytes:
            with suppress(OSError):  # A full disk costs speed, not the run.
                self._file.seek(self._size)
                if self._file.write(_bytes_of(frames)) == frames.nbytes:
                    self._stored[key] = _Stored(self._size, frames.shape, lengths, loaded.texts)
                    self._size += frames.nbytes
        return Batch(Padded(frames, lengths), loaded.texts)

    @torch.no_grad()
    def inputs(self, features: Padded) -> Padded:
        frames, lengths = self._frozen.encode(features, slice(self._model.frozen_layers))
        return Padded(frames.to("cpu", torch.bfloat16).contiguous(), lengths.cpu())


def frozen_precision(recipe: Recipe, device: torch.device) -> InferencePrecision:
    asked = "float32" if recipe.training.precision == "float32" else "auto"
    return choose_inference_precision(device, asked, recipe.lowest_precision)


def _bytes_of(frames: Tensor) -> memoryview:
    return frames.flatten().view(torch.uint8).numpy().data
