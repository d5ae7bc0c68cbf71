"""What training records each time it looks at dev."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Alignments = dict[str, NDArray[np.float16]]  # By head; each (labels, frames).


class DevFigures(NamedTuple):
    loss: float  # Per label.
    wer: float
    cer: float


@dataclass(frozen=True)
class Check:
    epoch: float
    steps: int
    seconds: float
    learning_rate: float
    train_loss: dict[str, float]  # By head, per label, since the check before.
    dev: dict[str, DevFigures]  # By head.
    alignments: Alignments

    def to_dict(self) -> dict[str, Any]:
        heads = {
            name: {
                "train_loss": self.train_loss.get(name),
                "dev_loss": dev.loss,
                "dev_wer": dev.wer,
                "dev_cer": dev.cer,
            }
            for name, dev in self.dev.items()
        }
        return {name: getattr(self, name) for name in ("epoch", "steps", "seconds", "learning_rate")} | heads
