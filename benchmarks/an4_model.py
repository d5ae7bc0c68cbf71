"""The trained model that the search benchmarks share, and AN4 as its input."""

import argparse
import json
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from espnet_twin import conformer_settings
from harness import CACHE, arguments, write_wav
from tokenizers import Tokenizer

import harken
from harken.audio.samples import SAMPLE_RATE
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance, total_seconds
from harken.model.model import Model
from harken.text.vocabulary import Vocabulary

FOLDER = CACHE / "an4"
LONG_SECONDS = 15


def search_options(description: str | None) -> argparse.Namespace:
    parser = arguments(description)
    parser.add_argument(
        "--model", type=Path, default=FOLDER / "model", help="where the model is, or is to be trained"
    )
    return parser.parse_args()


def trained_model(speech: Path, folder: Path) -> Model:
    """ESPnet's Conformer at 4 × 144, trained on first use: only a real model stops where it should."""
    if (folder / "report.html").exists():
        return harken.load(folder, device="cpu", quiet=True).model
    utterances = Reader().read(speech / "an4/train.jsonl")
    write_manifest(FOLDER / "train.jsonl", [*utterances[::2], *joined(utterances[1::2], "train")])
    settings = conformer_settings(layers=4, width=144, decoder_layers=2)
    settings |= {"transducer.predictor": "lstm"}
    dev = speech / "an4/dev.jsonl"
    return harken.train(
        FOLDER / "train.jsonl", folder, dev=dev, preset="joint", epochs=16, settings=settings, device="cpu"
    ).model


def test_set(speech: Path, long: bool = False) -> list[Utterance]:
    """Longest first, so that batches on both sides hold little padding."""
    utterances = Reader().read(speech / "an4/test.jsonl")
    return sorted(joined(utterances, "test") if long else utterances, key=lambda each: -each.seconds)


def joined(utterances: Sequence[Utterance], name: str) -> list[Utterance]:
    """End to end in a random order, in files of about LONG_SECONDS."""
    results, group = [], []
    for utterance in random.Random(0).sample(utterances, len(utterances)):
        group.append(utterance)
        if total_seconds(group) > LONG_SECONDS - 1.5:
            path, samples = (
                FOLDER / f"{name}-{len(results)}.wav",
                np.concatenate([each.read() for each in group]),
            )
            write_wav(path, samples)
            text = " ".join(each.text for each in group)
            results.append(Utterance(path.stem, path, len(samples) / SAMPLE_RATE, text))
            group = []
    return results


def widened(model: Model, labels: int) -> Model:
    """With more labels, each a blurred and much less likely copy of a real one. It spells as before."""
    described, known = json.loads(model.vocabulary.tokenizer.to_str()), len(model.vocabulary)
    described["model"]["vocab"] |= {chr(0x4E00 + label): label for label in range(known, labels)}
    tokenizer = Tokenizer.from_str(json.dumps(described))
    weights, generator = model.state_dict(), torch.Generator().manual_seed(0)
    sources = torch.randint(1, known, (max(labels - known, 0),), generator=generator)
    for name, tensor in weights.items():
        if name.split(".")[-2] in ("embedding", "output"):
            blur = 0.3 * tensor.std() * torch.randn(tensor[sources].shape, generator=generator)
            weights[name] = torch.cat([tensor, tensor[sources] + blur - 12 * name.endswith("bias")])
    return Model.of(model.config, Vocabulary(tokenizer), weights)
