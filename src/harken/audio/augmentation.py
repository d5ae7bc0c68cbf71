"""Augmentation, done on log-mel features so that no audio is decoded twice."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harken.audio.features import FRAMES_PER_SECOND, FeatureConfig, Features, log_mel
from harken.audio.finding import find_audio
from harken.audio.reading import read_audio
from harken.audio.samples import SAMPLE_RATE, Samples
from harken.errors import HarkenError
from harken.settings import Settings

_MOST_NOISE_SECONDS = 3600


class AugmentationConfig(Settings):
    """The defaults change nothing."""

    speed: float = Field(0, ge=0, le=0.5)  # Length changes by up to this share, either way.
    frequency_warp: float = Field(0, ge=0, le=0.5)
    frequency_masks: int = Field(0, ge=0, le=20)
    frequency_mask_share: float = Field(0.15, gt=0, le=1)  # The widest mask, as a share of the mels.
    time_masks_per_second: float = Field(0, ge=0, le=20)
    time_mask_seconds: float = Field(0.15, gt=0, le=2)  # The longest mask.
    noise_probability: float = Field(0, ge=0, le=1)
    noise: Path | None = None  # A recording or a folder of them. Without it, noise is synthesised.
    snr_db: tuple[float, float] = (10, 40)
    # The share of utterances replaced by their background and no text, so that noise is not spelled out.
    silence_probability: float = Field(0, ge=0, le=0.5)
    # The share of batches whose short utterances are joined in pairs, as they follow each other in a stream.
    join_probability: float = Field(0, ge=0, le=1)
    # The share of utterances made anew from words of their own and of others. It needs a CTC head.
    splice_probability: float = Field(0, ge=0, le=1)


class Augmenter:
    def __init__(self, config: AugmentationConfig, features: FeatureConfig) -> None:
        self.config = config
        recordings = []
        if config.noise_probability > 0:
            recordings = _read_noise(config.noise) if config.noise else _coloured_noise()
        self._noise_powers = [np.exp(log_mel(samples, features)) for samples in recordings]

    def stretches(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        """Factors for the length of each utterance, drawn ahead so that batches can be packed tightly."""
        return random.uniform(1 - self.config.speed, 1 + self.config.speed, count)

    def __call__(self, features: Features, frames: int, random: np.random.Generator) -> Features:
        """Return a changed copy that is `frames` long."""
        config = self.config
        mels = features.shape[1]
        features = _interpolate(features, np.linspace(0, len(features) - 1, frames), axis=0)
        if config.frequency_warp:
            warp = random.uniform(1 - config.frequency_warp, 1 + config.frequency_warp)
            features = _interpolate(features, np.minimum(np.arange(mels) * warp, mels - 1), axis=1)
        if random.random() < config.noise_probability:
            features = self._add_noise(
                features, random.uniform(min(config.snr_db), max(config.snr_db)), random
            )

        mean = features.mean(axis=0)  # (mels,)
        for _ in range(config.frequency_masks):
            band = _random_span(mels, config.frequency_mask_share * mels, random)
            features[:, band] = mean[band]
        # Rounding at random keeps the rate right for short utterances too.
        for _ in range(int(config.time_masks_per_second * frames / FRAMES_PER_SECOND + random.random())):
            widest = min(config.time_mask_seconds * FRAMES_PER_SECOND, frames / 5)
            features[_random_span(frames, widest, random)] = mean
        return features

    def without_speech(self, features: Features, random: np.random.Generator) -> Features:
        """As many frames of the utterance's background or, as often, of noise."""
        quiet = background(features, len(features), random)
        return self._add_noise(quiet, -20, random) if self._noise_powers and random.random() < 0.5 else quiet

    def _add_noise(self, features: Features, snr_db: float, random: np.random.Generator) -> Features:
        """The powers of independent signals add, so mixing needs no waveform."""
        recording = self._noise_powers[random.integers(len(self._noise_powers))]
        start = random.integers(len(recording))
        noise = recording.take(start + np.arange(len(features)), axis=0, mode="wrap")  # (frames, mels)
        speech = np.exp(features)
        return np.log(speech + noise * np.float32(speech.mean() / noise.mean() / 10 ** (snr_db / 10)))


def background(features: Features, frames: int, random: np.random.Generator) -> Features:
    """The sound of an utterance's pauses: its quietest frames, in random order."""
    quietest = np.argsort(features.mean(axis=1))[: len(features) // 10 + 1]
    return features[random.choice(quietest, frames)]


def _interpolate(features: Features, positions: NDArray[np.floating], axis: int) -> Features:
    below = positions.astype(np.intp)
    share = np.expand_dims(positions - below, 1 - axis).astype(np.float32)
    lower = features.take(below, axis)
    return lower + share * (features.take(below + 1, axis, mode="clip") - lower)


def _random_span(size: int, widest: float, random: np.random.Generator) -> slice:
    width = round(random.random() * widest)
    start = int(random.random() * (size - width + 1))
    return slice(start, start + width)


def _read_noise(source: Path) -> list[Samples]:
    paths = find_audio(source) if source.is_dir() else [source]
    recordings = [read_audio(path, duration=_MOST_NOISE_SECONDS / len(paths)) for path in paths]
    audible = [samples for samples in recordings if len(samples) >= SAMPLE_RATE / 10 and samples.any()]
    if not audible:
        raise HarkenError(f"{source} holds no noise: augmentation.noise needs recordings of 0.1 s or more.")
    return audible


def _coloured_noise() -> list[Samples]:
    """Eight seconds each of noise from white, through pink, to brown."""
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(8 * SAMPLE_RATE))
    hertz = np.maximum(np.fft.rfftfreq(8 * SAMPLE_RATE, 1 / SAMPLE_RATE), 50)
    colours = [np.fft.irfft(spectrum / hertz**slope) for slope in np.linspace(0, 1, 5)]
    return [(noise / np.abs(noise).max()).astype(np.float32) for noise in colours]
