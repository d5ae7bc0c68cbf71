"""Silero's voice activity model, run on many steps at once."""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from harken.audio.samples import Samples

STEP = 512  # Samples for each answer.

_CONTEXT = 64
_QUIETEST_PEAK = 0.1  # The model misses faint speech, so fainter audio is amplified to this peak.
_MOST_GAIN = 300
_GAIN_RADIUS_STEPS = 15  # The peak is taken within half a second, so a loud speaker cannot hide a quiet one.


class VoiceDetector:
    def __init__(self) -> None:
        self._context = np.zeros(_CONTEXT, np.float32)
        self._state: tuple[Tensor, Tensor] | None = None

    @torch.inference_mode()
    def feed(self, block: Samples, peak: float = 0) -> NDArray[np.float32]:  # (steps,)
        """The chance of speech in each step. Only a recording's last block may end within a step.

        A short block should come with the `peak` of those before it.
        """
        weights, lstm = _network()
        samples = np.concatenate([self._context, block, np.zeros(-len(block) % STEP)], dtype=np.float32)
        self._context = samples[-_CONTEXT:]
        steps = torch.from_numpy(samples).unfold(0, _CONTEXT + STEP, STEP)  # (steps, context + step)
        step_peaks = steps.abs().amax(dim=1)[None]  # (1, steps)
        local_peaks = F.max_pool1d(step_peaks, 2 * _GAIN_RADIUS_STEPS + 1, 1, _GAIN_RADIUS_STEPS)
        gains = (_QUIETEST_PEAK / local_peaks.clamp(min=max(peak, 1e-9))).clamp(1, _MOST_GAIN)
        steps = torch.cat([steps, steps[:, -_CONTEXT - 1 : -1].flip(1)], dim=1).mul_(gains.mT)  # Reflected.
        # The model's first layer is this Fourier transform, written out as a convolution.
        spectra = torch.fft.rfft(steps.unfold(1, 256, 128) * torch.hann_window(256))
        squares = torch.view_as_real(spectra).square()
        hidden = (squares[..., 0] + squares[..., 1]).sqrt()  # (steps, 4, bins)
        for layer, stride in enumerate((1, 2, 2, 1), 1):
            weight, bias = weights[f"conv{layer}.weight"], weights[f"conv{layer}.bias"]
            # Written as a product, since oneDNN would compile a convolution for every length of block.
            taps = F.pad(hidden, (0, 0, 1, 1)).unfold(1, 3, stride).mT.flatten(2)  # (steps, time, 3 · dim)
            hidden = F.linear(taps.contiguous(), weight, bias).relu_()
        hidden, self._state = lstm(hidden[:, 0], self._state)
        return (
            (hidden.relu() @ weights["final_conv.weight"][0, :, 0] + weights["final_conv.bias"])
            .sigmoid()
            .numpy()
        )


@cache
def _network() -> tuple[dict[str, Tensor], nn.LSTM]:
    # The package is not imported, because that would set torch to one thread.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    weights = safetensors.torch.load_file(str(path))
    for layer in range(1, 5):  # Ordered by tap and then by channel, so that the taps are contiguous rows.
        weights[f"conv{layer}.weight"] = weights[f"conv{layer}.weight"].mT.flatten(1)
    lstm = nn.LSTM(128, 128, device="meta")
    named = {name: weights[f"lstm_cell.{name.removesuffix('_l0')}"] for name in lstm.state_dict()}
    lstm.load_state_dict(named, assign=True)
    return weights, lstm
