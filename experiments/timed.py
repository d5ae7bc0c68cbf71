"""Tables of error rates. These two are trained against the clock, so leave the machine to them:

lecture: each kind of model, at equal time.
record: the defaults on AN4 with three seeds, and on other corpora.

These two may share the machine:

refinements: what each adds to Listen, Attend and Spell, at equal epochs.
sizes: `harken train` with no options at all, on a few minutes of audio.
"""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from runs import Result, arguments, complete, errors_of, table, with_spread

import harken
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.corpus.split import sample_up_to
from harken.files import write_whole


class Row(NamedTuple):
    title: str
    training: dict[str, Any]
    search: dict[str, Any] = {}  # noqa: RUF012
    corpus: str = "an4"
    minutes: float | None = 3  # None leaves the length, and the dev set, to harken.
    epochs: int | None = None  # In place of minutes.
    seeds: int = 1
    audio_minutes: float = math.inf
    model_of: str | None = None  # Another row that is trained the same way, so that it is trained once.


def _las(title: str, settings: dict[str, Any]) -> Row:
    """The preset without its label smoothing, and then with one change.

    A shorter run ends before attention has aligned, and so shows only which change aligns soonest.
    """
    training = {"preset": "las", "settings": {"attention.label_smoothing": 0} | settings}
    return Row(title, training, minutes=None, epochs=20)


_PLAIN = _las("None", {})

TABLES = {
    "lecture": {
        "Models": {
            "ctc": Row("CTC", {"preset": "joint", "ctc_weight": 1}),
            "transducer": Row("Transducer", {"preset": "transducer"}, {"decode": "transducer"}),
            "streaming": Row(
                "Streaming transducer", {"preset": "streaming"}, {"decode": "transducer", "chunk": 0.28}
            ),
            "las": Row("Listen, Attend and Spell", {"preset": "las"}),
            "joint": Row("Joint CTC-attention", {"preset": "joint"}),
            "default": Row("The default: all three heads, and splicing", {}),
        }
    },
    "refinements": {
        "Listen, Attend and Spell": {
            "plain": _PLAIN,
            "pieces": _las("Word pieces", {"vocabulary.units": "word_pieces"}),
            "heads": _las("Four heads", {"attention.heads": 4}),
            "sampling": _las("Scheduled sampling", {"attention.scheduled_sampling": 0.1}),
            "smoothing": _las("Label smoothing", {"attention.label_smoothing": 0.1}),
            "mwer": _las("Minimum word error rate", {"training.mwer": 0.15}),
            "lm": _PLAIN._replace(
                title="An n-gram model of the training text", search={"lm": True}, model_of="plain"
            ),
        }
    },
    "record": {
        "The defaults": {
            "an4": Row("AN4", {}, minutes=30, seeds=3),
            "russian": Row("Russian", {}, corpus="russian", minutes=10),
            "russian_joint": Row("Russian, with `joint`", {"preset": "joint"}, corpus="russian", minutes=10),
            "librispeech": Row("LibriSpeech", {}, corpus="librispeech", minutes=60),
            "librispeech_joint": Row(
                "LibriSpeech, with `joint`", {"preset": "joint"}, corpus="librispeech", minutes=60
            ),
        }
    },
    "sizes": {
        "No options": {
            "little_an4": Row("5 minutes of AN4", {}, minutes=None, audio_minutes=5),
            "little_russian": Row(
                "5 minutes of Russian", {}, corpus="russian", minutes=None, audio_minutes=5
            ),
        }
    },
}


def run(row: Row, seed: int, speech: Path, share: float, folder: Path) -> Result:
    train, dev, test = (speech / row.corpus / f"{split}.jsonl" for split in ("train", "dev", "test"))
    if row.audio_minutes < math.inf:
        chosen = sample_up_to(Reader().read(train), 60 * row.audio_minutes)
        write_manifest(train := folder.with_suffix(".jsonl"), chosen)
    if row.model_of:
        folder = folder.with_name(f"{row.model_of}-{seed}")
    length = {"dev": dev, "minutes": share * row.minutes} if row.minutes else {}
    if row.epochs:
        length = {"dev": dev, "epochs": math.ceil(share * row.epochs)}
    recognizer = harken.train(train, folder, seed=seed, **length, **row.training)
    last_check = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    search = dict(row.search)
    if search.get("lm"):
        harken.estimate_lm(train, lm := folder / "words.arpa")
        search = {"lm": lm, **recognizer.evaluate(dev, lm=lm, tune=True).tuned}
    scores = {
        name: errors_of(recognizer.evaluate(corpus, **search))
        for name, corpus in (("dev", dev), ("test", test))
    }
    minutes = length.get("minutes") or round(last_check["seconds"] / 60)
    return {"minutes": minutes, "epochs": last_check["epoch"]} | scores


def main() -> None:
    parser = arguments(__doc__, "timed")
    parser.add_argument("tables", choices=TABLES)
    parser.add_argument("--speech", type=Path, required=True, help="holds an4/, russian/ and librispeech/")
    parser.add_argument("--share", type=float, default=1, help="of each run's time, for a trial")
    options = parser.parse_args()
    tables = TABLES[options.tables]
    runs = {
        f"{name}-{seed}": partial(run, row, seed, options.speech, options.share)
        for rows in tables.values()
        for name, row in rows.items()
        for seed in range(row.seeds)
    }
    results, parts = complete(runs, options), [f"# {options.tables.capitalize()}\n"]
    columns = [(split, rate) for split in ("dev", "test") for rate in ("wer", "cer")]
    for title, rows in tables.items():
        lines = []
        for name, row in rows.items():
            seeds = [result for key, result in results.items() if key.rpartition("-")[0] == name]
            minutes, machines = (
                ", ".join({str(each[key]) for each in seeds}) for key in ("minutes", "machine")
            )
            rates = (with_spread([each[split][rate] for each in seeds]) for split, rate in columns)
            epochs = ", ".join(f"{each['epochs']:.0f}" for each in seeds if "epochs" in each)
            lines.append([row.title, minutes, str(len(seeds)), *rates, epochs, machines])
        names = (f"{rate.upper()}, {split}" for split, rate in columns)
        header = ("", "Minutes", "Seeds", *names, "Epochs", "Machine")
        parts += [f"## {title}\n", table(header, lines)]
    write_whole(options.results / f"{options.tables}.md", "\n".join(parts))


if __name__ == "__main__":
    main()
