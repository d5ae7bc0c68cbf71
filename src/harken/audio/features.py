"""Log-mel features: Kaldi's filterbank (`snip_edges=false`, no dither), and NeMo's and Whisper's."""

from functools import cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from harken.audio.samples import SAMPLE_RATE, Samples
from harken.settings import Settings

WINDOW = 400
HOP = 160
FRAMES_PER_SECOND = SAMPLE_RATE // HOP
LEAD = (WINDOW - HOP) // 2  # How far Kaldi's first window starts before the first sample.

_PREEMPHASIS = 0.97
_ENERGY_FLOORS = {"kaldi": 2.0**-23, "nemo": 2.0**-24, "whisper": 1e-10, "waveform": 1.0}
_FRAMES_PER_BLOCK = 2048  # Keeps the spectra of a long recording out of memory.

Features = NDArray[np.float32]  # (frames, mels)


class FeatureConfig(Settings):
    # "waveform" is no filterbank: each frame is its 10 ms of samples.
    filterbank: Literal["kaldi", "nemo", "whisper", "waveform"] = "kaldi"
    mels: int = Field(80, ge=8, le=128)
    low_hertz: float = Field(20, ge=0, le=1000)
    high_hertz: float = Field(7600, gt=1000, le=SAMPLE_RATE / 2)
    normalize_peak: bool = False  # Lifts a quiet recording clear of the filterbank's floor.

    @property
    def width(self) -> int:
        return HOP if self.filterbank == "waveform" else self.mels

    @property
    def silence(self) -> float:
        """Every feature of digital silence."""
        return float(np.log(_ENERGY_FLOORS[self.filterbank]))

    def frame_count(self, sample_count: int) -> int:
        # Whisper's audio goes on into silence, so it has every window that holds a sample.
        beyond = {"kaldi": HOP // 2, "whisper": WINDOW // 2 + HOP - 1}.get(self.filterbank, 0)
        return (sample_count + beyond) // HOP if sample_count else 0


def log_mel(samples: Samples, config: FeatureConfig) -> Features:
    """One frame every 10 ms."""
    frames = config.frame_count(len(samples))
    if frames == 0 or config.filterbank == "waveform":
        return samples[: frames * HOP].reshape(frames, config.width)
    if config.filterbank == "kaldi" and len(samples) >= WINDOW:  # np.pad is an eighth of a short clip's time.
        extended = np.concatenate([samples[:LEAD][::-1], samples, samples[-WINDOW:][::-1]])
    elif config.filterbank == "kaldi":
        extended = np.pad(samples, (LEAD, WINDOW), mode="symmetric")
    elif config.filterbank == "nemo":
        extended = np.pad(samples, WINDOW // 2)
        extended[WINDOW // 2 + 1 : -WINDOW // 2] -= _PREEMPHASIS * samples[:-1]
    else:
        extended = np.pad(np.pad(samples, (0, WINDOW)), (WINDOW // 2, 0), mode="reflect")
    if config.normalize_peak:
        extended /= max(float(samples.max()), -float(samples.min()), 1e-6)
    return log_mel_of_windows(extended, config)[:frames]


def log_mel_of_windows(samples: Samples, config: FeatureConfig) -> Features:
    """One frame for each whole window in the samples, of which there must be at least one."""
    (taper, filters), floor = _tables(config), _ENERGY_FLOORS[config.filterbank]
    blocks = []
    with torch.autocast("cpu", enabled=False):
        for windows in torch.from_numpy(samples).unfold(0, WINDOW, HOP).split(_FRAMES_PER_BLOCK):
            padded = windows.new_zeros(len(windows), len(taper))
            if config.filterbank == "kaldi":
                # The taper is zero at the first sample, so that one needs no predecessor.
                emphasized = torch.sub(
                    windows[:, 1:], windows[:, :-1], alpha=_PREEMPHASIS, out=padded[:, 1:WINDOW]
                )
                emphasized.sub_(windows.sum(dim=1, keepdim=True), alpha=(1 - _PREEMPHASIS) / WINDOW)
            else:
                padded[:, :WINDOW] = windows
            spectrum = torch.view_as_real(torch.fft.rfft(padded.mul_(taper))).square_()  # (frames, bins, 2)
            energies = (spectrum[..., 0] + spectrum[..., 1]) @ filters
            floored = energies.add_(floor) if config.filterbank == "nemo" else energies.clamp_(min=floor)
            blocks.append(floored.log_())
    return (torch.cat(blocks) if len(blocks) > 1 else blocks[0]).numpy()


@cache
def _tables(config: FeatureConfig) -> tuple[Tensor, Tensor]:  # (FFT size,), (bins, mels)
    if config.filterbank == "whisper":
        taper = np.hanning(WINDOW + 1)[:-1]
    else:
        taper = np.pad(np.hanning(WINDOW) ** (0.85 if config.filterbank == "kaldi" else 1), (0, 512 - WINDOW))
    hertz = np.fft.rfftfreq(len(taper), 1 / SAMPLE_RATE)
    filters = (_kaldi_filters if config.filterbank == "kaldi" else _slaney_filters)(hertz, config)
    return torch.from_numpy(taper).float(), torch.from_numpy(filters).float()


def _kaldi_filters(hertz: NDArray[np.floating], config: FeatureConfig) -> NDArray[np.floating]:
    """Triangles on the mel scale, which is log1p(hertz / 700) up to a factor."""
    low, high = np.log1p(np.array([config.low_hertz, config.high_hertz]) / 700)
    edges, spacing = np.linspace(low, high, config.mels + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(np.log1p(hertz / 700)[:, None] - edges[1:-1]) / spacing)


def _slaney_filters(hertz: NDArray[np.floating], config: FeatureConfig) -> NDArray[np.floating]:
    """Triangles of equal area, spaced evenly up to 1 kHz (15 mels) and by equal ratios above."""
    growth = np.log(6.4) / 27
    top = 15 + np.log(config.high_hertz / 1000) / growth
    mels = np.linspace(config.low_hertz * 15 / 1000, top, config.mels + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.stack([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners], axis=1)
