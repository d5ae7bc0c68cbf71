"""A directory as the transformers library saves one, and the steps that all families share in reading it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harken.audio.samples import SAMPLE_RATE
from harken.errors import HarkenError
from harken.files import read_json
from harken.model.folder import CONFIG, WEIGHTS, read_weights
from harken.text.vocabulary import Vocabulary

INDEX = f"{WEIGHTS}.index.json"
GENERATION_CONFIG = "generation_config.json"
PREPROCESSOR_CONFIG = "preprocessor_config.json"
PROCESSOR_CONFIG = "processor_config.json"
# A model that has heard thousands of hours gains little from a beam, and knows much of the language itself.
SEARCH: dict[str, Any] = {"beam": 1, "vad": True, "least_confidence": 0.55, "lm_weight": 0.2, "word_bonus": 0}

Weights = dict[str, Tensor]


class Converted(NamedTuple):
    config: dict[str, Any]
    vocabulary: Vocabulary
    weights: Weights


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = read_json(folder / CONFIG)
        self.notices: list[str] = []  # Sentences about the checkpoint's settings, to show to the user.
        self.require_values(self.config, {"quantization_config": [None], "transformers_weights": [None]})
        if (folder / "adapter_config.json").is_file():
            raise HarkenError(
                f"{folder} has an adapter_config.json, and harken does not apply PEFT adapters."
                " Merge the adapter with merge_and_unload, and save the model to a new directory."
            )

    def optional(self, name: str) -> dict[str, Any]:
        return read_json(self.folder / name) if (self.folder / name).is_file() else {}

    def require_values(self, settings: Mapping[str, Any], supported: Mapping[str, list[Any]]) -> None:
        """Raise if a key of `supported` has a value in `settings` that is not in its list."""
        for key, values in supported.items():
            if key in settings and settings[key] not in values:
                usable = " or ".join(repr(value) for value in values if value is not None)
                raise HarkenError(
                    f"{self.folder} sets {key}={settings[key]!r:.80}, which harken does not support"
                    + (f" (only {usable})." if usable else ".")
                )

    @cached_property
    def generation(self) -> dict[str, Any]:
        """The generation settings that are not null. Older checkpoints have them in config.json."""
        has_file = (self.folder / GENERATION_CONFIG).is_file()
        settings = self.optional(GENERATION_CONFIG) if has_file else self.config
        return {key: value for key, value in settings.items() if value is not None}

    @cached_property
    def preprocessor(self) -> dict[str, Any]:
        processor = self.optional(PROCESSOR_CONFIG)
        nested = processor.get("feature_extractor") or processor.get("audio_processor")
        settings = nested or self.optional(PREPROCESSOR_CONFIG)
        self.require_values(settings, {"sampling_rate": [SAMPLE_RATE]})
        return settings

    @cached_property
    def tensors(self) -> Weights:
        tensors: Weights = {}
        for filename in list_weight_files(self.folder):
            if not (self.folder / filename).is_file():
                raise HarkenError(describe_missing_weights(str(self.folder), filename))
            tensors |= read_weights(self.folder / filename)
        return tensors

    def layers(self, ours: str, theirs: str, names: Mapping[str, str | list[str]]) -> Weights:
        """Each layer's weight and bias under our name. Several are joined, and a missing bias is zero."""
        weights = {}
        for name, sources in names.items():
            parts = [theirs + source for source in ([sources] if isinstance(sources, str) else sources)]
            matrices = [self.tensors[f"{part}.weight"] for part in parts]
            biases = [
                self.tensors.get(f"{part}.bias", matrix.new_zeros(len(matrix)))
                for part, matrix in zip(parts, matrices, strict=True)
            ]
            weights[f"{ours}{name}.weight"] = torch.cat(matrices) if len(parts) > 1 else matrices[0]
            weights[f"{ours}{name}.bias"] = torch.cat(biases)
        return weights


def front_end(width: int, mean: float = 0, spread: float = 1) -> Weights:
    return {
        "front_end.mean": torch.full((width,), float(mean)),
        "front_end.spread": torch.full((width,), float(spread)),
    }


def list_weight_files(directory: Path) -> list[str]:
    """Return the names of the weight files. As in transformers, one file is preferred to shards."""
    if (directory / WEIGHTS).is_file() or not (directory / INDEX).is_file():
        return [WEIGHTS]
    return sorted({Path(filename).name for filename in read_json(directory / INDEX)["weight_map"].values()})


def describe_missing_weights(model: str, filename: str = WEIGHTS) -> str:
    return (
        f"{model} has no {filename}. Harken does not open .bin or .nemo files, which can run code."
        " If you trust one, load it in transformers and write a directory with save_pretrained."
    )
