"""`estimate_lm`: from text to an ARPA file."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from harken.corpus.formats.listing import has_listing_suffix
from harken.corpus.reading import Reader
from harken.display import Display, counted
from harken.errors import HarkenError
from harken.files import PathLike, read_lines
from harken.search.arpa import HIGHEST_ORDER, write_arpa
from harken.search.kneser_ney import estimate
from harken.text.casing import is_turkic, to_lowercase
from harken.text.keys import word_keys
from harken.text.scoring import plain
from harken.text.words import clean
from harken.transcript.annotations import ANNOTATION_SUFFIXES

_LINES_AT_ONCE = 10_000


def estimate_lm(
    text: PathLike,
    out: PathLike,
    *,
    order: int | None = None,
    model: PathLike | None = None,
    tier: str | Sequence[str] | None = None,
    quiet: bool = False,
) -> None:
    """Write a modified Kneser-Ney model of a text file's lines or of a corpus's transcripts.

    It is over words without case or punctuation or, given a model, over that model's tokens.
    """
    text, out, display = Path(text), Path(out), Display(quiet)
    order = (3 if model is None else 6) if order is None else order
    if not 1 <= order <= HIGHEST_ORDER:
        raise HarkenError(f"--order must be from 1 to {HIGHEST_ORDER}, not {order}.")
    if out.exists():
        raise HarkenError(f"{out} exists. Choose another --out, or delete it.")
    lines = _lines(text, tier, display)
    # A single line can be too short to show that its I is the capital of ı.
    turkic = True if is_turkic(" ".join(lines[:_LINES_AT_ONCE])) else None
    names: list[str] = []
    if model is None:
        blocks = display.track(range(0, len(lines), _LINES_AT_ONCE), "Counting")
        sentences = (
            key.decode().split()
            for start in blocks
            for key in word_keys(
                [plain(line, turkic=turkic) for line in lines[start : start + _LINES_AT_ONCE]],
                keep_spelling=True,
            )
        )
    else:
        from harken.pretrained.loading import open_model

        vocabulary = open_model(os.fspath(model), display).vocabulary
        names = vocabulary.token_names
        sentences = (
            [
                names[label]
                for label in vocabulary.encode(clean(to_lowercase(line, turkic) if line.isupper() else line))
            ]
            for line in display.track(lines, "Counting")
        )
    first = next(filter(None, sentences), None)
    if first is None:
        raise HarkenError(f"{text} has no words{'' if model is None else ' that this model can write'}.")
    # The token for a space is what marks a model over tokens, even if each line is one word.
    words, orders = estimate(chain([first], filter(None, sentences)), order, {"▁"} & {*names})
    display.say(f"Writing {counted(sum(len(each.grams) for each in orders), 'n-gram')} to {out}")
    write_arpa(out, words, orders)


def _lines(path: Path, tier: str | Sequence[str] | None, display: Display) -> list[str]:
    if path.is_dir() or has_listing_suffix(path.name) or path.suffix.lower() in ANNOTATION_SUFFIXES:
        return [utterance.text for utterance in Reader(display, tier).read(path, "train")]
    return [line for _, line in read_lines(path)]
