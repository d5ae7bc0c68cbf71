"""Train and run end-to-end speech recognisers.

The public names load on first use, so that `harken --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harken.errors import HarkenError

if TYPE_CHECKING:
    from harken.recognizer.alignment import Alignment
    from harken.recognizer.evaluation import Evaluation
    from harken.recognizer.recognizer import Recognizer, load
    from harken.training.inspection import Inspection, check
    from harken.training.language_model import estimate_lm
    from harken.training.run import train
    from harken.transcript.transcript import Transcript

__all__ = [
    "Alignment",
    "Evaluation",
    "HarkenError",
    "Inspection",
    "Recognizer",
    "Transcript",
    "check",
    "estimate_lm",
    "load",
    "train",
]

_HOMES = {
    "Alignment": "recognizer.alignment",
    "Evaluation": "recognizer.evaluation",
    "Inspection": "training.inspection",
    "check": "training.inspection",
    "Recognizer": "recognizer.recognizer",
    "Transcript": "transcript.transcript",
    "estimate_lm": "training.language_model",
    "load": "recognizer.recognizer",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harken' has no attribute {name!r}")
    return getattr(import_module(f"harken.{_HOMES[name]}"), name)
