"""CTC's best path: the likeliest label at each frame, with repeats and blanks removed."""

import torch.nn.functional as F
from torch import Tensor

from harken.search.beam import Beam
from harken.search.scorer import Hypothesis


def best_path(
    log_probs: Tensor,  # (utterances, frames, labels)
    valid: Tensor,  # (utterances, frames)
    blank: int,
) -> list[list[Hypothesis]]:
    scores, labels = log_probs.max(dim=2)  # (utterances, frames) each
    is_new = valid & (labels != F.pad(labels, (1, -1), value=blank))
    path = Beam((scores * valid).sum(dim=1, keepdim=True), labels.masked_fill(~is_new, blank)[:, None], blank)
    return path.hypotheses()
