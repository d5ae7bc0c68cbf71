"""The time and memory that `train` needs to reach its first step on a manifest of a million lines.

The lines repeat a real corpus, each time by another path.
"""

import argparse
import json
import os
import tempfile
import time
from itertools import cycle
from pathlib import Path

from harness import peak_gibibytes, run_side


def first_step(manifest: str, out: str, preset: str | None) -> tuple[float, float]:
    started = time.perf_counter()
    import harken
    from harken.training.trainer import Trainer

    def stop(*_: object) -> None:
        raise InterruptedError

    Trainer.rehearse = stop  # The first thing that training does.
    try:
        harken.train(manifest, out, preset=preset)
    except InterruptedError:
        return time.perf_counter() - started, peak_gibibytes()
    raise AssertionError("There was no step.")


def main() -> None:
    from harken.corpus.reading import Reader

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--preset")
    options = parser.parse_args()
    utterances = Reader().read(options.manifest)
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "all.jsonl").open("w") as manifest:
        for number, each in zip(range(options.lines), cycle(utterances)):
            copy = number // len(utterances)
            if number % len(utterances) == 0:
                Path(scratch, f"copy-{copy}").symlink_to(options.manifest.parent.resolve())
            name = f"copy-{copy}/{os.path.relpath(each.file, options.manifest.parent)}"
            line = {
                "audio_filepath": name,
                "duration": each.seconds,
                "text": each.text,
                "speaker": f"{copy}-{each.speaker}",
            }
            print(json.dumps(line), file=manifest)
        manifest.flush()
        os.environ["HARKEN_CACHE"] = f"{scratch}/cache"
        seconds, peak = run_side(
            None,
            "large_corpus",
            "first_step",
            manifest=manifest.name,
            out=f"{scratch}/model",
            preset=options.preset,
        )
    print(f"{options.lines:,} lines: first step after {seconds:.1f} s, peak {peak:.2f} GiB")


if __name__ == "__main__":
    main()
