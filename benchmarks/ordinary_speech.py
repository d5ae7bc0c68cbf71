"""WER and time on ordinary speech, for this checkout and an earlier one, in alternating runs."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import HERE, timed
from lost_speech import PAIR_MODELS

import harken
from harken.corpus.reading import Reader
from harken.text.error_rates import word_error_rate
from harken.text.scoring import normalized


def serve_requests(model: str, manifest: str, stride: str) -> None:
    """For each method name on standard input, run it on the corpus and print its seconds and texts."""
    recognizer = harken.load(model, quiet=True)
    utterances = list(Reader().read(Path(manifest))[:: int(stride)])
    recognizer.transcribe(utterances[:2])
    print(flush=True)
    for line in sys.stdin:
        if line.strip() == "evaluate":
            seconds, evaluation = timed(recognizer.evaluate, utterances)
            texts = evaluation.hypotheses
        else:
            seconds, transcripts = timed(recognizer.transcribe, utterances)
            texts = [transcript.text for transcript in transcripts]
        print(json.dumps([seconds, texts]), flush=True)


def start_worker(checkout: Path, *arguments: object) -> subprocess.Popen[str]:
    code = "import sys, ordinary_speech; ordinary_speech.serve_requests(*sys.argv[1:])"
    worker = subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), str(checkout / "src")])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    worker.stdout.readline()
    return worker


def request_run(worker: subprocess.Popen[str], method: str) -> Any:
    print(method, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("baseline", type=Path, help="a checkout of the version to compare with")
    parser.add_argument("--models", nargs="+", default=PAIR_MODELS)
    parser.add_argument("--methods", nargs="+", default=["transcribe", "evaluate"])
    parser.add_argument("--every", type=int, default=10, help="take every nth utterance")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest run counts")
    options = parser.parse_args()
    references = [utterance.text for utterance in Reader().read(options.manifest)[:: options.every]]
    for model in options.models:
        arguments = (model, options.manifest, options.every)
        with start_worker(options.baseline, *arguments) as old, start_worker(HERE.parent, *arguments) as new:
            for method in options.methods:
                runs = [
                    [request_run(worker, method) for worker in (old, new)] for _ in range(options.repeats)
                ]
                (old_seconds, old_texts), (new_seconds, new_texts) = map(min, zip(*runs, strict=True))
                old_wer, new_wer = (
                    word_error_rate(*normalized(references, texts, "english")).percent
                    for texts in (old_texts, new_texts)
                )
                print(
                    f"{model}, {method}, {len(references)} utterances: WER {old_wer:.2f}% -> {new_wer:.2f}%,"
                    f" {old_seconds:.2f} s -> {new_seconds:.2f} s ({new_seconds / old_seconds - 1:+.1%})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
