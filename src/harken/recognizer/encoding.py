"""Grouping segments into batches, and running the encoder on a batch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from harken.audio.features import FRAMES_PER_SECOND, Features
from harken.corpus.batches import Padded, group_by_length
from harken.kernels.contention import adapt_spin_waiting
from harken.kernels.lanes import infer_each
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.segments import AudioSegment

_BATCH_SECONDS = 240
_BATCH_HYPOTHESES = 2000  # A wide beam gets a smaller batch,
_BATCH_CTC_SCORES = 2**25  # and so does a large vocabulary.
# Of encoder output at a time. On a CPU, more would only push the activations out of its caches.
_CPU_VALUES, _GPU_VALUES = 2**18, 2**24
_MIN_CPU_LENGTH_RATIO = 0.8  # To the longest in a pass: padding a shorter one costs more than another pass.


def plan_batches(model: Model, segments: Sequence[AudioSegment], search: SearchConfig) -> list[list[int]]:
    """Return batches of indices into `segments`, of similar length and the longest first."""
    seconds = _BATCH_SECONDS
    if "ctc" in model.heads:
        seconds = min(seconds, int(_BATCH_CTC_SCORES / len(model.vocabulary) * model.config.frame_seconds))
    max_rows = min(search.batch_size, max(1, _BATCH_HYPOTHESES // search.beam))
    lengths = [len(segment.features) for segment in segments]
    return group_by_length(lengths, seconds * FRAMES_PER_SECOND, max_rows)


def encode_batch(model: Model, segments: Sequence[AudioSegment]) -> Padded:
    """Return the encoder output for `segments`, which must be sorted longest first."""
    return encode_features(model, [segment.features for segment in segments])


def encode_features(model: Model, features: Sequence[Features]) -> Padded:
    """Return the encoder output for `features`, which must be sorted longest first."""
    adapt_spin_waiting()
    sizes = [model.output_length(model.config.features.window or len(frames)) for frames in features]
    capacity = (_CPU_VALUES if model.device.type == "cpu" else _GPU_VALUES) / model.encoder.width
    min_length_ratio = _MIN_CPU_LENGTH_RATIO if model.device.type == "cpu" else 0
    groups = [
        Padded.of([features[row] for row in rows])
        for rows in group_by_length(sizes, capacity, None, min_length_ratio)
    ]
    parts = infer_each(model.encode, groups, model.device)
    steps = max(part.values.size(1) for part in parts)
    values = [F.pad(part.values, (0, 0, 0, steps - part.values.size(1))) for part in parts]
    return Padded(torch.cat(values), torch.cat([part.lengths for part in parts]))
