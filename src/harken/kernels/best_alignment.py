"""The likeliest way to lay a known text over frames, compiled by numba."""

import numpy as np
from numpy.typing import NDArray

from harken.kernels.jit import compile_kernel


@compile_kernel()
def ctc_marks(
    log_probs: NDArray[np.float32],  # (frames, labels); enough frames to spell the text
    text: NDArray[np.int64],
    blank: int,
) -> NDArray[np.float32]:  # (text, 3)
    """Each label's first frame, the frame after its last, and its highest log probability in them."""
    states = 2 * len(text) + 1  # Odd ones are labels, and even ones the blanks around them.
    scores = np.full(states, -np.inf)
    scores[0] = 0
    moves = np.zeros((len(log_probs), states), np.int8)
    for frame in range(len(log_probs)):
        for state in range(states - 1, -1, -1):
            label = text[state // 2] if state % 2 else blank
            may_skip = state % 2 == 1 and state > 1 and text[state // 2 - 1] != label
            for move in range(1, min(state, 1 + may_skip) + 1):
                if scores[state - move] > scores[state - moves[frame, state]]:
                    moves[frame, state] = move
            scores[state] = scores[state - moves[frame, state]] + max(log_probs[frame, label], -1e4)

    marks = np.full((len(text), 3), -np.inf, np.float32)
    state = states - 1 - (states > 1 and scores[-2] > scores[-1])
    for frame in range(len(log_probs) - 1, -1, -1):
        if state % 2:
            mark = marks[state // 2]
            mark[0], mark[1] = frame, max(mark[1], frame + 1)
            mark[2] = max(mark[2], log_probs[frame, text[state // 2]])
        state -= moves[frame, state]
    return marks


@compile_kernel()
def warp(fits: NDArray[np.float32]) -> NDArray[np.int64]:  # (labels, frames) -> (labels,)
    """The frame at which each label starts, on the rising path from corner to corner that fits best."""
    labels, frames = fits.shape
    totals = np.full((labels + 1, frames + 1), -np.inf)
    totals[0, 0] = 0
    for label in range(labels):
        for frame in range(frames):
            before = max(totals[label, frame], totals[label, frame + 1], totals[label + 1, frame])
            totals[label + 1, frame + 1] = before + fits[label, frame]

    starts = np.zeros(labels, np.int64)
    label, frame = labels - 1, frames - 1
    while label >= 0 and frame >= 0:
        starts[label] = frame
        both, down, across = totals[label, frame], totals[label, frame + 1], totals[label + 1, frame]
        label, frame = label - (max(both, down) >= across), frame - (max(both, across) >= down)
    return starts
