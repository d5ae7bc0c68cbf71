"""The transducer's forward-backward pass in Triton. Importing this needs Linux.

One program walks each lattice. No arc joins two cells with the same frame + place, so it takes such a
diagonal at a time, with a lane for each place. Sums are float64, as on the CPU: they reach thousands, and
a share is the exponential of their difference.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harken.kernels.transducer_lattice import DURATIONS

_NEVER = tl.constexpr(-1e30)  # Finite, so that two of them can be subtracted.
_DURATIONS = tl.constexpr(DURATIONS)


def sum_paths_on_gpu(scores: Tensor, sizes: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """As `sum_paths`, with `steps` of shape (2, durations) for the blank and the label."""
    cells = sizes.prod(dim=1)
    reached, remaining = (scores.new_empty(len(scores), dtype=torch.float64) for _ in range(2))
    totals, shares = scores.new_empty(len(sizes)), torch.zeros_like(scores)
    lanes = max(32, triton.next_power_of_2(int(sizes[:, 1].max())))
    with torch.cuda.device_of(scores):
        _sum_paths[(len(sizes),)](
            *(scores.contiguous(), sizes.contiguous(), cells.cumsum(dim=0) - cells, steps),
            *(reached, remaining, totals, shares),
            durations=steps.size(1),
            lanes=lanes,
            num_warps=min(lanes // 32, 8),
        )
    return totals, shares


@triton.jit
def _log_add(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    larger = tl.maximum(first, second)
    return larger + tl.log(1 + tl.exp(tl.minimum(first, second) - larger))


@triton.jit
def _arc(
    scores: tl.tensor,
    cell: tl.tensor,
    exists: tl.tensor,
    kind: tl.constexpr,
    duration: tl.constexpr,
    columns: tl.constexpr,
) -> tl.tensor:
    of_output = tl.load(scores + cell * columns + kind, mask=exists, other=_NEVER)
    of_duration = tl.load(scores + cell * columns + _DURATIONS + duration, mask=exists, other=0)
    return tl.maximum(of_output.to(tl.float64) + of_duration.to(tl.float64), _NEVER)


@triton.jit
def _remaining_at(
    remaining: tl.tensor,
    frame: tl.tensor,
    place: tl.tensor,
    frames: tl.tensor,
    places: tl.tensor,
    exists: tl.tensor,
) -> tl.tensor:
    """Past the last frame, a path is either complete or lost."""
    within = tl.load(remaining + frame * places + place, mask=exists & (frame < frames), other=_NEVER)
    return tl.where(exists & (frame >= frames) & (place == places - 1), 0, within)


@triton.jit
def _sum_paths(
    scores: tl.tensor,
    sizes: tl.tensor,
    firsts: tl.tensor,  # Each lattice's first cell.
    steps: tl.tensor,
    reached: tl.tensor,  # (cells,): log probability of all paths up to each
    remaining: tl.tensor,  # (cells,): and of all paths on from it
    totals: tl.tensor,
    shares: tl.tensor,
    durations: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    columns: tl.constexpr = _DURATIONS + durations
    row = tl.program_id(0)
    frames, places, first = tl.load(sizes + 2 * row), tl.load(sizes + 2 * row + 1), tl.load(firsts + row)
    scores, shares = scores + first * columns, shares + first * columns
    reached, remaining = reached + first, remaining + first
    place, never = tl.arange(0, lanes), tl.full([lanes], _NEVER, tl.float64)
    diagonals = frames + places - 1
    # A copy for each lane, since the interpreter cannot spread a condition.
    steps = steps + tl.zeros_like(place)

    for countdown in range(diagonals):
        frame = diagonals - 1 - countdown - place
        cell, is_cell = frame * places + place, (frame >= 0) & (frame < frames) & (place < places)
        onward = never
        for kind in tl.static_range(2):
            for duration in tl.static_range(durations):
                step = tl.load(steps + kind * durations + duration)
                exists = is_cell & (place + kind < places) & (step + kind > 0)
                after = _remaining_at(remaining, frame + step, place + kind, frames, places, exists)
                onward = _log_add(onward, _arc(scores, cell, exists, kind, duration, columns) + after)
        tl.store(remaining + cell, onward, mask=is_cell)
        tl.debug_barrier()  # Other lanes read these next.

    total = tl.load(remaining, mask=frames > 0, other=_NEVER)
    total = tl.where((frames == 0) & (places == 1), 0, total)
    is_possible = total > _NEVER / 2
    tl.store(totals + row, tl.where(is_possible, total, float("-inf")))
    total = tl.where(is_possible, total, 0)  # Every share then comes to nothing.

    for diagonal in range(diagonals):
        frame = diagonal - place
        cell, is_cell = frame * places + place, (frame >= 0) & (frame < frames) & (place < places)
        before = tl.where((frame == 0) & (place == 0), 0, never)
        for kind in tl.static_range(2):
            for duration in tl.static_range(durations):
                step = tl.load(steps + kind * durations + duration)
                exists = is_cell & (frame >= step) & (place >= kind) & (step + kind > 0)
                source = cell - step * places - kind
                earlier = tl.load(reached + source, mask=exists, other=_NEVER)
                before = _log_add(before, earlier + _arc(scores, source, exists, kind, duration, columns))
        tl.store(reached + cell, before, mask=is_cell)

        of_blank, of_label = tl.zeros_like(never), tl.zeros_like(never)
        for duration in tl.static_range(durations):
            of_duration = tl.zeros_like(never)
            for kind in tl.static_range(2):
                step = tl.load(steps + kind * durations + duration)
                exists = is_cell & (place + kind < places) & (step + kind > 0)
                after = _remaining_at(remaining, frame + step, place + kind, frames, places, exists)
                share = tl.exp(before + _arc(scores, cell, exists, kind, duration, columns) + after - total)
                of_duration += share
                of_blank, of_label = of_blank + (1 - kind) * share, of_label + kind * share
            tl.store(shares + cell * columns + _DURATIONS + duration, of_duration, mask=is_cell)
        tl.store(shares + cell * columns, of_blank, mask=is_cell)
        tl.store(shares + cell * columns + 1, of_label, mask=is_cell)
        tl.debug_barrier()
