"""`harken lm`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import harken
from harken.cli.options import Quiet, Tier


def lm(
    text: Annotated[Path, Argument(help="A text file with a sentence on each line, or a corpus.")],
    out: Annotated[Path, Option(help="The ARPA file to write. A name that ends in .gz is compressed.")],
    order: Annotated[int | None, Option(help="The longest n-gram. Default: 3 words, or 6 tokens.")] = None,
    model: Annotated[str | None, Option(help="Count this model's tokens instead of words.")] = None,
    tier: Tier = None,
    quiet: Quiet = False,
) -> None:
    """Estimate an n-gram language model for --lm."""
    harken.estimate_lm(text, out, order=order, model=model, tier=tier, quiet=quiet)
