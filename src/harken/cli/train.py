"""`harken train`"""

import time
import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import harken
from harken.cli.options import CORPUS_HELP, Channel, Device, Quiet, Threads, Tier
from harken.errors import HarkenError


def train(
    corpus: Annotated[Path, Argument(help=CORPUS_HELP)],
    out: Annotated[Path, Option(help="The folder for the model and its report.")],
    dev: Annotated[
        Path | None,
        Option(help="The corpus that picks the weights. Default: the corpus's dev split, or else split off."),
    ] = None,
    tier: Tier = None,
    channel: Channel = None,
    preset: Annotated[
        str | None,
        Option(help="small, medium, large, joint, paper, las, transducer or streaming. Default: by size."),
    ] = None,
    start_from: Annotated[
        str | None, Option("--from", help="Adapt this model, a folder or a Hugging Face name, instead.")
    ] = None,
    language: Annotated[str | None, Option(help="The corpus's language, as a code such as en.")] = None,
    lexicon: Annotated[Path | None, Option(help="Words and their phones: train on the phones.")] = None,
    minutes: Annotated[float | None, Option(help="Wall time for the whole command.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the corpus, instead of --minutes.")] = None,
    ctc_weight: Annotated[float | None, Option(help="CTC's share of the loss, 0 to 1.")] = None,
    seed: Annotated[int, Option(help="Seeds weights, data order and augmentation.")] = 0,
    config: Annotated[Path | None, Option(help="A TOML file of changes to the preset.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One change, such as encoder.layers=6.")
    ] = None,
    device: Device = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Train a recogniser on transcribed recordings. The same command resumes a run that was stopped."""
    started = time.monotonic()  # Before torch is imported, which is part of the wait.
    harken.train(
        corpus,
        out,
        dev=dev,
        tier=tier,
        channel=channel,
        preset=preset,
        start_from=start_from,
        language=language,
        lexicon=lexicon,
        minutes=minutes,
        epochs=epochs,
        ctc_weight=ctc_weight,
        seed=seed,
        config=config,
        settings=dict(map(_parse_setting, settings or [])),
        device=device,
        threads=threads,
        quiet=quiet,
        started=started,
    )


def _parse_setting(setting: str) -> tuple[str, Any]:
    """A value is TOML, `none`, or else a string that needs no quotes."""
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise HarkenError(f"--set takes KEY=VALUE, such as encoder.layers=6, not {setting!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, None if value.lower() == "none" else value
