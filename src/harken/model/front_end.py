"""Normalisation and Δ features, as layers of the model."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from harken.audio.features import FeatureConfig
from harken.corpus.batches import Padded
from harken.search.scorer import follow

# In nats, as the features are: a nat is 4.3 dB.
_SPEECH_RANGE = 8.0  # A frame this far below the loudest is taken for silence.
_DEEPEST = 9.0  # Anything this far below the mean of speech is equally silent.
_TYPICAL_SPREAD = 3.0
_LOWEST_LEVEL = -1.0  # About 25 dB below ordinary speech, so that a quiet room is not turned up to its level.
_LEVEL_DECAY = 0.002  # A frame; about 1 dB a second.
_DEEPEST_BELOW_LEVEL = 19.0

_RANGE = 8 * math.log(10)

_SLOPE_FRAMES = 5
_DELTA_HISTORY = 2 * (_SLOPE_FRAMES - 1)


class FrontEndConfig(FeatureConfig):
    # Less the mean of the utterance's speech; by the corpus's statistics; by those after a running gain
    # control; to zero mean and unit variance in each utterance; or with all 80 dB below the peak made equal.
    normalization: Literal["utterance", "corpus", "running", "standard", "range"] = "utterance"
    deltas: bool = False
    # Frames of silence added at the end, in which a causal model can finish its last word.
    tail: int = Field(0, ge=0, le=200)
    window: int | None = Field(None, ge=200, le=12_000)  # Silence makes every utterance this many frames.

    @property
    def output_width(self) -> int:
        return self.width * (3 if self.deltas else 1)


class FrontEnd(nn.Module):
    mean: Tensor  # (width,)
    spread: Tensor  # (width,)

    def __init__(self, config: FrontEndConfig, causal: bool = False) -> None:
        super().__init__()
        self.config = config
        self.causal = causal
        self.width = config.output_width
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("spread", torch.full((self.width,), _TYPICAL_SPREAD))

    def forward(self, features: Padded) -> Padded:  # (batch, frames, mels) -> (batch, frames + tail, width)
        tail, window, silence = self.config.tail, self.config.window, self.config.silence
        if tail or window:
            values = features.values.masked_fill(~features.valid()[..., None], silence)
            values = F.pad(values, (0, 0, 0, window - values.size(1) if window else tail), value=silence)
            features = Padded(values, (features.lengths + tail).clamp(max=values.size(1)))
        return Padded(self.step(features, self.start(features.lengths.size(0)))[0], features.lengths)

    def start(self, streams: int) -> list[Tensor]:
        """The state of new streams: the running level, and the frames that a causal Δ looks back on."""
        level = self.mean.new_full((streams, 1), _LOWEST_LEVEL)
        return [level, self.mean.new_zeros(streams, _DELTA_HISTORY, self.config.width)]

    def step(self, features: Padded, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (values, lengths), (level, history) = features, state
        if self.config.normalization == "utterance":
            values = _without_speech_mean(features)
        elif self.config.normalization == "running":
            values, level = _without_running_level(values, level)
        elif self.config.normalization == "standard":
            values = _standardized(features)
        elif self.config.normalization == "range":
            peak = values.masked_fill(~features.valid()[..., None], -torch.inf).amax(dim=(1, 2), keepdim=True)
            values = values.maximum(peak - _RANGE)
        if self.config.deltas and self.causal:
            extended = torch.cat([history, values], dim=1)
            delta, history = _slope(extended), extended[:, -_DELTA_HISTORY:]
            values = torch.cat([values, delta[:, _SLOPE_FRAMES - 1 :], _slope(delta)], dim=2)
        elif self.config.deltas:
            delta = _slope(_with_ends_repeated(values, lengths))
            values = torch.cat([values, delta, _slope(_with_ends_repeated(delta, lengths))], dim=2)
        return (values - self.mean) / self.spread, [level, history]

    def calibrate(self, features: Padded) -> None:
        """Take the corpus's statistics from a sample of the training data."""
        values, _ = self.step(features, self.start(len(features.lengths)))
        spread, mean = torch.std_mean(values[features.valid()] * self.spread + self.mean, dim=0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(spread.clamp(min=0.01))


def _without_speech_mean(features: Padded) -> Tensor:
    """Remove gain and the channel's colour. Silence is left out, so its amount changes nothing."""
    loudness = features.values.logsumexp(dim=2).masked_fill(~features.valid(), -torch.inf)  # (batch, frames)
    is_speech = (loudness > loudness.amax(dim=1, keepdim=True) - _SPEECH_RANGE)[..., None]
    count = is_speech.sum(dim=1, keepdim=True).clamp(min=1)
    mean = (features.values * is_speech).sum(dim=1, keepdim=True) / count
    return (features.values - mean).clamp(min=-_DEEPEST)


def _standardized(features: Padded) -> Tensor:
    valid, counts = features.valid()[..., None], features.lengths[:, None, None]
    centred = (features.values - (features.values * valid).sum(dim=1, keepdim=True) / counts) * valid
    return centred / ((centred.square().sum(dim=1, keepdim=True) / (counts - 1).clamp(min=1)).sqrt() + 1e-5)


def _without_running_level(features: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """Remove gain causally. The level jumps up to each loud frame and sinks slowly from there."""
    loudness = torch.cat([level, features.logsumexp(dim=2)], dim=1).clamp(min=_LOWEST_LEVEL)
    sunk = _LEVEL_DECAY * torch.arange(loudness.size(1), device=level.device)
    levels = _running_maximum(loudness + sunk) - sunk  # (batch, 1 + frames)
    return (features - levels[:, 1:, None]).clamp(min=-_DEEPEST_BELOW_LEVEL), levels[:, -1:]


def _running_maximum(values: Tensor) -> Tensor:  # (batch, steps)
    if not torch.compiler.is_exporting():
        return values.cummax(dim=1).values
    # ONNX has no such operator. Doubling the reach covers 2^14 frames, by when any level has sunk away.
    for doubling in range(14):
        values = values.maximum(values[:, (torch.arange(values.size(1)) - 2**doubling).clamp(min=0)])
    return values


def _with_ends_repeated(features: Tensor, lengths: Tensor) -> Tensor:
    reach = _SLOPE_FRAMES // 2
    frames = torch.arange(-reach, features.size(1) + reach, device=lengths.device)
    return follow(features, frames.minimum(lengths[:, None] - 1).clamp(min=0))


def _slope(features: Tensor) -> Tensor:
    """The regression slope over each run of five frames."""
    return (features[:, 3:-1] - features[:, 1:-3] + 2 * (features[:, 4:] - features[:, :-4])) / 10
