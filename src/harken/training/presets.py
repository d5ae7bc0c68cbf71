"""Named recipes, and the choices made for a user who names none."""

from typing import Any

from harken.errors import HarkenError
from harken.training.recipe import Recipe

_PAPER = {
    "features": {"mels": 40, "deltas": True, "normalization": "corpus"},
    "encoder": {"kind": "lstm", "layers": 4, "width": 320, "subsampling": 4},
    "ctc_weight": 0.2,
    "attention": {"kind": "lstm", "width": 320, "scoring": "location", "sharpening": 2},
    "search": {
        "decode": "attention",
        "beam": 20,
        "length_bonus": 0.1,
        "end_margin": None,
        "ctc_best_path": True,
    },
    "training": {
        "optimizer": "adadelta",
        "learning_rate": 1,
        "schedule": "constant",
        "weight_decay": 0,
        "uniform_init": 0.1,
        "average": False,
        "precision": "float32",
    },
}

_JOINT = {
    "features": {"mels": 64, "normalize_peak": True},
    "attention": {"label_smoothing": 0.1, "dropout": 0.1},
    "augmentation": {
        "speed": 0.15,
        "frequency_warp": 0.08,
        "frequency_masks": 2,
        "time_masks_per_second": 1,
        "noise_probability": 0.2,
        "silence_probability": 0.015,
    },
}

# From a few hours, a decoder is slow to learn where to look and quick to learn the texts by heart.
# A transducer is neither, so it makes the first pass, and the other two heads rerank its list.
_SMALL = {
    "encoder": {"kernel": 9},
    "transducer": {"durations": (1,)},
    "augmentation": {"splice_probability": 0.6},
    "search": {"decode": "rescore"},
}

_MEDIUM = {
    "features": {"mels": 80},
    "encoder": {"layers": 10, "width": 256, "feed_forward": 1024, "stem_channels": 64},
    "attention": {"layers": 2, "width": 256, "feed_forward": 1024},
    "vocabulary": {"units": "word_pieces", "pieces": 500},
    "training": {"batch_seconds": 160, "learning_rate": 2e-3},
}

_LARGE = {
    "encoder": {
        "layers": 16,
        "width": 512,
        "heads": 8,
        "feed_forward": 2048,
        "stem_channels": 128,
        "sublayers": ("half_feed_forward", "convolution", "attention", "half_feed_forward"),
    },
    "attention": {"layers": 4, "width": 512, "heads": 8, "feed_forward": 2048},
    "vocabulary": {"pieces": 2000},
    "training": {"batch_seconds": 400, "learning_rate": 1e-3},
}

_LAS = {
    "encoder": {"kind": "lstm", "layers": 4, "width": 128, "subsampling": 8, "pyramid": True, "dropout": 0.1},
    "ctc_weight": 0,
    "attention": {
        "kind": "lstm",
        "width": 192,
        "scoring_width": 96,
        "location_reach": 15,
        "label_smoothing": 0.1,
        "dropout": 0.1,
    },
}

# Exported transducers spell at most one label per frame, so this one is trained that way.
_TRANSDUCER = {"attention": None, "transducer": {"durations": (1,)}}

_STREAMING = {
    "features": {"normalization": "running", "normalize_peak": False, "tail": 24},
    "encoder": {"causal": True},
    "augmentation": {"join_probability": 0.5},
}

# Each preset is a series of changes to the defaults.
PRESETS: dict[str, list[dict[str, Any]]] = {
    "paper": [_PAPER],
    "small": [_JOINT, _SMALL],
    "joint": [_JOINT],
    "medium": [_JOINT, _MEDIUM],
    "large": [_JOINT, _MEDIUM, _LARGE],
    "las": [_JOINT, _LAS],
    "transducer": [_JOINT, _TRANSDUCER],
    "streaming": [_JOINT, _TRANSDUCER, _STREAMING],
}


def preset_recipe(name: str) -> Recipe:
    if name not in PRESETS:
        raise HarkenError(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    recipe = Recipe()
    for changes in PRESETS[name]:
        recipe = recipe.changed(changes)
    return recipe


def preset_for(hours: float) -> str:
    return "small" if hours < 20 else "medium" if hours < 300 else "large"


def epochs_for(hours: float) -> int:
    """More audio needs fewer passes, though more work in all."""
    return round(min(max(80 / hours**0.5, 15), 200))
