"""What each process that training/test_team.py starts does."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from helpers import SMALL_ENOUGH
from safetensors.torch import save_file

import harken
from harken.settings import flatten
from harken.training.trainer import Trainer

# With no dropout, and an optimiser that does not magnify rounding errors.
SETTINGS = flatten(SMALL_ENOUGH) | {
    "encoder.dropout": 0,
    "attention.dropout": 0,
    "transducer.dropout": 0,
    "training.batch_seconds": 4,
    "training.optimizer": "adadelta",
    "training.learning_rate": 1,
    "training.weight_decay": 0,
    "training.average": False,
    "search.beam": 1,
}


def main(corpus, trained, folder):
    rank = int(os.environ["RANK"])

    def train(name, settings=(), corpus=corpus, **options):
        settings = dict(settings) if "start_from" in options else SETTINGS | dict(settings)
        model = harken.train(
            corpus, folder / name, settings=settings, device="cpu", **{"epochs": 2} | options
        ).model
        save_file(
            {name: each.contiguous() for name, each in model.state_dict().items()},
            folder / f"{name}-{rank}.safetensors",
        )

    train("whole")
    train("whole")
    train("halves", {"training.batches_per_step": 1})
    train("accumulated", {"training.batches_per_step": 4, "training.workers": 1})
    with (
        patch("harken.training.word_finding._FIRST_EPOCH", 1),
        patch("harken.training.splicing._LEAST_LOG_PROB", -1e9),
    ):
        train("spliced", {"training.batches_per_step": 1})
    train("skipping", {"training.batch_seconds": 0.1}, folder / "flawed", dev=corpus, epochs=1)
    train("adapted", {"adaptation.layers": 1}, start_from=trained, epochs=1)
    timed = {"encoder.dropout": 0.1, "encoder.convolution_norm": "batch", "training.optimizer": "muon"}
    timed |= {"training.learning_rate": 0.005, "training.average": True, "transducer.width": 8}
    train("timed", timed, epochs=None, minutes=0.1)

    step, steps = Trainer.step, iter(range(1, 99))

    def stopping(*arguments):
        if next(steps) == 3 and rank == 1:
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments)

    with patch.object(Trainer, "step", stopping), suppress(SystemExit):
        train("resumed")
    if rank == 0:
        shutil.copytree(folder / "resumed", folder / "stopped")
    train("resumed")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
