"""A number for how well an attention decoder has learnt to read from left to right."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.corpus.utterance import Utterance
from harken.model.model import Model


def monotonicity(weights: NDArray[np.floating]) -> float:  # (labels, frames), each row summing to 1
    """Draw two labels, and a frame from each one's attention: the chance that the later label has the
    later frame, less the chance that it has the earlier.

    That is the expected Kendall's τ. It is 0 for attention that is flat or stuck, and near 1 for a diagonal.
    """
    up_to = weights.cumsum(axis=1)
    # For each pair of labels, how the second's frame lies to the first's.
    order = (2 * up_to - weights - 1) @ weights.T
    return float(order[np.triu_indices(len(weights), 1)].mean())


@torch.no_grad()
def alignments(model: Model, utterances: Sequence[Utterance]) -> list[NDArray[np.float32]]:
    """The decoder's attention while it reads each true text."""
    texts = Padded.of_labels([model.vocabulary.encode(each.text) for each in utterances])
    encoded = model.encode(Padded.of([log_mel(each.read(), model.config.features) for each in utterances]))
    weights = model.attention.alignment(encoded, texts.to(model.device)).cpu().numpy()
    sizes = zip(texts.lengths.tolist(), encoded.lengths.tolist(), strict=True)
    return [rows[:labels, :frames] for rows, (labels, frames) in zip(weights, sizes, strict=True)]
