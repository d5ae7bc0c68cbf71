"""A scorer for texts of a known length, such as codes.

scorers = [(1, partial(ExactLength, recognizer.model.vocabulary, 6))]
recognizer.transcribe("code.wav", decode="joint", scorers=scorers)
"""

import torch
from torch import Tensor

from harken.corpus.batches import Padded
from harken.text.vocabulary import Vocabulary


class ExactLength:
    def __init__(self, vocabulary: Vocabulary, labels: int, encoded: Padded) -> None:
        self._is_end = torch.arange(len(vocabulary), device=encoded.lengths.device) == vocabulary.blank
        self._left = labels
        self._shape = len(encoded.lengths), 1  # Utterances, and hypotheses of each.

    def scores(self) -> Tensor:  # (utterances, beam, labels)
        return torch.where(self._is_end == (self._left == 0), 0.0, -torch.inf).expand(*self._shape, -1)

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        self._left, self._shape = self._left - 1, (len(parents), parents.size(1))

    def keep(self, utterances: Tensor) -> None:
        self._shape = len(utterances), self._shape[1]
