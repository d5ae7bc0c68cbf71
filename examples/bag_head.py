"""A head that says which labels an utterance holds, in no order. `--set extra.kind=bag`"""

from typing import Literal

from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.model.heads.base import HeadConfig, LabelHead
from harken.search.scorer import Scorer, follow


class BagConfig(HeadConfig):
    kind: Literal["bag"] = "bag"

    def build(self, encoder_width: int, labels: int, blank: int) -> LabelHead:
        return Bag(encoder_width, labels, blank)


class Bag(LabelHead):
    def __init__(self, encoder_width: int, labels: int, blank: int) -> None:
        super().__init__()
        self.output, self.blank = nn.Linear(encoder_width, labels), blank

    def log_likelihood(self, encoded: Padded, texts: Padded) -> Tensor:
        copies = len(texts.lengths) // len(encoded.lengths)
        log_probs = self._log_probs(encoded).repeat_interleave(copies, dim=0)  # (texts, labels)
        return (log_probs.gather(1, texts.values) * texts.valid()).sum(dim=1) + log_probs[:, self.blank]

    def alignment(self, encoded: Padded, texts: Padded) -> Tensor:
        return follow(self._logits(encoded).mT, texts.values).softmax(dim=2)

    def scorer(self, encoded: Padded) -> Scorer:
        return _Unchanging(self._log_probs(encoded)[:, None])

    def _logits(self, encoded: Padded) -> Tensor:  # (utterances, frames, labels)
        return self.output(encoded.values).float().masked_fill(~encoded.valid()[..., None], -1e9)

    def _log_probs(self, encoded: Padded) -> Tensor:  # (utterances, labels)
        return self._logits(encoded).logsumexp(dim=1).log_softmax(dim=1)


class _Unchanging:
    def __init__(self, log_probs: Tensor) -> None:  # (utterances, beam, labels)
        self._log_probs = log_probs

    def scores(self) -> Tensor:
        return self._log_probs

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        self._log_probs = follow(self._log_probs, parents)

    def keep(self, utterances: Tensor) -> None:
        self._log_probs = self._log_probs[utterances]
