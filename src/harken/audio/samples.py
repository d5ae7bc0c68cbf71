"""Audio in memory: float samples, and bringing them to one rate."""

from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from harken.errors import HarkenError

SAMPLE_RATE = 16_000
MIX = 0  # Channels count from 1, and this stands for their mean.

_MIN_CANCELLATION_SAMPLES = 32  # Fewer can cancel by chance.
_CHANNEL_NAMES = {"mix": MIX, "left": 1, "right": 2, "a": 1, "b": 2, "l": 1, "r": 2}
_CHANNEL_NAMES |= {str(number): number for number in range(1, 65)}
_MOST_CHANNELS = 8
_LOUDEST = 100  # A float may pass 1, but this far only if it is on an integer's scale.

Samples = NDArray[np.float32]  # (samples,), in ±1
Channels = NDArray[np.float32]  # (samples, channels)

NO_SAMPLES: Samples = np.zeros(0, np.float32)


def check_rate(sample_rate: int) -> None:
    if not 1000 <= sample_rate <= 768_000:
        raise HarkenError(f"The sample rate must be between 1000 and 768000 Hz, not {sample_rate}.")


def as_frame(samples: Samples, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
    frame.sample_rate = sample_rate
    return frame


class Resampler:
    """Converts audio to SAMPLE_RATE piece by piece; the result does not depend on where the pieces end."""

    def __init__(self, sample_rate: int) -> None:
        check_rate(sample_rate)
        self._sample_rate = int(sample_rate)
        self._filter = av.AudioResampler("flt", "mono", SAMPLE_RATE, threads=1)

    def feed(self, samples: Samples) -> Samples:
        if self._sample_rate == SAMPLE_RATE or not len(samples):
            return samples
        return self._convert(as_frame(samples, self._sample_rate))

    def finish(self) -> Samples:
        return self._convert(None)

    def _convert(self, frame: av.AudioFrame | None) -> Samples:
        return np.concatenate([NO_SAMPLES, *(part.to_ndarray()[0] for part in self._filter.resample(frame))])


def resample(samples: Samples, sample_rate: int) -> Samples:
    resampler = Resampler(sample_rate)
    return np.concatenate([resampler.feed(samples), resampler.finish()])


def to_channels(array: ArrayLike) -> Channels:
    """Check a user's samples. Signed integers are scaled by their type's range."""
    try:
        samples: NDArray[Any] = np.asarray(array)
    except ValueError:
        raise HarkenError("The channels of the audio differ in length.") from None
    if samples.dtype.kind == "i" and samples.dtype.itemsize in (2, 4):
        samples = samples / -float(np.iinfo(samples.dtype).min)
    if samples.dtype.kind != "f":
        raise HarkenError(f"Samples must be floats, int16 or int32, not {samples.dtype}.")
    if samples.ndim == 1 or samples.size == 0:
        samples = samples.reshape(-1, 1)
    if samples.ndim != 2 or min(samples.shape) > _MOST_CHANNELS:
        raise HarkenError(
            f"An array of shape {samples.shape} is not one recording of up to {_MOST_CHANNELS} channels."
        )
    if not np.isfinite(peak := np.abs(samples).max(initial=0)):
        raise HarkenError("The audio holds NaN or infinite samples.")
    if peak > _LOUDEST:
        raise HarkenError(f"Float samples lie in ±1, but these reach {peak:g}. Scale them, or give int16.")
    # A piece so short that either axis could be the channels is taken as sound cards give it.
    return (samples if samples.shape[1] <= _MOST_CHANNELS else samples.T).astype(np.float32, copy=False)


def pick_channel(channels: Channels, channel: int = MIX) -> Samples:
    count = channels.shape[1]
    if channel > count:
        raise HarkenError(f"There is no channel {channel}: the audio has {count}.")
    if channel == MIX and count > 1:
        return channels @ np.full(count, 1 / count, np.float32)
    return np.ascontiguousarray(channels[:, max(channel, 1) - 1])


def to_mono(array: ArrayLike) -> Samples:
    """Return the mean of the channels, or the first loud one if they cancel, as opposite phases do."""
    channels = to_channels(array)
    mixed = pick_channel(channels)
    if channels.shape[1] == 1 or len(channels) < _MIN_CANCELLATION_SAMPLES:
        return mixed
    powers = channels.var(axis=0)
    if mixed.var() >= powers.max() / (10 * channels.shape[1] ** 2):
        return mixed
    return pick_channel(channels, 1 + int(np.argmax(powers >= powers.max() / 2)))


def parse_channel(name: object) -> int:
    """As people name one: a number from 1, a side, a side of a call, or all mixed."""
    channel = _CHANNEL_NAMES.get(str(name).strip().lower())
    if channel is None:
        raise HarkenError(f"A channel is a number from 1, left, right or mix, not {name!r}.")
    return channel


def validate_track(track: object) -> None:
    if track is not None and not (isinstance(track, int) and track >= 1):
        raise HarkenError(f"track must be a number from 1, not {track!r}.")
