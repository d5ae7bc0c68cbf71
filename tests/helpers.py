"""Tiny models, and a language of tones that one can learn in seconds."""

import itertools
import json
import wave
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from harken.corpus.batches import Padded
from harken.demo.synthesizer import synthesizer
from harken.model.model import Model
from harken.text.vocabulary import Vocabulary
from harken.training.presets import preset_recipe

SPEECH = Path(__file__).parents[2] / "shared" / "speech"
needs_speech = pytest.mark.skipif(not SPEECH.is_dir(), reason="the real corpora are not here")

LETTERS = "abcд"
SMALL_ENOUGH = {
    "features.mels": 24,
    "encoder": {"layers": 2, "width": 48, "feed_forward": 96, "stem_channels": 8, "kernel": 7},
    "attention": {"width": 48, "feed_forward": 96},
    "augmentation": {"frequency_masks": 0, "time_masks_per_second": 0, "frequency_warp": 0.02},
    "vocabulary.units": "characters",
    "training": {"batch_seconds": 8, "precision": "float32"},
}

_CONFORMER = {"layers": 2, "width": 16, "feed_forward": 24, "stem_channels": 4, "kernel": 5}
ENCODERS = {
    "conformer": _CONFORMER,
    "conformer_x1": _CONFORMER | {"subsampling": 1, "kernel": 4},
    "conformer_x2": _CONFORMER | {"subsampling": 2},
    "conformer_x8": _CONFORMER | {"subsampling": 8},
    "macaron": _CONFORMER
    | {
        "sublayers": ["half_feed_forward", "attention", "convolution", "half_feed_forward"],
        "positions": "relative",
        "convolution_norm": "batch",
        "norm_after_block": True,
    },
    "transformer": _CONFORMER | {"sublayers": ["attention", "feed_forward"], "positions": "sinusoidal"},
    "lstm": {"kind": "lstm", "layers": 3, "width": 12},
    "pyramid": {"kind": "lstm", "layers": 3, "width": 12, "pyramid": True, "subsampling": 8},
}
CAUSAL_ENCODERS = {
    f"causal_{name}": ENCODERS[name] | {"causal": True} | ({"left_frames": 6} if "conformer" in name else {})
    for name in ("conformer", "conformer_x1", "conformer_x8", "lstm", "pyramid")
}
ENCODERS |= CAUSAL_ENCODERS
TRANSDUCERS = {
    "graves": {"predictor": "lstm", "width": 8, "joint_width": 12},
    "one_per_frame": {"width": 8, "joint_width": 12, "context": 2, "durations": [1]},
    "durations": {"width": 8, "joint_width": 12, "activation": "relu", "durations": [0, 1, 2]},
}
_LSTM = {"kind": "lstm", "width": 12, "scoring_width": 12, "location_reach": 3, "location_filters": 2}
DECODERS = {
    "transformer": {"layers": 2, "width": 16, "feed_forward": 24},
    "content": _LSTM | {"scoring": "content"},
    "location": _LSTM | {"sharpening": 2},
    "window": _LSTM | {"window": 2},
    "multi_head": _LSTM | {"heads": 2},
}


def tiny_model(encoder="conformer", decoder="transformer", letters="ab", seed=0, **changes):
    """Random weights, large enough that its opinions are strong and varied."""
    torch.manual_seed(seed)
    sizes = {"features.mels": 16, "encoder": ENCODERS[encoder], "attention": DECODERS[decoder]}
    if encoder in CAUSAL_ENCODERS:
        sizes["features"] = {"normalization": "running", "normalize_peak": False}
    recipe = preset_recipe("joint").changed(sizes | {"vocabulary.units": "characters"}).changed(changes)
    model = Model(recipe, Vocabulary.learn([letters], recipe.vocabulary)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def random_features(lengths, mels=16, seed=0):
    random = np.random.default_rng(seed)
    return [3 * random.standard_normal((length, mels), np.float32) for length in lengths]


def padded_with_junk(sequences):
    batch = Padded.of(sequences, multiple=8)
    batch.values[~batch.valid()] = 37
    return batch


def ctc_text_probabilities(log_probs, blank):
    """The probability of every text, by listing every alignment."""
    probabilities = defaultdict(float)
    rows = log_probs.double().exp().tolist()
    for path in itertools.product(range(len(rows[0])), repeat=len(rows)):
        text = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        probabilities[text] += np.prod([row[label] for row, label in zip(rows, path, strict=True)])
    return probabilities


def all_texts(labels, longest):
    return [text for length in range(longest + 1) for text in itertools.product(labels, repeat=length)]


def sing(text, random, rate=16_000, seconds_per_letter=0.13):
    """Each letter is a swell of one tone, and the space is one too."""
    pieces = [np.zeros(rate // 10)]
    for letter in text:
        time = np.arange(int(rate * seconds_per_letter * random.uniform(0.85, 1.15))) / rate
        hertz = 300 * 1.7 ** (LETTERS + " ").index(letter)
        pieces.append(0.3 * np.hanning(len(time)) * np.sin(2 * np.pi * hertz * time))
    samples = np.concatenate([*pieces, pieces[0]])
    return (samples + 0.002 * random.standard_normal(len(samples))).astype(np.float32)


def write_wav(path, samples, rate=16_000):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return path


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), encoding="utf-8")
    return path


def tone_corpus(folder, count, seed, **singing):
    """A folder of recordings with their .txt files, and a manifest of the same, which is returned."""
    random = np.random.default_rng(seed)
    lines = []
    for index in range(count):
        words = (
            "".join(random.choice([*LETTERS], random.integers(1, 4))) for _ in range(random.integers(2, 4))
        )
        text = " ".join(words)
        audio = write_wav(folder / f"{index:03}.wav", sing(text, random, **singing))
        audio.with_suffix(".txt").write_text(text + "\n", encoding="utf-8")
        lines.append({"audio_filepath": audio.name, "text": text})
    return write_lines(folder / "manifest.jsonl", lines)


def write_sphere(path, samples, rate=16_000, coding="pcm"):
    fields = {"sample_count": len(samples), "sample_rate": rate, "sample_n_bytes": 2}
    fields["channel_count"] = 1 if samples.ndim == 1 else samples.shape[1]
    head = "NIST_1A\n   1024\n" + "".join(f"{name} -i {value}\n" for name, value in fields.items())
    head += f"sample_byte_format -s2 01\nsample_coding -s{len(coding)} {coding}\nend_head\n"
    path.write_bytes(head.encode().ljust(1024) + (samples * 32767).astype("<i2").tobytes())
    return path


def sung(text, **singing):
    return sing(text, np.random.default_rng(0), **singing)


def with_pauses(*texts, rate=16_000, seconds=1.5):
    pause = 0.002 * np.random.default_rng(0).standard_normal(int(seconds * rate), np.float32)
    return np.concatenate([part for text in texts for part in (sung(text, rate=rate), pause)])


def call(first, second, echo=0.0):
    """Two channels whose voices take turns, each with an echo of the other."""
    gap = np.zeros(16_000)
    sides = np.stack(
        [np.concatenate([first, gap, 0 * second]), np.concatenate([0 * first, gap, second])], axis=1
    )
    return sides + echo * sides[:, ::-1] + 1e-4 * np.random.default_rng(0).standard_normal(sides.shape)


def say(text):
    """Synthetic English, which a voice detector and Whisper both take for speech."""
    return synthesizer().speak(text, "m3", 150, 50)
