"""Time and peak memory at the usual size of corpus, recording, vocabulary and beam, and at ten times that."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from an4_model import search_options, test_set, trained_model, widened
from harness import empty_cache, peak_gibibytes, run_side, timed, write_wav

import harken
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.model.folder import save_model


def transcribe(model: str, paths: list[str], beam: int = 10) -> tuple[float, float]:
    recognizer = harken.load(model, device="cpu", quiet=True)
    recognizer.transcribe(np.zeros(16_000, np.float32), sample_rate=16_000, vad=False)
    return timed(recognizer.transcribe, paths, beam=beam)[0], peak_gibibytes()


def train(corpus: str, dev: str, out: str) -> tuple[float, float]:
    return timed(harken.train, corpus, out, dev=dev, preset="joint", epochs=1, device="cpu")[
        0
    ], peak_gibibytes()


def jobs(speech: Path, folder: Path, scratch: Path, times: int) -> dict[str, tuple[str, dict[str, Any]]]:
    utterances, model = test_set(speech)[::2], str(folder)
    paths = [str(each.audio) for each in utterances]
    write_wav(recording := scratch / "long.wav", np.concatenate([each.read() for each in utterances] * times))
    save_model(widened(trained_model(speech, folder), 500 * times), scratch / "wide")
    write_manifest(scratch / "train.jsonl", Reader().read(speech / "an4/train.jsonl")[:840][:: 10 // times])
    write_manifest(scratch / "dev.jsonl", [replace(utterances[-1], id="dev")])
    training = {
        name: str(scratch / file)
        for name, file in (("corpus", "train.jsonl"), ("dev", "dev.jsonl"), ("out", "out"))
    }
    return {
        "A training epoch, 84 utterances": ("train", training),
        "65 files": ("transcribe", {"model": model, "paths": paths * times}),
        "A recording of 3 minutes": ("transcribe", {"model": model, "paths": [str(recording)]}),
        "A vocabulary of 500": ("transcribe", {"model": str(scratch / "wide"), "paths": paths}),
        "A beam of 10": ("transcribe", {"model": model, "paths": paths, "beam": 10 * times}),
    }


def main() -> None:
    options = search_options(__doc__)
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as scratch, empty_cache():
            for name, (function, inputs) in jobs(options.speech, options.model, Path(scratch), times).items():
                seconds, peak = run_side(None, "scaling", function, **inputs)
                print(f"{name}, × {times}: {seconds:.1f} s, {peak:.2f} GiB", flush=True)


if __name__ == "__main__":
    main()
