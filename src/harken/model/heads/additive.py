"""How an LSTM decoder scores the frames: by their content, and also by where it looked last."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from harken.kernels.additive_scores import AdditiveScores
from harken.kernels.linear import Linear

# From the decoder's state, (utterances, texts, width), and the last step's weights, to this step's scores.
# Both of those are (utterances, texts, heads, frames).
Score = Callable[[Tensor, Tensor], Tensor]


class Attention(nn.Module, ABC):
    key: nn.Module  # Turns the frames into keys, once.

    @abstractmethod
    def over(self, keys: Tensor, texts: int) -> Score:  # (utterances, frames, key width)
        """For the steps of so many texts of each utterance."""


class AdditiveAttention(Attention):
    def __init__(
        self, encoder_width: int, decoder_width: int, width: int, heads: int, location: tuple[int, int] | None
    ) -> None:
        """`location` is the number of filters over the last weights, and their frames each way."""
        super().__init__()
        self.key = Linear(encoder_width, width)
        self.query = Linear(decoder_width, width, bias=False)
        self.has_location = location is not None
        if location is not None:
            filters, taps = location[0], 2 * location[1] + 1
            self.filters = nn.Parameter(torch.empty(filters, heads, taps))
            nn.init.normal_(self.filters, std=(3 * taps) ** -0.5)
            self.location = Linear(filters, width, bias=False)
        self.output = Linear(width, heads, bias=False)

    def over(self, keys: Tensor, texts: int) -> Score:
        return partial(self._score, AdditiveScores(keys, texts))

    def _score(self, add_up: AdditiveScores, hidden: Tensor, previous: Tensor) -> Tensor:
        clues = hidden.new_ones(*hidden.shape[:2], previous.size(3), 1)
        mixers = self.query(hidden)[:, :, None]
        if self.has_location:
            clues = torch.cat([clues, self._filter(previous).mT], dim=3)
            mixers = torch.cat([mixers, self.location.weight.T.expand(*hidden.shape[:2], -1, -1)], dim=2)
        return add_up(clues, mixers, self.output.weight).mT

    def _filter(self, weights: Tensor) -> Tensor:  # (.., heads, frames) -> (.., filters, frames)
        """Convolve by FFT, which for filters this long is four times as fast."""
        reach, frames = self.filters.size(2) // 2, weights.size(3)
        size = -(-(frames + 2 * reach) // 64) * 64
        spectra = torch.fft.rfft(weights, size)[:, :, None] * torch.fft.rfft(self.filters, size)
        return torch.fft.irfft(spectra.sum(dim=3), size)[..., reach : reach + frames]
