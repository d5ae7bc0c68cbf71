"""`harken demo`"""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from harken.cli.options import Device, Quiet, Threads


def demo(
    out: Annotated[Path | None, Option(help="A new folder for it all. Default: harken-demo.")] = None,
    minutes: Annotated[float, Option(help="Wall time for making the corpus and training.")] = 2.5,
    device: Device = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Train on synthetic speech, then compare the searches on voices that the model has not heard."""
    started = time.monotonic()
    from harken.demo.tour import run_tour
    from harken.training.diagnosis import is_unusable

    tour = run_tour(out, minutes, started, device=device, threads=threads, quiet=quiet)
    last = tour.evaluations[-1]
    if tour.diagnosis is not None:
        print("Training did not get far enough, so these figures do not show what the searches can do.")
    print(
        f"Synthetic speech: {len(last.utterances)} test utterances in {tour.unheard_voices} unheard voices."
        " Real speech is harder.\n"
    )
    print(f"{'Search':36}{'WER':>7}{'CER':>8}")
    for evaluation in tour.evaluations:
        print(f"{evaluation.search:36}{evaluation.wer:6.1f}%{evaluation.cer:7.1f}%")
    if tour.diagnosis is not None:
        print(f"\n{tour.diagnosis.format_text()}\n\nReport: {tour.report}")
        return
    for evaluation in filter(is_unusable, tour.evaluations):
        print(
            f"\nThe model has learned too little for the search '{evaluation.search}'."
            f" Run the demo again with --minutes {2 * minutes:g}, on an idle machine."
        )
    print(f"\nSaid:   {last.utterances[0].text}\nHeard:  {last.hypotheses[0]}")
    print(
        f"\nReport: {tour.report}\nTry:    harken transcribe {last.utterances[0].audio} --model {last.model}"
    )
