"""LibriSpeech as separate clips and as one recording: errors, word times and memory. Also `align` on it."""

import argparse
import tempfile
import time
import wave
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import peak_gibibytes, run_side
from pretrained import MODELS
from rapidfuzz.distance import Levenshtein

import harken
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance
from harken.recognizer.alignment import align_text
from harken.text.error_rates import word_error_rate
from harken.text.scoring import normalized, plain
from harken.transcript.transcript import Alternative, Transcript, Word


def transcribe(model: str, paths: list[str]) -> dict[str, Any]:
    recognizer = harken.load(model, quiet=True)
    loading_peak = peak_gibibytes()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, which loading would otherwise hide.
    started = time.perf_counter()
    words = [transcript.words for transcript in recognizer.transcribe(paths)]
    return {
        "words": words,
        "seconds": time.perf_counter() - started,
        "peak": peak_gibibytes(),
        "loading": loading_peak,
    }


def join(utterances: Sequence[Utterance], path: Path) -> list[float]:
    """Write them as one file, and return where each starts and the last ends."""
    starts = [0.0]
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        for utterance in utterances:
            file.writeframes((utterance.read().clip(-1, 1) * 32767).astype("<i2").tobytes())
            starts.append(file.tell() / 16_000)
    return starts


def time_errors(expected: Sequence[Word], found: Sequence[Word]) -> str:
    """How far apart the starts of equal words are, in the first and last tenth."""
    edits = Levenshtein.opcodes(*([plain(word.word) for word in words] for words in (expected, found)))
    gaps = [
        abs(expected[edit.src_start + step].start - found[edit.dest_start + step].start)
        for edit in edits
        if edit.tag == "equal"
        for step in range(edit.src_end - edit.src_start)
    ]
    first, *_, last = np.array_split(gaps, 10)
    return ", ".join(
        f"{name} tenth {1000 * part.mean():.0f} ms ({np.mean(part <= 0.2):.1%} within 0.2 s)"
        for name, part in (("first", first), ("last", last))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    utterances = Reader().read(options.manifest)
    reference = " ".join(utterance.text for utterance in utterances)
    with tempfile.TemporaryDirectory() as scratch:
        whole, short = Path(scratch, "whole.wav"), Path(scratch, "short.wav")
        starts = join(utterances, whole)
        join(utterances[: np.searchsorted(starts, 300)], short)
        inputs = {"clips": [utterance.audio for utterance in utterances], "joined": [whole], "5 min": [short]}
        for model in options.models:
            timed = {}
            for name, paths in inputs.items():
                run = run_side(None, "long_recording", "transcribe", model=model, paths=[*map(str, paths)])
                timed[name] = [
                    Word(word, offset + start, offset + end, confidence)
                    for offset, words in zip(starts, run["words"], strict=False)
                    for word, start, end, confidence in words
                ]
                line = f"{model}, {name}: peak {run['peak']:.2f} GiB ({run['loading']:.2f} while loading)"
                if name != "5 min":
                    texts = normalized([reference], [" ".join(word.word for word in timed[name])], "english")
                    line += (
                        f", {starts[-1] / run['seconds']:.1f} s/s, WER {word_error_rate(*texts).percent:.2f}%"
                    )
                print(line, flush=True)
            print(f"  word starts, joined against clips: {time_errors(timed['clips'], timed['joined'])}")
            started = time.perf_counter()
            aligned = align_text(
                reference, Transcript((Alternative("", 0),), starts[-1], words=(*timed["joined"],))
            )
            clips = np.repeat(
                np.arange(len(utterances)), [len(utterance.text.split()) for utterance in utterances]
            )
            middles = [(word.start + word.end) / 2 for word in aligned.transcript.words]
            print(
                f"  align: {time.perf_counter() - started:.1f} s more;"
                f" {np.mean(np.searchsorted(starts, middles) - 1 == clips):.2%} of words in their own clip;"
                f" {sum(len(part.text.split()) for part in aligned.utterances) / len(middles):.1%} kept",
                flush=True,
            )


if __name__ == "__main__":
    main()
