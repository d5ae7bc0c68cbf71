"""The paper's table, figures and claims, from whichever runs have results."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.typing import NDArray
from runs import Result, table, with_spread

from harken.files import write_whole

ALIGNED = 0.8  # The monotonicity from which an alignment counts as learnt.
_RESAMPLES = 10_000


class System(NamedTuple):
    title: str
    settings: dict[str, Any]
    seeds: int


SYSTEMS = {
    "ctc": System("CTC", {"ctc_weight": 1}, 3),
    "content": System("Content attention", {"ctc_weight": 0, "attention.scoring": "content"}, 1),
    "location": System("Location attention", {"ctc_weight": 0}, 3),
    "window": System("Location attention, window", {"ctc_weight": 0, "attention.window": 20}, 1),
    "joint_0.2": System("Joint, λ = 0.2", {"ctc_weight": 0.2}, 3),
    "joint_0.5": System("Joint, λ = 0.5", {"ctc_weight": 0.5}, 1),
    "joint_0.8": System("Joint, λ = 0.8", {"ctc_weight": 0.8}, 1),
}
_BY_WEIGHT = ("location", "joint_0.2", "joint_0.5", "joint_0.8")

Seeds = Mapping[str, Sequence[Result]]  # By system.


def write_report(results: Mapping[str, Result], folder: Path) -> None:
    conditions: dict[str, dict[str, list[Result]]] = {}
    for name, result in results.items():
        condition, system, _ = name.rsplit("-", 2)
        conditions.setdefault(condition, {each: [] for each in SYSTEMS})[system].append(result)
    parts = ["# The paper's experiments\n\nWritten by `experiments/paper.py` from the files beside it.\n"]
    for condition, seeds in conditions.items():
        parts += [f"## {condition}\n", _table(seeds)]
        if comparisons := [*_comparisons(seeds)]:
            parts.append(
                table(("The paper's claim", "Difference in CER, with its 95% interval", "Here"), comparisons)
            )
        for name, figure in (("curves", _curves(seeds)), ("alignments", _alignments(seeds))):
            if figure:
                figure.savefig(folder / f"{condition}-{name}.png", dpi=90, metadata={"Software": None})
                parts.append(f"![{name}]({condition}-{name}.png)\n")
    write_whole(folder / "README.md", "\n".join(parts))


def paired_bootstrap(first: Sequence[Result], second: Sequence[Result]) -> NDArray[np.float64]:
    """The first system's CER less the second's, and its 95% interval. Each has a result for each seed.

    Every draw takes the same utterances for both, and each one's seeds anew.
    """
    random, characters = np.random.default_rng(0), np.array(first[0]["characters"])
    counts = random.multinomial(len(characters), np.full(len(characters), 1 / len(characters)), _RESAMPLES)
    rates = []
    for seeds in (first, second):
        errors = np.array([each["errors"] for each in seeds])  # (seeds, utterances)
        shares = random.multinomial(len(seeds), np.full(len(seeds), 1 / len(seeds)), _RESAMPLES) / len(seeds)
        drawn = ((shares @ errors) * counts).sum(axis=1) / (counts @ characters)
        rates.append(100 * np.append(errors.mean(axis=0).sum() / characters.sum(), drawn))
    difference = rates[0] - rates[1]
    return np.append(difference[0], np.percentile(difference[1:], [2.5, 97.5]))


def _table(seeds: Seeds) -> str:
    is_scored = any("test" in run for runs in seeds.values() for run in runs)
    columns = ("dev", "test", "dev, joint", "test, joint") if is_scored else ()
    rows = []
    for system, runs in seeds.items():
        cells = [
            with_spread([run[each]["cer"] for run in runs]) if runs and each in runs[0] else ""
            for each in columns
        ]
        aligned = [_aligned_by(run) for run in runs if system != "ctc"]
        last = [run["epochs"][-1]["monotonicity"] for run in runs if system != "ctc"]
        if runs or is_scored:
            rows.append(
                [
                    SYSTEMS[system].title,
                    str(len(runs)),
                    *cells,
                    ", ".join(aligned),
                    with_spread(last, 2) * bool(last),
                ]
            )
    return table(
        ("System", "Seeds", *(f"CER, {each}" for each in columns), "Aligned by epoch", "Monotonicity"), rows
    )


def _aligned_by(run: Result) -> str:
    return next((f"{each['epoch']:g}" for each in run["epochs"] if each["monotonicity"] >= ALIGNED), "never")


def _comparisons(seeds: Seeds) -> Iterator[list[str]]:
    for other in ("ctc", "location", "window", "joint_0.5", "joint_0.8"):
        for split in ("dev", "test"):
            sides = [[run[split] for run in seeds[system] if split in run] for system in ("joint_0.2", other)]
            if all(sides):
                difference, low, high = paired_bootstrap(*sides)
                verdict = "held" if high < 0 else "failed" if low > 0 else "undecided"
                claim = f"λ = 0.2 beats *{SYSTEMS[other].title}* on {split}"
                yield [claim, f"{difference:+.1f} ({low:+.1f} to {high:+.1f})", verdict]


def _curves(seeds: Seeds) -> Figure | None:
    if not any(seeds[system] for system in _BY_WEIGHT):
        return None
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    loss, order = figure.subplots(1, 2)
    for place, system in enumerate(_BY_WEIGHT):
        for seed, run in enumerate(seeds[system]):
            epochs = [each["epoch"] for each in run["epochs"]]
            style = {
                "color": f"C{place}",
                "alpha": 0.35 if seed else 1,
                "label": None if seed else SYSTEMS[system].title,
            }
            loss.plot(epochs, [each["attention"]["dev_loss"] for each in run["epochs"]], **style)
            order.plot(epochs, [each["monotonicity"] for each in run["epochs"]], **style)
    loss.set(title="The decoder's dev loss per label", xlabel="epoch", ylim=(0, None))
    order.set(title="Monotonicity of its attention", xlabel="epoch", ylim=(None, 1))
    for axes in (loss, order):
        axes.xaxis.get_major_locator().set_params(integer=True)
    loss.legend(frameon=False)
    return figure


def _alignments(seeds: Seeds) -> Figure | None:
    systems = [
        system for system in _BY_WEIGHT[:2] if seeds[system] and "alignment" in seeds[system][0]["epochs"][0]
    ]
    if not systems:
        return None
    count = len(seeds[systems[0]][0]["epochs"])
    shown = sorted({*range(min(count, 5)), min(count, 9) - 1, count - 1})
    figure = Figure(figsize=(10, 0.5 + 1.6 * len(systems)), layout="constrained")
    grid = figure.subplots(len(systems), len(shown), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, system in zip(grid, systems, strict=True):
        row[0].set_ylabel(SYSTEMS[system].title)
        for axes, index in zip(row, shown, strict=True):
            epoch = seeds[system][0]["epochs"][index]
            greys = imread(io.BytesIO(base64.b64decode(epoch["alignment"])))[..., 0]
            axes.imshow(greys, aspect="auto", origin="lower", cmap="Blues", vmin=0, vmax=1)
            axes.set_title(f"epoch {epoch['epoch']:g}", fontsize=9)
    figure.supxlabel("Frames run to the right, and labels upwards.", fontsize=9)
    return figure
