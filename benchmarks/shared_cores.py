"""A training epoch on AN4, on an idle machine and beside one busy process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import HERE, run_command


@contextmanager
def run_busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def time_epoch(corpus: Path, epoch_count: int) -> float:
    """Return the mean seconds of an epoch with its validation, without the first, which fills caches."""
    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "model")
        splits = [corpus / "train.jsonl", "--dev", corpus / "dev.jsonl"]
        run_command("train", *splits, "--out", model_directory, "--epochs", epoch_count)
        lines = (model_directory / "metrics.jsonl").read_text().splitlines()
    return float(np.diff([json.loads(line)["seconds"] for line in lines]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="the directory that holds an4/")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--baseline", type=Path, help="a checkout of a version to compare with")
    options = parser.parse_args()
    checkouts = {"baseline": options.baseline} if options.baseline else {}
    for name, checkout in (checkouts | {"harken": HERE.parent}).items():
        seconds = []
        for load in (nullcontext, run_busy_process):
            with patch.dict(os.environ, PYTHONPATH=str(checkout / "src")), load():
                seconds.append(time_epoch(options.speech / "an4", options.epochs))
        idle, busy = seconds
        print(f"{name}: {idle:.1f} s idle, {busy:.1f} s beside one process, {busy / idle:.2f}×", flush=True)


if __name__ == "__main__":
    main()
