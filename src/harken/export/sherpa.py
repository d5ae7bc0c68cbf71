"""sherpa-onnx's side of an export: its token file, loading the folder, and transcribing with it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sherpa_onnx

from harken.audio.samples import SAMPLE_RATE, Samples
from harken.export.layouts import Layout
from harken.text.vocabulary import Vocabulary
from harken.text.words import clean

TOKENS, DESCRIPTION = "tokens.txt", "export.json"

_FILES = ("tokens", "model", "encoder", "decoder", "joiner")
_BYTE_PIECES_MARK = 0xC6


def token_file(vocabulary: Vocabulary, order: Sequence[int]) -> str:
    """A symbol may start with ▁ for a space, has no other white space, and is the only one of its kind."""
    symbols: dict[str, None] = {}
    for label in order:
        symbol = re.sub("^ ", "▁", vocabulary.spellings[label].decode()).replace(" ", "\xa0")
        symbols[
            "<blk>"
            if label == vocabulary.blank
            else symbol
            if symbol and symbol not in symbols
            else f"<{label}>"
        ] = None
    # If that is its highest byte, as with Hausa's ƙ, sherpa-onnx takes a file for bytes in disguise.
    if order[0] == vocabulary.blank and max("".join(symbols).replace("▁", "").encode()) == _BYTE_PIECES_MARK:
        symbols["…"] = None
    return "".join(f"{symbol} {number}\n" for number, symbol in enumerate(symbols))


def describe(layout: Layout, files: dict[str, str]) -> dict[str, Any]:
    streaming = {"chunk_seconds": layout.chunk, "closing_silence_seconds": layout.closing_seconds}
    arguments = {"tokens": TOKENS} | files | layout.arguments
    return {"loader": layout.loader, "arguments": arguments} | (streaming if layout.chunk else {})


class Exported:
    """An exported folder, run by sherpa-onnx's greedy search."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        described = json.loads((folder / DESCRIPTION).read_text(encoding="utf-8"))
        arguments = {
            name: str(folder / value) if name in _FILES else value
            for name, value in described["arguments"].items()
        }
        kind, method = described["loader"].split(".")
        self._recognizer = getattr(getattr(sherpa_onnx, kind), method)(**arguments, num_threads=threads)
        self._closing_seconds = described.get("closing_silence_seconds")

    def transcribe(self, recordings: Sequence[Samples]) -> list[str]:
        """As one batch."""
        streams = [self._recognizer.create_stream() for _ in recordings]
        for stream, samples in zip(streams, recordings, strict=True):
            stream.accept_waveform(SAMPLE_RATE, samples)
        if self._closing_seconds is None:
            self._recognizer.decode_streams(streams)
            return [clean(stream.result.text) for stream in streams]
        for stream in streams:
            stream.accept_waveform(
                SAMPLE_RATE, np.zeros(round(self._closing_seconds * SAMPLE_RATE), np.float32)
            )
            stream.input_finished()
        while ready := [*filter(self._recognizer.is_ready, streams)]:
            self._recognizer.decode_streams(ready)
        return [clean(self._recognizer.get_result(stream)) for stream in streams]
