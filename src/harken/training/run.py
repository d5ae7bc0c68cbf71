"""`train`: from a corpus to a model folder."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harken.corpus.reading import Reader
from harken.display import Display
from harken.files import PathLike
from harken.kernels.process import tune_process_for_training
from harken.model.folder import load_model
from harken.model.model import Model
from harken.recognizer.recognizer import Recognizer
from harken.report.history import Check
from harken.training.beginning import begin
from harken.training.completion import complete
from harken.training.diagnosis import Diagnosis
from harken.training.out_folder import OutFolder
from harken.training.request import Request
from harken.training.team import Team


def train(
    corpus: PathLike,
    out: PathLike,
    *,
    dev: PathLike | None = None,
    tier: str | Sequence[str] | None = None,
    channel: int | str | None = None,
    preset: str | None = None,
    start_from: PathLike | None = None,
    language: str | None = None,
    lexicon: PathLike | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    ctc_weight: float | None = None,
    seed: int = 0,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
    on_check: Callable[[Check, Model], None] | None = None,
    started: float | None = None,
) -> Recognizer:
    """Train a recogniser on a corpus, save it in the folder `out`, and return it. The same call resumes.

    The preset, or the model `start_from`, is changed by the TOML file `config`, then by `settings`, then by
    `ctc_weight`. `minutes` is wall time, counted from `started` (a reading of time.monotonic) or this call.
    `on_check` is given each look at dev, and the model as it is then, which it must not change.
    """
    started = started or time.monotonic()
    team = Team.join(device, threads)
    display = Display(quiet, mute=not team.leads)
    request = Request(
        corpus, dev, Reader(display, tier, channel), preset, start_from, language, lexicon,
        minutes, epochs, seed, config, settings, ctc_weight, on_check,
    )  # fmt: skip
    recognizer, diagnosis = run_training(request, out, team, started)
    if diagnosis is not None:
        display.warn(diagnosis.format_text())
    return recognizer


def run_training(
    request: Request, out: PathLike, team: Team, started: float
) -> tuple[Recognizer, Diagnosis | None]:
    """Return the trained model and, if it has learned too little, a diagnosis for the caller to show."""
    tune_process_for_training()
    folder = OutFolder(Path(out), splits_dev=request.dev is None)
    display = request.reader.display
    diagnosis = None
    with ExitStack() as held:
        beginning = begin(request, folder, team, held)
        if beginning is None:
            display.warn(f"{out} already holds the model of this very run, so there is nothing to do.")
            model = load_model(folder.path).to(team.device)
        else:
            model, diagnosis = complete(beginning, folder, started)
    team.leave()
    return Recognizer(model, str(out), display), diagnosis
