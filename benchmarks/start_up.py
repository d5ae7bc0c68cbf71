"""Time a new process that transcribes one short clip with a small model, beside importing torch."""

import statistics
import subprocess
import sys

from an4_model import search_options, test_set, trained_model
from harness import timed

ROUNDS = 7


def main() -> None:
    options = search_options(__doc__)
    trained_model(options.speech, options.model)
    utterances = test_set(options.speech)
    clip, model = str(utterances[len(utterances) // 2].audio), str(options.model)
    program = "import harken, sys; print(harken.load(sys.argv[1]).transcribe(sys.argv[2]).text)"
    commands = {
        "import torch": ["-c", "import torch"],
        "harken transcribe": ["-m", "harken", "transcribe", clip, "--model", model],
        "harken.load().transcribe()": ["-c", program, model, clip],
        "harken --help": ["-m", "harken", "--help"],
    }
    rounds = [
        [
            timed(subprocess.run, [sys.executable, *each], capture_output=True, check=True)[0]
            for each in commands.values()
        ]
        for _ in range(ROUNDS)
    ]
    medians = [*map(statistics.median, zip(*rounds, strict=True))]
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f} times the first")


if __name__ == "__main__":
    main()
