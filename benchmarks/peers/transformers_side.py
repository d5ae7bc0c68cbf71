"""transformers' side of the pretrained benchmark. This runs in the peers' environment."""

import numpy as np
import soundfile
import torch
from harness import time_each
from transformers import pipeline

RATE = 16_000
PIECE = 20 * RATE


def transcribe(model: str, paths: list[str], warm_up: str) -> tuple[float, list[str]]:
    """One clip at a time, greedy, in the model's default precision unless the processor lacks that."""
    dtype = "auto" if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    recognizer = pipeline("automatic-speech-recognition", model, device="cpu", dtype=dtype)

    def text_of(path: str) -> str:
        samples, rate = soundfile.read(path, dtype="float32")
        assert rate == RATE
        options = {}
        if "whisper" in model:
            # Whisper goes past 30 s only by way of its timestamps.
            options = {"generate_kwargs": {"num_beams": 1}, "return_timestamps": len(samples) > 30 * RATE}
        elif len(samples) > 2 * PIECE:
            # The pipeline's own chunks overlap, which would cost it half as much again.
            return " ".join(
                recognizer(each)["text"] for each in np.array_split(samples, len(samples) // PIECE)
            )
        return recognizer(samples, **options)["text"]

    text_of(warm_up)
    return time_each(text_of, paths)
