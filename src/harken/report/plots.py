"""The report's plots, as PNG bytes. They hold no user text, whose script the fonts here may lack."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from harken.report.history import Check
from harken.text.error_rates import ErrorRate

_COLOURS = {"ctc": "#d9730d", "attention": "#2563b8", "transducer": "#1a8a5a", "extra": "#8b3fb0"}
_MOST_SNAPSHOTS = 6


def learning_curves(checks: Sequence[Check]) -> bytes:
    figure = Figure(figsize=(10, 3.1))
    figure.subplots_adjust(left=0.05, right=0.99, top=0.9, bottom=0.16, wspace=0.18)
    loss, wer, cer = figure.subplots(1, 3)
    epochs = [check.epoch for check in checks]
    for head in checks[0].dev:
        style = {"color": _COLOURS[head], "marker": ".", "markersize": 4}
        losses, wers, cers = zip(*(check.dev[head] for check in checks), strict=True)
        train_losses = [check.train_loss.get(head, np.nan) for check in checks]
        loss.plot(epochs, train_losses, linestyle="--", linewidth=1, **style)
        loss.plot(epochs, losses, **style)
        wer.plot(epochs, wers, label=head, **style)
        cer.plot(epochs, cers, label=head, **style)
    for name, line in (("train", "--"), ("dev", "-")):  # The other plots name the colours.
        loss.plot([], [], line, color="grey", label=name)
    for axes, title in ((loss, "Loss per label"), (wer, "Dev WER, %"), (cer, "Dev CER, %")):
        axes.set(title=title, xlabel="epoch")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    loss.set_yscale("log")
    loss.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    loss.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    loss.yaxis.set_minor_formatter(NullFormatter())
    for axes in (wer, cer):
        axes.set_ylim(0, min(axes.get_ylim()[1], 105))
    return _png(figure)


def alignments_by_epoch(checks: Sequence[Check]) -> bytes:
    # Most of the change comes early, so the snapshots thin out.
    spread = np.geomspace(1, len(checks), _MOST_SNAPSHOTS).round().astype(int) - 1
    shown = [checks[index] for index in np.maximum(spread, np.arange(_MOST_SNAPSHOTS))[: len(checks)]]
    heads = list(checks[0].alignments)
    figure = Figure(figsize=(10, 0.3 + 1.5 * len(heads)))
    figure.subplots_adjust(
        left=0.03, right=0.995, top=1 - 0.27 / figure.get_figheight(), bottom=0.02, wspace=0.05, hspace=0.06
    )
    grid = figure.subplots(len(heads), len(shown), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, head in zip(grid, heads, strict=True):
        row[0].set_ylabel(head)
        for axes, check in zip(row, shown, strict=True):
            # The root keeps weight that is spread over many frames visible.
            axes.imshow(
                np.sqrt(check.alignments[head].clip(0), dtype=float),
                aspect="auto",
                origin="lower",
                cmap="Blues",
                vmin=0,
                vmax=0.7,
            )
    for axes, check in zip(grid[0], shown, strict=True):
        axes.set_title(f"epoch {check.epoch:g}", fontsize=9)
    return _png(figure)


def errors_by_utterance(words: ErrorRate) -> bytes:
    figure = Figure(figsize=(10, 2.3))
    figure.subplots_adjust(left=0.07, right=0.99, top=0.95, bottom=0.22)
    axes = figure.subplots()
    rates = 100 * words.errors / np.maximum(words.counts[:, 3], 1)
    counts = np.bincount(np.ceil(rates.clip(max=91) / 10).astype(int), minlength=11)
    names = ["0", *(f"{low}–{low + 10}" for low in range(0, 90, 10)), "over 90"]
    axes.bar_label(axes.bar(names, counts, color=_COLOURS["attention"]))
    axes.set(xlabel="WER of the utterance, %", ylabel="utterances", ymargin=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=140, metadata={"Software": None})
    return buffer.getvalue()
