"""What the user asked a run to do, and the checks that need nothing else."""

import math
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from harken.corpus.reading import Reader
from harken.errors import HarkenError
from harken.files import PathLike, read_text
from harken.model.model import Model
from harken.report.history import Check
from harken.settings import flatten


class Request(NamedTuple):
    """The arguments of `train`, unchecked."""

    corpus: PathLike
    dev: PathLike | None
    reader: Reader
    preset: str | None = None
    start_from: PathLike | None = None
    language: str | None = None
    lexicon: PathLike | None = None
    minutes: float | None = None
    epochs: int | None = None
    seed: int = 0
    config: PathLike | None = None
    settings: Mapping[str, Any] | None = None
    ctc_weight: float | None = None
    on_check: Callable[[Check, Model], None] | None = None


def checked_changes(request: Request) -> dict[str, Any]:
    check_length(request.minutes, request.epochs)
    if not 0 <= request.seed < 2**63:
        raise HarkenError(f"--seed must be a whole number from 0 to 2^63 - 1, not {request.seed}.")
    changes = _changes(request)
    if request.preset is not None and request.start_from is not None:
        raise HarkenError("Give either --preset or --from, not both.")
    if request.start_from is None and any(name.startswith("adaptation") for name in changes):
        raise HarkenError(
            "The adaptation settings are for a run that starts from a model. Give one with --from."
        )
    return changes


def check_length(minutes: float | None, epochs: int | None) -> None:
    if minutes is not None and epochs is not None:
        raise HarkenError("Give either --minutes or --epochs, not both.")
    for name, length in (("minutes", minutes), ("epochs", epochs)):
        if length is not None and not 0 < length < math.inf:
            raise HarkenError(f"--{name} must be more than 0, not {length:g}.")


def _changes(request: Request) -> dict[str, Any]:
    config, settings, ctc_weight = request.config, request.settings, request.ctc_weight
    try:
        from_file = {} if config is None else tomllib.loads(read_text(Path(config)))
    except tomllib.TOMLDecodeError as error:
        raise HarkenError(f"{config} is not valid TOML: {error}.") from None
    return (
        flatten(from_file)
        | flatten(settings or {})
        | ({} if ctc_weight is None else {"ctc_weight": ctc_weight})
    )
