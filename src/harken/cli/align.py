"""`harken align`"""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from harken.cli.options import CORPUS_HELP, Channel, Recognition, Tier, with_recognition
from harken.cli.outputs import check_targets
from harken.display import Display, amount_of_audio, clock, counted
from harken.errors import HarkenError
from harken.files import write_whole
from harken.transcript.formats import Format, render
from harken.transcript.transcript import join_stretches

if TYPE_CHECKING:
    from harken.corpus.utterance import Utterance

MANIFEST, LEFT_OUT = "manifest.jsonl", "left-out.jsonl"
_MOST_NAMED = 5


@with_recognition
def align(
    corpus: Annotated[Path, Argument(help=f"{CORPUS_HELP} Or one such recording.")],
    out: Annotated[Path, Option(help="The folder for the timed transcripts and the manifest.")],
    recognition: Recognition,
    output_format: Annotated[
        Format, Option("--format", case_sensitive=False, help="Of the timed transcripts.")
    ] = Format.JSON,
    tier: Tier = None,
    channel: Channel = None,
) -> None:
    """Time the words of existing transcripts, and cut long recordings into utterances for training."""
    from harken.corpus.formats.manifest import write_manifest
    from harken.corpus.reading import Reader, refuse
    from harken.corpus.utterance import total_seconds
    from harken.recognizer.alignment import align_text
    from harken.transcript.channels import combine

    display = Display(recognition.quiet)
    stretches, problems = Reader(display, tier, channel, longest_untimed=math.inf).scan(corpus, "train")
    refuse([problem for problem in problems if problem.is_fatal or not stretches])
    for problem in problems:
        display.warn(f"Error: {problem}")
    stretches.sort(key=lambda each: (each.audio, each.offset or 0))
    targets = _targets(stretches, out, output_format)
    files = {(each.audio, target): target for each, target in targets.items()}
    check_targets(out, [*files.values(), out / MANIFEST, out / LEFT_OUT])
    stretches.sort(key=targets.__getitem__)
    results = zip(stretches, recognition.load().try_each(stretches, **recognition.search), strict=True)

    utterances, left_out, failures = [], [], len(problems)
    for target, pairs in groupby(results, key=lambda pair: targets[pair[0]]):
        timed = defaultdict(list)  # By channel.
        for stretch, heard in pairs:
            if isinstance(heard, HarkenError):
                display.warn(f"Error: {heard}")
                failures += 1
                continue
            alignment = align_text(stretch.text, heard).shifted(stretch.offset or 0)
            timed[stretch.channel or 0].append(alignment.transcript)
            utterances += [
                replace(
                    stretch,
                    id=f"{stretch.id}@{start}",
                    text=text,
                    offset=start,
                    seconds=round(end - start, 3),
                )
                for text, start, end in alignment.utterances
            ]
            for mismatch in alignment.mismatches:
                left_out.append({"audio": str(stretch.audio), **mismatch._asdict()})
                if len(left_out) <= _MOST_NAMED:
                    display.say(
                        f"Matches badly: {stretch.id}, {clock(mismatch.start)} to {clock(mismatch.end)}"
                    )
        if timed:
            transcript = combine({number: join_stretches(parts) for number, parts in sorted(timed.items())})
            write_whole(target, render(transcript, str(stretch.audio), output_format, target.parent))
    write_manifest(out / MANIFEST, utterances)
    write_whole(out / LEFT_OUT, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in left_out))

    kept = total_seconds(utterances)
    display.say(f"{out / MANIFEST}: {counted(len(utterances), 'utterance')}, {amount_of_audio(kept)}")
    if left_out:
        lost = sum(line["end"] - line["start"] for line in left_out)
        hint = " If the transcripts are right, try --language or another --model." if lost > kept else ""
        display.warn(f"Left out {amount_of_audio(lost)} that matches badly. {out / LEFT_OUT} lists it.{hint}")
    if failures:
        raise Exit(2)


def _targets(stretches: Sequence[Utterance], out: Path, output_format: Format) -> dict[Utterance, Path]:
    """A file per recording, named by its path in their common folder. Overlapping voices get their own."""
    root = os.path.commonpath([folder.resolve() for folder in {each.audio.parent for each in stretches}])
    targets = {}
    for audio, group in groupby(stretches, key=lambda each: each.audio):
        parts, stem = [*group], out / audio.parent.resolve().relative_to(root) / audio.stem
        overlap = any(
            first.channel == second.channel
            and (first.offset or 0) + first.seconds > (second.offset or 0) + 0.01
            for first, second in pairwise(parts)
        )
        for each in parts:
            voice = "." + re.sub(r"\W", "_", each.speaker) if overlap and each.speaker else ""
            targets[each] = Path(f"{stem}{voice}.{output_format}")
    return targets
