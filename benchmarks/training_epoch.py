"""Time a first training epoch beside ESPnet, from audio files: the same network, optimiser and precision.

ESPnet would need hours for all of LibriSpeech, so both take some of the whole epoch's batches, evenly spread
over its lengths. The command is timed on a corpus of just those utterances.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from espnet_twin import conformer_settings, espnet_config
from harness import arguments, empty_cache, fastest_of, peak_gibibytes, run_command, run_side, timed
from torch.utils.flop_counter import FlopCounterMode

import harken
from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance, total_seconds
from harken.display import Display
from harken.kernels.device import choose_dtype
from harken.kernels.linear import linear
from harken.model.model import Model
from harken.settings import flatten
from harken.text.vocabulary import Vocabulary
from harken.training.corpora import LeftOut
from harken.training.data import Planned, TrainingData
from harken.training.presets import preset_recipe
from harken.training.trainer import Trainer
from harken.training.validation import Validator

_CONFORMER = conformer_settings(layers=12, width=256, decoder_layers=6)
_CONFORMER |= {"training.optimizer": "adamw", "training.learning_rate": 1e-4, "training.batch_seconds": 100}
_CONFORMER["augmentation.speed"] = 0  # So that both sides have as many frames.
# The preset, changes to it, and how many batches are taken.
MODELS = {
    "paper": ("paper", {"training.batch_seconds": 110}, 4),
    "paper_small_batches": ("paper", {}, 6),
    "conformer": ("joint", _CONFORMER | {"training.precision": "float32"}, 8),
    "conformer_bfloat16": ("joint", _CONFORMER | {"training.precision": "bfloat16"}, 8),
}


def epoch(corpus: str, batches: list[list[int]], **options: Any) -> dict[str, float]:
    """From the end of the trial of the largest batch to the start of the look at dev."""
    times, rehearse, check = [], Trainer.rehearse, Validator.check
    TrainingData.plan = lambda *_: [[Planned(row, 1) for row in batch] for batch in batches]
    Trainer.rehearse = lambda *inputs: rehearse(*inputs) or times.append(time.perf_counter())
    Validator.check = lambda *inputs: times.append(time.perf_counter()) or check(*inputs)
    harken.train(corpus, epochs=1, device="cpu", **options)
    return {"seconds": times[1] - times[0], "gibibytes": peak_gibibytes()}


def peak_operations(dtype: torch.dtype) -> float:
    matrix = torch.randn(2048, 2048, dtype=dtype)
    return 2 * 2048**3 / fastest_of(lambda: linear(matrix, matrix), 10)[0]


def operations_per_second_of_audio(model: Model, utterance: Utterance) -> float:
    """In the products that one utterance needs, unpadded: forwards, and twice as many backwards."""
    features = Padded.of([log_mel(utterance.read(), model.config.features)])
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        model.losses(model.encode(features), Padded.of_labels([model.vocabulary.encode(utterance.text)]))
    return 3 * counter.get_total_flops() / utterance.seconds


def compare(
    name: str, corpus: list[Utterance], count: int, peers: Path, scratch: Path, command: bool
) -> None:
    preset, changes, _ = MODELS[name]
    settings = flatten(changes) | {"search.beam": 1}
    recipe = preset_recipe(preset).changed(settings)
    model = Model(recipe, Vocabulary.learn([each.text for each in corpus], recipe.vocabulary))
    plan = TrainingData(corpus, model, recipe, 0, LeftOut(len(corpus), Display())).plan(0)
    groups = sorted(
        ([corpus[each.utterance] for each in batch] for batch in plan), key=lambda batch: batch[0].seconds
    )
    count = min(count, len(groups))
    batches = [groups[(2 * place + 1) * len(groups) // (2 * count)] for place in range(count)]
    utterances = [each for batch in batches for each in batch]
    write_manifest(train := scratch / "train.jsonl", utterances)
    write_manifest(dev := scratch / "dev.jsonl", [min(corpus, key=lambda each: each.seconds)])

    with empty_cache():
        rows = [[*map(utterances.index, batch)] for batch in batches]
        options = {"corpus": str(train), "dev": str(dev), "out": str(scratch / "model"), "preset": preset}
        ours = run_side(None, "training_epoch", "epoch", settings=settings, batches=rows, **options)
    process_seconds, theirs = timed(
        run_side,
        peers,
        "peers.espnet_side",
        "epoch",
        config=espnet_config(model, from_audio=True),
        training=recipe.training.model_dump(),
        batches=[
            [(str(each.audio), model.vocabulary.encode(each.text)) for each in batch] for batch in batches
        ],
    )
    audio, dtype = total_seconds(utterances), choose_dtype(model.device, recipe.training.precision)
    print(
        f"  {audio:.0f} s of audio;"
        f" parameters: {sum(map(torch.numel, model.parameters()))} and {theirs['parameters']}"
    )
    for side, result in (("harken", ours), ("ESPnet", theirs)):
        print(f"  {side}: {audio / result['seconds']:.1f} s of audio a second, {result['gibibytes']:.1f} GiB")
    median = sorted(utterances, key=lambda each: each.seconds)[len(utterances) // 2]
    work, peak = operations_per_second_of_audio(model, median), peak_operations(dtype)
    print(
        f"  {theirs['seconds'] / ours['seconds']:.2f} times as fast,"
        f" at {work * audio / ours['seconds'] / peak:.0%}"
        f" of the peak ({work / 1e9:.1f} GFLOP a second of audio; {peak / 1e9:.0f} GFLOP/s)",
        flush=True,
    )
    if command:
        with empty_cache():
            seconds, _ = run_command(
                *(
                    "train",
                    train,
                    "--dev",
                    dev,
                    "--out",
                    scratch / "again",
                    "--preset",
                    preset,
                    "--epochs",
                    1,
                ),
                *("--device=cpu", *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())),
            )
        print(
            f"  The whole command: {seconds:.0f} s. ESPnet's whole process: {process_seconds:.0f} s",
            flush=True,
        )


def main() -> None:
    parser = arguments(__doc__)
    usable = [*MODELS][: 3 + (choose_dtype(torch.device("cpu")) == torch.bfloat16)]
    parser.add_argument("--models", nargs="+", choices=MODELS, default=usable)
    parser.add_argument("--corpora", nargs="+", default=["librispeech", "an4"])
    parser.add_argument("--batches", type=int, help="instead of a few; a large number takes all")
    options = parser.parse_args()
    for corpus in options.corpora:
        utterances = Reader().read(options.speech / corpus / "train.jsonl")
        for name in options.models:
            print(f"{name} on {corpus}")
            with tempfile.TemporaryDirectory() as scratch:
                count = options.batches or MODELS[name][2]
                compare(
                    name, utterances, count, options.peers, Path(scratch), command=corpus == "librispeech"
                )


if __name__ == "__main__":
    main()
