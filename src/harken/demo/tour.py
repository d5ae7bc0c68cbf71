"""The demo: make a corpus, train on it, and compare the searches."""

from itertools import count
from pathlib import Path
from typing import NamedTuple

from harken.corpus.reading import Reader
from harken.demo.corpus import make_corpus
from harken.display import Display
from harken.files import check_unused
from harken.kernels.device import choose_device
from harken.recognizer.evaluation import Evaluation
from harken.training.diagnosis import Diagnosis
from harken.training.out_folder import REPORT
from harken.training.request import Request, check_length
from harken.training.run import run_training
from harken.training.team import Team


class Tour(NamedTuple):
    evaluations: list[Evaluation]
    unheard_voices: int
    report: Path
    diagnosis: Diagnosis | None  # If the model has learned too little.


def run_tour(
    out: Path | None, minutes: float, started: float, *, device: str | None, threads: int | None, quiet: bool
) -> Tour:
    check_length(minutes, None)
    chosen_device = choose_device(device, threads)
    if out is None:
        names = (Path("harken-demo" if number == 1 else f"harken-demo-{number}") for number in count(1))
        out = next(name for name in names if not name.exists())
    check_unused(out, "The demo")
    display = Display(quiet)
    display.say(f"Making a corpus of synthetic speech with espeak-ng, in {out / 'corpus'}.")
    test = make_corpus(out / "corpus", display)["test"]
    request = Request(
        out / "corpus" / "train.jsonl",
        out / "corpus" / "dev.jsonl",
        Reader(display),
        "joint",
        minutes=minutes,
    )
    recognizer, diagnosis = run_training(request, out / "model", Team(chosen_device), started)
    evaluations = [recognizer.evaluate(test, decode=search) for search in ("ctc", "attention", "joint")]
    return Tour(
        evaluations, len({utterance.speaker for utterance in test}), out / "model" / REPORT, diagnosis
    )
