"""Timing a transducer's joint network and loss, forward and backward. Both environments import this file."""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from harness import peak_gibibytes, timed
from torch import Tensor

_REPEATS = 7


def measure(
    loss: Callable[..., Tensor],
    labels: Tensor,
    inputs: list[Tensor],
    device: str = "cpu",
    mixed: str | None = None,
) -> dict[str, Any]:
    """`loss` takes labels, frames, predictions, weight and bias, all unpadded, and gives the batch's sum."""
    labels, inputs = labels.to(device), [tensor.to(device) for tensor in inputs]

    def peak() -> float:
        return peak_gibibytes() if device == "cpu" else torch.cuda.max_memory_allocated() / 2**30

    def run(label_count: int) -> list[float]:
        frames, predictions, weight, bias = (tensor.detach().requires_grad_() for tensor in inputs)
        with torch.autocast(device, getattr(torch, mixed or "bfloat16"), enabled=bool(mixed)):
            total = loss(
                labels[:, :label_count].contiguous(), frames, predictions[:, : label_count + 1], weight, bias
            )
        total.backward()
        return [total.item(), *(tensor.grad.norm().item() for tensor in (frames, predictions, weight, bias))]

    run(1)  # Loads and compiles what it needs, so that only the job's own memory is counted.
    before = peak()
    runs = [timed(run, labels.size(1)) for _ in range(_REPEATS)]
    return {
        "seconds": statistics.median(seconds for seconds, _ in runs),
        "mebibytes": 1024 * (peak() - before),
        "figures": runs[0][1],
    }


def random_job(
    labels: int, vocabulary: int, batch: int = 8, frames: int = 250, width: int = 320
) -> dict[str, Any]:
    torch.manual_seed(0)
    output = torch.nn.Linear(width, vocabulary)
    sides = [torch.randn(batch, steps, width) for steps in (frames, labels + 1)]
    return {
        "labels": torch.randint(1, vocabulary, (batch, labels)),
        "inputs": [*sides, output.weight.data, output.bias.data],
    }
