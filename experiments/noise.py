"""A copy of a corpus with noise mixed in."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from harken.audio.finding import find_audio
from harken.audio.reading import read_audio
from harken.audio.samples import SAMPLE_RATE
from harken.audio.writing import encode_audio
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.files import write_whole

LEAST_DB, MOST_DB = 0, 15


def with_noise(corpus: Path, noise: Path, folder: Path) -> Path:
    """Each utterance gets a random stretch of one recording, at a random ratio. Returns the manifest."""
    manifest = folder / "manifest.jsonl"
    with FileLock(folder / "lock"):
        if manifest.exists():
            return manifest
        noises, random, mixed = [*map(read_audio, find_audio(noise))], np.random.default_rng(0), []
        for number, utterance in enumerate(Reader().read(corpus)):
            speech, recording = utterance.read(), noises[random.integers(len(noises))]
            stretch = recording.take(random.integers(len(recording)) + np.arange(len(speech)), mode="wrap")
            samples = speech + stretch * speech.std() / stretch.std() / 10 ** (
                random.uniform(LEAST_DB, MOST_DB) / 20
            )
            samples = (samples / max(1, np.abs(samples).max())).astype(np.float32)
            write_whole(path := folder / f"{number}.wav", encode_audio(samples, "wav", "pcm_s16le"))
            mixed.append(
                replace(utterance, file=path, seconds=len(samples) / SAMPLE_RATE, offset=None, channel=None)
            )
        write_manifest(manifest, mixed)
    return manifest
