"""pyctcdecode's side of the language model benchmark. It needs an older numpy, so has its own environment."""

import multiprocessing

import numpy as np
from harness import fastest_of
from pyctcdecode import build_ctcdecoder
from torch import Tensor


def lm_search(
    posteriors: list[Tensor],
    labels: list[str],
    blank: int,
    arpa: str,
    beam: int,
    weights: list[tuple[float, float]],
) -> dict[str, tuple[float, list[str]]]:
    """With its own pruning, and a process on each core."""
    kept = [label for label, text in enumerate(labels) if text or label == blank]
    decoder = build_ctcdecoder([labels[label] for label in kept], arpa)
    arrays = [np.array(log_probs[:, kept].tolist(), np.float32) for log_probs in posteriors]
    results = {}
    for weight, bonus in weights:
        decoder.reset_params(alpha=float(weight), beta=float(bonus))
        with multiprocessing.get_context("fork").Pool() as pool:
            results[f"{weight} {bonus}"] = fastest_of(
                lambda: decoder.decode_batch(pool, arrays, beam_width=beam), 2
            )
    return results
