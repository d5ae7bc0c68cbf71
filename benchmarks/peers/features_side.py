"""The peers' side of the features benchmark. This runs in the peers' environment."""

from collections.abc import Callable
from typing import Any

import kaldi_native_fbank
import numpy as np
import soundfile
import torch
from harness import fastest_of
from torchaudio.compliance import kaldi


def _torchaudio(samples: np.ndarray) -> Any:
    return kaldi.fbank(torch.from_numpy(samples)[None], num_mel_bins=80, high_freq=7600, snip_edges=False)


def _native(samples: np.ndarray) -> Any:
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, 7600
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(16_000, samples)
    bank.input_finished()
    return np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])


def features(paths: list[str]) -> dict[str, tuple[float, float, float]]:
    def read(path: str) -> np.ndarray:
        return soundfile.read(path, dtype="float32")[0]

    def measure(compute: Callable[[np.ndarray], Any]) -> tuple[float, float, float]:
        from_samples, found = fastest_of(lambda: [*map(compute, recordings)], 5)
        return (
            from_samples,
            fastest_of(lambda: [compute(read(path)) for path in paths], 2)[0],
            float(found[0].mean()),
        )

    recordings = [*map(read, paths)]
    return {"torchaudio": measure(_torchaudio), "kaldi-native-fbank": measure(_native)}
