"""The transducer loss beside torchaudio, and the speed of training and search, with no corpus or download."""

import argparse
import json
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transducer_loss
from harness import run_command, time_each

import harken
from harken.audio.features import FRAMES_PER_SECOND
from harken.corpus.batches import Padded
from harken.corpus.utterance import total_seconds
from harken.demo.corpus import make_corpus
from harken.display import Display
from harken.model.model import Model
from harken.text.vocabulary import BLANK, Vocabulary
from harken.training.data import Batch
from harken.training.presets import preset_recipe
from harken.training.trainer import Trainer

_SECONDS = 12  # Of each made-up utterance.
_EPOCHS, _MOST_WER = 25, 50


def time_steps(preset: str, device: str, utterances: int, steps: int) -> None:
    recipe, random = preset_recipe(preset), np.random.default_rng(0)
    labels, rate = (30, 14) if recipe.vocabulary.units == "characters" else (recipe.vocabulary.pieces, 4)
    vocabulary = Vocabulary.of([BLANK, *(chr(0x4E00 + label) for label in range(labels))], [])
    trainer = Trainer(Model(recipe, vocabulary).to(device), recipe.training)
    features = random.standard_normal(
        (utterances, _SECONDS * FRAMES_PER_SECOND, recipe.features.width), np.float32
    )
    batch = Batch(
        Padded.of([*features]), Padded.of_labels(random.integers(1, labels, (utterances, rate * _SECONDS)))
    )
    trainer.step([batch], 0.01)
    # A step ends by reading its gradient's norm, so the GPU is never more than an update behind.
    seconds, losses = time_each(lambda _: trainer.step([batch], 0.01), range(steps))
    assert all(losses), "a gradient is not finite"
    memory = f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB so far" if device == "cuda" else ""
    print(
        f"{preset}: {steps * utterances * _SECONDS / seconds:.0f} s of audio a second"
        f" in {trainer.dtype}{memory}",
        flush=True,
    )


def train_and_search(folder: Path, device: str, processes: int) -> None:
    """The real command, on the demo's voices, with all three heads."""
    splits = make_corpus(folder, Display(quiet=True))
    run_command(
        *("train", folder / "train.jsonl", "--dev", folder / "dev.jsonl", "--out", folder / "model"),
        *("--epochs", _EPOCHS, "--device", device, "--set", "transducer.durations=[1]"),
        *("--set", f"training.batch_seconds={40 / processes}"),
        processes=processes,
    )
    first, *_, last = map(json.loads, (folder / "model/metrics.jsonl").read_text().splitlines())
    speed = (_EPOCHS - 1) * total_seconds(splits["train"]) / (last["seconds"] - first["seconds"])
    print(f"harken train, processes: {processes}: {speed:.0f} s of audio a second, checks included")
    recognizer = harken.load(folder / "model", device=device, quiet=True)
    for search in ("joint", "transducer", "ctc", "rescore"):
        options = {"decode": search, "beam": 20, "vad": False}
        recognizer.evaluate(splits["dev"][:2], **options)
        found = recognizer.evaluate(splits["test"], **options)
        print(
            f"{found.search}: {found.audio_seconds / found.seconds:.0f} s of audio a second,"
            f" WER {found.wer:.1f}%",
            flush=True,
        )
        assert found.wer < _MOST_WER, "training has failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="an environment with torchaudio, if this one lacks it")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script")
    options = parser.parse_args()
    device, peers = options.device, options.peers if options.peers and options.peers.is_dir() else None
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("There is no CUDA GPU here, or this torch was built without CUDA.")
    is_gpu = device == "cuda"
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if is_gpu else 'the CPU'}")
    for preset in ("small", "transducer", "paper", "medium", "large")[: 5 if is_gpu else 3]:
        time_steps(preset, device, *((32, 10) if is_gpu else (1, 1)))
    with tempfile.TemporaryDirectory() as scratch:
        train_and_search(Path(scratch), device, min(2, torch.cuda.device_count()) if is_gpu else 2)
    if peers is None and not find_spec("torchaudio"):
        raise SystemExit("The last part needs torchaudio. Install it here, or give --peers.")
    for mixed in (False, True)[: 1 + is_gpu]:
        transducer_loss.compare(peers, device, 32 if is_gpu else 1, mixed)


if __name__ == "__main__":
    main()
