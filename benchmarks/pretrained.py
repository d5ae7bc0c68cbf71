"""Time pretrained models from files to text, on LibriSpeech test as clips and joined into an hour.

The peers are transformers, and in int8 ONNX Runtime (by way of sherpa-onnx) or CTranslate2 (faster-whisper).
"""

import argparse
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from harness import CACHE, arguments, run_command, run_side, time_each, timed, write_wav

import harken
from harken.audio.reading import read_audio
from harken.audio.samples import SAMPLE_RATE
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance, total_seconds
from harken.text.error_rates import word_error_rate
from harken.text.scoring import normalized

MODELS = ["nvidia/parakeet-ctc-0.6b", "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-tiny"]
PIECE = 20 * SAMPLE_RATE  # sherpa-onnx does not cut a recording up itself.


def transcribe(model: str, paths: list[str], warm_up: str, precision: str) -> tuple[float, list[str]]:
    """With the defaults, which include word times and the voice detector."""
    recognizer = harken.load(model, precision=precision, device="cpu", quiet=True)
    recognizer.transcribe(warm_up)
    seconds, transcripts = timed(recognizer.transcribe, paths)
    return seconds, [transcript.text for transcript in transcripts]


def onnx_runtime(model: str, paths: list[str], warm_up: str) -> tuple[float, list[str]]:
    from harken.export.sherpa import Exported

    exported = Exported(Path(model), torch.get_num_threads())

    def text_of(path: str) -> str:
        samples = read_audio(Path(path))
        pieces = np.array_split(samples, len(samples) // PIECE) if len(samples) > 2 * PIECE else [samples]
        return " ".join(exported.transcribe([piece])[0] for piece in pieces)

    text_of(warm_up)
    return time_each(text_of, paths)


def compare(model: str, utterances: Sequence[Utterance], warm_up: str, options: argparse.Namespace) -> None:
    paths, audio = [str(each.audio) for each in utterances], total_seconds(utterances)
    converted = CACHE / "converted" / model
    sides = {
        "harken": (None, "pretrained", "transcribe", {"model": model, "precision": options.precision}),
        "transformers": (options.peers, "peers.transformers_side", "transcribe", {"model": model}),
    }
    if "whisper" in model:
        run_side(options.peers, "peers.ctranslate2_side", "convert", model=model, folder=str(converted))
        sides["CTranslate2"] = (
            options.peers,
            "peers.ctranslate2_side",
            "transcribe",
            {"model": str(converted)},
        )
    else:
        if not any(converted.glob("*.onnx")):
            run_command(
                "export",
                model,
                "--out",
                converted,
                "--int8",
                "--check",
                options.speech / "librispeech/dev.jsonl",
            )
        sides["ONNX Runtime"] = (None, "pretrained", "onnx_runtime", {"model": str(converted)})
    print(f"{model}, {len(paths)} files, {audio:.0f} s")
    for side, (*place, inputs) in sides.items():
        process_seconds, (seconds, texts) = timed(run_side, *place, paths=paths, warm_up=warm_up, **inputs)
        wer = word_error_rate(*normalized([each.text for each in utterances], texts, "english")).percent
        print(
            f"  {side}: {audio / seconds:.1f} s of audio a second, WER {wer:.2f}%;"
            f" the whole process {process_seconds:.0f} s",
            flush=True,
        )
    if len(paths) > 1:
        seconds, _ = run_command(
            "transcribe", *paths, "--model", model, "--precision", options.precision, "--device=cpu"
        )
        print(f"  harken transcribe: the whole command {seconds:.0f} s", flush=True)


def an_hour(utterances: Sequence[Utterance]) -> Utterance:
    ends = accumulate(each.seconds for each in utterances)
    taken = [each for each, end in zip(utterances, ends, strict=True) if end <= 3600]
    write_wav(path := CACHE / "hour.wav", np.concatenate([each.read() for each in taken]))
    return Utterance("hour", path, total_seconds(taken), " ".join(each.text for each in taken))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--inputs", nargs="+", choices=["clips", "hour"], default=["clips", "hour"])
    parser.add_argument("--every", type=int, default=10, help="take every nth clip")
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    utterances = Reader().read(options.speech / "librispeech" / "test.jsonl")
    for name in options.inputs:
        chosen = utterances[:: options.every] if name == "clips" else [an_hour(utterances)]
        for model in options.models:
            compare(model, chosen, str(utterances[1].audio), options)


if __name__ == "__main__":
    main()
