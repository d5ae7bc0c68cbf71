"""The experiments of Kim, Hori and Watanabe (2017): train what has no result yet, then write the report.

Give --speech for AN4, clean and in noise, and LibriSpeech; or --corpus for others, such as WSJ.
"""

import base64
import io
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.image import imsave
from monotonicity import alignments, monotonicity
from noise import with_noise
from paper_report import SYSTEMS, write_report
from runs import HERE, Result, arguments, complete, errors_of

import harken
from harken.corpus.reading import Reader
from harken.corpus.split import sample_up_to
from harken.files import write_whole
from harken.model.model import Model
from harken.report.history import Check

SPLITS = ("train", "dev", "test")
_WATCHED_SECONDS = 100  # Of dev, for the monotonicity.
_LONG_EPOCHS = 6
_LONG_BATCHES = {"training.batch_seconds": 100}  # As many utterances as in one of AN4's.


class Condition(NamedTuple):
    corpora: Sequence[Path]  # Train, dev and, if it is to be scored, test.
    epochs: int
    settings: dict[str, Any]


def run(
    condition: Condition, settings: dict[str, Any], seed: int, config: Path | None, folder: Path
) -> Result:
    train, dev, *test = condition.corpora
    watched = [
        each for each in sample_up_to(Reader().read(dev, "dev"), _WATCHED_SECONDS) if len(each.text) > 1
    ]
    shown = int(np.argsort([each.seconds for each in watched])[3 * len(watched) // 4])

    def watch(check: Check, model: Model) -> None:
        figures = check.to_dict()
        if "attention" in model.heads:
            weights = alignments(model, watched)
            figures["monotonicity"] = np.mean([*map(monotonicity, weights)])
            if seed == 0 and settings["ctc_weight"] in (0, 0.2) and len(settings) == 1:
                figures["alignment"] = _picture(weights[shown])
        write_whole(folder / f"epoch-{check.epoch:04.0f}.json", json.dumps(figures))

    recognizer = harken.train(
        train, folder, dev=dev, preset="paper", config=config, settings=condition.settings | settings,
        epochs=condition.epochs, seed=seed, on_check=watch,
    )  # fmt: skip
    rounded = partial(json.loads, parse_float=lambda number: float(f"{float(number):.4g}"))
    result = {"epochs": [rounded(path.read_text()) for path in sorted(folder.glob("epoch-*.json"))]}
    for split, corpus in zip(("dev", "test"), (dev, *test), strict=True) if test else ():
        result[split] = errors_of(recognizer.evaluate(corpus))
        if len(recognizer.model.heads) > 1:
            result[f"{split}, joint"] = errors_of(recognizer.evaluate(corpus, decode="joint"))
    return result


def _picture(weights: np.ndarray) -> str:
    """A PNG of eight greys. The root keeps weight that is spread over many frames visible."""
    greys = np.round(7 * np.sqrt(weights / weights.max())) / 7
    imsave(content := io.BytesIO(), greys, cmap="gray", vmin=0, vmax=1, metadata={"Software": None})
    return base64.b64encode(content.getvalue()).decode()


def main() -> None:
    parser = arguments(__doc__, "paper")
    parser.add_argument("--speech", type=Path, help="the folder that holds an4/, noise/ and librispeech/")
    parser.add_argument(
        "--corpus", nargs=4, action="append", default=[], metavar=("NAME", "TRAIN", "DEV", "TEST")
    )
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--config", type=Path, help="changes to the preset; with --speech, paper.toml")
    options = parser.parse_args()
    if bool(options.speech) == bool(options.corpus):
        parser.error("give either --speech or --corpus")
    if options.corpus and options.results == parser.get_default("results"):
        parser.error("give --results a folder for these corpora")
    conditions = {
        name: Condition([*map(Path, corpora)], options.epochs, {}) for name, *corpora in options.corpus
    }
    if speech := options.speech:
        options.config = options.config or HERE / "paper.toml"
        clean = [speech / "an4" / f"{split}.jsonl" for split in SPLITS]
        noisy = [
            with_noise(corpus, speech / "noise" / noise, options.work / f"noisy-{corpus.stem}")
            for corpus, noise in zip(clean, ("train", "train", "test"), strict=True)
        ]
        long = [speech / "librispeech" / f"{split}.jsonl" for split in SPLITS[:2]]
        conditions = {
            "clean": Condition(clean, options.epochs, {}),
            "noisy": Condition(noisy, options.epochs, {}),
        }
        conditions["librispeech"] = Condition(long, _LONG_EPOCHS, _LONG_BATCHES)
    runs = {
        f"{name}-{system}-{seed}": partial(run, condition, settings, seed, options.config)
        for seed in range(3)
        for name, condition in conditions.items()
        for system, (_, settings, seeds) in SYSTEMS.items()
        if (
            seed < seeds if len(condition.corpora) == 3 else seed == 0 and system in ("location", "joint_0.2")
        )
    }
    write_report(complete(runs, options), options.results)


if __name__ == "__main__":
    main()
