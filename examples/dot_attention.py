"""An attention for the LSTM decoder: scaled dot products. `--set attention.kind=dot`"""

from typing import Literal

from torch import Tensor, nn

from harken.model.heads.additive import Attention, Score
from harken.model.heads.lstm_decoder import LstmDecoderConfig


class DotConfig(LstmDecoderConfig):
    kind: Literal["dot"] = "dot"  # type: ignore[assignment]

    def build_attention(self, encoder_width: int) -> Attention:
        return Dot(self, encoder_width)


class Dot(Attention):
    def __init__(self, config: DotConfig, encoder_width: int) -> None:
        super().__init__()
        self.shape = config.heads, config.scoring_width
        self.key = nn.Linear(encoder_width, config.scoring_width)
        self.query = nn.Linear(config.width, config.heads * config.scoring_width)

    def over(self, keys: Tensor, texts: int) -> Score:  # (utterances, frames, width)
        def score(hidden: Tensor, previous: Tensor) -> Tensor:
            queries = self.query(hidden).unflatten(2, self.shape)  # (utterances, texts, heads, width)
            return queries @ keys[:, None].mT * keys.size(2) ** -0.5

        return score
