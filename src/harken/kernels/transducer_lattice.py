"""The transducer's forward-backward pass, compiled by numba for the CPU.

A path runs from (frame 0, no labels) to (past the last frame, all labels). From each cell, an arc of each
duration spells a blank or the next label and moves on by that duration's step, stopping at the end.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harken.display import Display
from harken.kernels.device import summarize_error
from harken.kernels.jit import compile_kernel

BLANK, LABEL, DURATIONS = 0, 1, 2  # Columns of a cell's scores; the durations take the rest.

_triton_errors: dict[torch.device, str] = {}  # The devices on which the Triton kernel has failed.


def sum_paths(
    scores: Tensor,  # (cells, 2 + durations), log probabilities; each lattice frame by frame, then the next
    sizes: Tensor,  # (lattices, 2): frames, and labels + 1
    blank_steps: Sequence[int],  # (durations,); 0 means that there is no such arc
    label_steps: Sequence[int],  # (durations,)
) -> tuple[Tensor, Tensor]:  # (lattices,), (cells, 2 + durations)
    """Each lattice's log likelihood, and its gradient: the share of all paths that use each score."""
    steps = np.array([blank_steps, label_steps], np.int64)
    triton_result = _try_triton(scores, sizes, steps) if scores.is_cuda else None
    if triton_result is not None:
        return triton_result
    shapes, on_cpu = sizes.cpu().numpy(), scores.cpu().numpy()
    shares, ends = np.zeros_like(on_cpu), shapes.prod(axis=1).cumsum()

    def walk(row: int) -> float:
        cells, shape = slice(ends[row] - shapes[row].prod(), ends[row]), (*shapes[row], scores.size(1))
        return _sum_paths(on_cpu[cells].reshape(shape), steps, shares[cells].reshape(shape))

    # Plain threads rather than numba's own, whose pool may not be entered from two threads at once.
    totals = list(_threads(torch.get_num_threads()).map(walk, range(len(shapes))))
    return scores.new_tensor(totals), torch.from_numpy(shares).to(scores.device)


def _try_triton(scores: Tensor, sizes: Tensor, steps: NDArray[np.int64]) -> tuple[Tensor, Tensor] | None:
    """Run the Triton kernel, or return None if it cannot run on the device of `scores`."""
    device = scores.device
    if device in _triton_errors or not find_spec("triton"):  # Windows has CUDA without Triton.
        return None
    try:
        from harken.kernels.transducer_lattice_gpu import sum_paths_on_gpu

        return sum_paths_on_gpu(scores, sizes, torch.from_numpy(steps).to(device))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # The type depends on which of Triton's compilation stages failed.
        _triton_errors[device] = summarize_error(error)
        Display().warn(
            f"Triton cannot compile its kernel for {device} ({_triton_errors[device]}), so the transducer"
            " lattice is summed on the CPU, which is slower. Triton needs a C compiler, Python's headers"
            " (python3-dev) and a GPU that it supports."
        )
        return None


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


@compile_kernel()
def _sum_paths(scores: NDArray[Any], steps: NDArray[np.int64], shares: NDArray[Any]) -> float:
    frames, places, _ = scores.shape
    reached = np.full((frames + 1, places), -np.inf)  # Log probability of all paths up to each cell.
    reached[0, 0] = 0
    for frame in range(frames):
        for place in range(places):
            if reached[frame, place] == -np.inf:
                continue
            for duration in range(steps.shape[1]):
                base = reached[frame, place] + scores[frame, place, DURATIONS + duration]
                for kind in range(0 if steps[BLANK, duration] else 1, min(2, places - place)):
                    end = min(frame + steps[kind, duration], frames), place + kind
                    reached[end] = np.logaddexp(reached[end], base + scores[frame, place, kind])

    # Backwards, each cell hands the share of paths that pass through it to the arcs that enter it.
    passing = np.zeros_like(reached)
    passing[-1, -1] = 1
    for frame in range(frames - 1, -1, -1):
        for place in range(places - 1, -1, -1):
            if reached[frame, place] == -np.inf:
                continue
            for duration in range(steps.shape[1]):
                base = reached[frame, place] + scores[frame, place, DURATIONS + duration]
                for kind in range(0 if steps[BLANK, duration] else 1, min(2, places - place)):
                    end = min(frame + steps[kind, duration], frames), place + kind
                    if passing[end] > 1e-30:  # Smaller would be a denormal in float32, and slow.
                        share = passing[end] * math.exp(base + scores[frame, place, kind] - reached[end])
                        passing[frame, place] += share
                        shares[frame, place, kind] += share
                        shares[frame, place, DURATIONS + duration] += share
    return reached[-1, -1]
