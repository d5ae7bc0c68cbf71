"""`harken check`"""

import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import harken
from harken.cli.options import CORPUS_HELP, Channel, Device, Quiet, Threads, Tier
from harken.display import amount_of_audio, counted, printable

_MOST_SHOWN = 20  # Of the rare characters and the suspects. Every problem is shown.


def check(
    corpus: Annotated[Path, Argument(help=CORPUS_HELP)],
    dev: Annotated[
        Path | None, Option(help="Check this corpus too, and that the two do not overlap.")
    ] = None,
    model: Annotated[str | None, Option(help="Rank the transcripts that this model doubts.")] = None,
    language: Annotated[str | None, Option(help="A code such as en, for the model.")] = None,
    tier: Tier = None,
    channel: Channel = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, with whole lists.")] = False,
    device: Device = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Describe a corpus and list its problems. The exit status is 2 if there are any."""
    recognizer = None
    if model or language:
        recognizer = harken.load(model, language=language, device=device, threads=threads, quiet=quiet)
    inspection = harken.check(corpus, dev=dev, model=recognizer, tier=tier, channel=channel, quiet=quiet)
    print(
        json.dumps(inspection.to_dict(), ensure_ascii=False)
        if as_json
        else printable("\n".join(_lines(inspection)))
    )
    if inspection.problems:
        raise Exit(2)


def _lines(inspection: harken.Inspection) -> Iterator[str]:
    facts, rare = inspection.to_dict(), inspection.rare_characters
    size = f"{facts['hours']:.2f} hours" + f" ({amount_of_audio(3600 * facts['hours'])})" * (
        facts["hours"] < 1
    )
    yield f"Audio       {size} in {counted(facts['utterances'], 'utterance')}"
    shared = len(inspection.shared_speakers)
    yield f"Speakers    {facts['speakers'] or 'not named'}" + f", of whom {shared} also in dev" * bool(shared)
    if inspection.utterances:
        yield "Lengths     " + ", ".join(
            f"{name} {seconds:.1f} s" for name, seconds in facts["seconds"].items()
        )
    yield f"Characters  {facts['characters']}, of which {len(rare)} rare"
    for character, times, place in rare[:_MOST_SHOWN]:
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        yield f"  {character!r} {name}: {counted(times, 'time')}, first in {place}"
    yield f"Problems    {len(inspection.problems) or 'none'}"
    if inspection.left_out:
        yield f"  Training leaves out {counted(len(inspection.left_out), 'utterance')}:"
        yield from (f"    {problem}" for problem in inspection.left_out)
    if inspection.warnings:
        yield f"  Training goes on despite {counted(len(inspection.warnings), 'problem')}:"
        yield from (f"    {problem}" for problem in inspection.warnings)
    if inspection.suspects is not None:
        yield f"Suspects    {counted(len(inspection.suspects), 'transcript')} unlike what is heard"
        for place, mismatch, text, heard in inspection.suspects[:_MOST_SHOWN]:
            yield f"  {place}: {mismatch:.0%} mismatch\n    text:  {text}\n    heard: {heard}"
