"""How much of a pretrained model can be trained in the time and the memory."""

from collections.abc import Sequence

import torch

from harken.corpus.utterance import Utterance, total_seconds
from harken.kernels.device import (
    choose_dtype,
    memory_bytes,
    training_operations_per_second,
)
from harken.training.frozen import frozen_precision
from harken.training.recipe import Recipe

_LEAST_EPOCHS = 8  # Training fewer layers is better than making fewer passes than this.
_MINUTES_IF_UNTIMED = 60
_FROZEN_COST, _FROZEN_COST_IN_INT8 = 0.3, 0.13  # Of running a frozen layer, against training it.
_BYTES_PER_WEIGHT = 40  # Itself, its gradient, Adam's moments, the best and mean copies, and activations.


class Budget:
    """What the machine can do in the time, counted in epochs of training one of the encoder's layers."""

    def __init__(
        self, recipe: Recipe, utterances: Sequence[Utterance], device: torch.device, minutes: float | None
    ) -> None:
        with torch.device("meta"):
            encoder = recipe.encoder.build(recipe.features.output_width)
        weights = sum(weight.numel() for weight in encoder.parameters()) / recipe.encoder.layers  # In each.
        seconds = (
            len(utterances) * recipe.longest_seconds if recipe.features.window else total_seconds(utterances)
        )
        operations = 6 * weights * seconds / (recipe.frame_seconds * recipe.upsampling)
        speed = training_operations_per_second(device, choose_dtype(device, recipe.training.precision))
        self._layer_epochs = speed * 60 * (minutes or _MINUTES_IF_UNTIMED) / operations
        self._frozen_cost = (
            _FROZEN_COST_IN_INT8 if frozen_precision(recipe, device) == "int8" else _FROZEN_COST
        )
        self._layers_in_memory = memory_bytes(device) / 2 / (_BYTES_PER_WEIGHT * weights)

    def trained_layers(self, epochs: int | None) -> int:
        """How many fit in half the memory and can make enough passes."""
        return int(min(self._layer_epochs / (epochs or _LEAST_EPOCHS), self._layers_in_memory))

    def copies(self, frozen_layers: int, share: float) -> int:
        """How often the frozen layers can be run in that share of the time."""
        return min(
            1000, max(1, int(share * self._layer_epochs / (self._frozen_cost * max(frozen_layers, 1))))
        )
