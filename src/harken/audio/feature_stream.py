"""Log-mel features of audio that arrives in pieces."""

import numpy as np

from harken.audio.features import (
    HOP,
    LEAD,
    WINDOW,
    FeatureConfig,
    Features,
    log_mel,
    log_mel_of_windows,
)
from harken.audio.samples import NO_SAMPLES, Samples


class FeatureStream:
    """Gives the frames of `log_mel` in blocks of a fixed size, however the audio was cut up."""

    def __init__(self, config: FeatureConfig, block_frames: int) -> None:
        self.sample_count = 0
        self._config = config
        self._block_frames = block_frames
        self._block_samples = (block_frames - 1) * HOP + WINDOW
        self._frames_given = 0
        self._samples = (
            NO_SAMPLES  # From the start of the next window, or of the audio until the first block.
        )

    @property
    def samples_wanted(self) -> int:
        """For the next block."""
        lead = 0 if self._frames_given else LEAD
        return self._block_samples - lead - len(self._samples)

    def feed(self, samples: Samples) -> list[Features]:
        self.sample_count += len(samples)
        self._samples = np.concatenate([self._samples, samples])
        needed = self._block_samples
        if self._frames_given == 0 and len(self._samples) + LEAD >= needed:
            self._samples = np.pad(self._samples, (LEAD, 0), mode="symmetric")
        blocks = []
        while len(self._samples) >= needed:
            blocks.append(log_mel_of_windows(self._samples[:needed], self._config))
            self._samples = self._samples[self._block_frames * HOP :]
            self._frames_given += self._block_frames
        return blocks

    def finish(self) -> Features:
        """The frames that remain, however few."""
        if self._frames_given == 0:
            return log_mel(self._samples, self._config)
        mirrored = np.pad(self._samples, (0, WINDOW), mode="symmetric")
        return log_mel_of_windows(mirrored, self._config)[
            : self._config.frame_count(self.sample_count) - self._frames_given
        ]
