"""Writing a model as ONNX files for sherpa-onnx, and checking them against the model."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from harken.audio.samples import SAMPLE_RATE
from harken.corpus.reading import Reader
from harken.corpus.split import sample_up_to
from harken.corpus.utterance import Utterance
from harken.display import Display, counted
from harken.errors import HarkenError
from harken.export.layouts import Layout, choose_layout
from harken.export.onnx_files import check_graph, write_graph
from harken.export.sherpa import DESCRIPTION, TOKENS, Exported, describe, token_file
from harken.files import PathLike, write_whole
from harken.model.folder import DEV_MANIFEST
from harken.model.model import Model
from harken.pretrained.loading import open_model
from harken.recognizer.recognizer import Recognizer

_CHECKED_SECONDS, _CHECKED_AT_ONCE = 180, 4
# How many more characters an export may get wrong: a few, and shares of the model's errors and of the text.
_SLACK_CHARACTERS, _SLACK_SHARE, _SLACK_OF_TEXT = 3, 0.1, 0.005


def write_onnx_files(
    model_name: str,
    directory: Path,
    display: Display,
    *,
    int8: bool,
    head: str | None,
    offline: bool,
    chunk: float | None,
    check: PathLike | None,
) -> str:
    """Write the files in `directory` and return a sentence on their use. Raise if they fail a check."""
    model = open_model(model_name, display).requires_grad_(False)
    layout = choose_layout(model, head, offline, chunk)
    dev_manifest = Path(model_name, DEV_MANIFEST)
    utterances = _speech_to_check(check, dev_manifest, model.config.search.piece_seconds, display)
    display.say(f"Layout: {layout.description}, in {'int8' if int8 else 'float32'}")

    suffix = ".int8.onnx" if int8 else ".onnx"
    file_names = {part: part + suffix for part in layout.graphs}
    write_whole(directory / TOKENS, token_file(model.vocabulary, layout.order))
    write_whole(directory / DESCRIPTION, json.dumps(describe(layout, file_names), indent=2) + "\n")
    for part, graph in layout.graphs.items():
        display.say(f"Writing {file_names[part]}")
        write_graph(graph, directory / file_names[part], int8)
        error = check_graph(graph, directory / file_names[part], int8, bool(utterances))
        display.say(f"  Its output is within {error:.1e} of the model's, relative to its spread.")
    display.say(_compare(Exported(directory, torch.get_num_threads()), model, layout, utterances, int8))
    display.warn(f"Left behind: {', '.join(_left_behind(model, layout))}.")
    return f"{DESCRIPTION} has the arguments for sherpa_onnx.{layout.loader}."


def _speech_to_check(corpus: PathLike | None, dev: Path, longest: float, display: Display) -> list[Utterance]:
    utterances = [] if corpus is None else Reader(display).read(corpus, "dev")
    if corpus is None:
        with suppress(HarkenError):  # The model may have left its corpus behind.
            utterances = Reader(display).scan(dev, "dev").utterances
    usable = [each for each in utterances if 0.2 < each.seconds <= longest]
    if corpus is not None and not usable:
        raise HarkenError(f"{corpus} has no utterance of 0.2 to {longest:g} s to check the export on.")
    return sample_up_to(usable, _CHECKED_SECONDS)


def _compare(
    exported: Exported, model: Model, layout: Layout, utterances: Sequence[Utterance], int8: bool
) -> str:
    if not utterances:
        exported.transcribe([np.random.default_rng(0).uniform(-0.1, 0.1, SAMPLE_RATE).astype(np.float32)])
        return "sherpa-onnx loads and runs it. To compare their text on speech too, give --check CORPUS."
    recognizer = Recognizer(model, "", Display(quiet=True), "float32")
    ours = recognizer.evaluate(
        utterances, decode=layout.head, beam=1, chunk=layout.chunk, vad=None if layout.chunk else False
    )
    batches = (
        utterances[start : start + _CHECKED_AT_ONCE] for start in range(0, len(utterances), _CHECKED_AT_ONCE)
    )
    theirs = replace(
        ours,
        hypotheses=[
            text for batch in batches for text in exported.transcribe([each.read() for each in batch])
        ],
    )
    summary = (
        f"On {counted(len(utterances), 'utterance')},"
        f" sherpa-onnx has WER {theirs.wer:.1f}% and CER {theirs.cer:.1f}%;"
        f" harken's greedy search has {ours.wer:.1f}% and {ours.cer:.1f}%."
    )
    errors = ours.characters.errors.sum()
    slack = _SLACK_CHARACTERS + _SLACK_SHARE * errors + _SLACK_OF_TEXT * ours.characters.reference_length
    if theirs.characters.errors.sum() > errors + slack * (1 + int8):
        raise HarkenError(
            f"{summary} That is too far apart, so nothing is exported.{' Try without --int8.' * int8}"
        )
    if not any(ours.hypotheses):
        return f"{summary} The model recognises no words there, so only its numbers have been checked."
    return summary


def _left_behind(model: Model, layout: Layout) -> list[str]:
    heads = [f"the {name} head" for name in model.heads if name != layout.head]
    cutting = [] if layout.chunk else ["the cutting of long recordings at pauses"]
    return [*heads, "any language model, lexicon and hotwords", *cutting]
