from itertools import groupby, product

import numpy as np
import pytest
import torch

from harken.kernels.best_alignment import ctc_marks, warp


@pytest.mark.parametrize("text", [(1,), (1, 2), (2, 2), (1, 2, 1), (1, 1, 1)])
def test_ctc_marks_are_those_of_the_best_of_all_paths(text):
    log_probs = (
        torch.randn(6, 3, generator=torch.Generator().manual_seed(len(text))).log_softmax(dim=1).numpy()
    )
    paths = (
        path
        for path in product(range(3), repeat=6)
        if tuple(label for label, _ in groupby(path) if label) == text
    )
    best = max(paths, key=lambda path: log_probs[range(6), path].sum())
    runs = [(label, [*frames]) for label, frames in groupby(range(6), best.__getitem__) if label]
    expected = [(frames[0], frames[-1] + 1, log_probs[frames, label].max()) for label, frames in runs]
    np.testing.assert_allclose(ctc_marks(log_probs, np.array(text), 0), expected)


def test_warping_follows_the_ridge_past_a_stray_peak():
    fits = -np.ones((3, 9), np.float32)
    fits[0, :2] = fits[1, 2:7] = fits[2, 7:] = fits[0, 8] = 1
    assert warp(fits).tolist() == [0, 2, 7]
