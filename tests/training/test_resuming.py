import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from helpers import SMALL_ENOUGH

import harken
from harken.settings import flatten
from harken.training.data import TrainingData
from harken.training.out_folder import OutFolder
from harken.training.trainer import Trainer

SETTINGS = flatten(SMALL_ENOUGH) | {
    "training.batch_seconds": 4,
    "training.save_seconds": 0,
    "augmentation.frequency_masks": 2,
    "augmentation.time_masks_per_second": 1,
}
EPOCHS = 10


def train(corpus, out, settings=(), **options):
    return harken.train(corpus, out, settings=SETTINGS | dict(settings), **{"epochs": EPOCHS} | options)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def stopped(monkeypatch, steps, *arguments, **options):
    """Press Ctrl-C in the middle of that step."""
    step, left = Trainer.step, iter(range(steps - 1, -99, -1))

    def interrupted(*inputs):
        if next(left) == 0:
            signal.raise_signal(signal.SIGINT)
        return step(*inputs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", interrupted)
        train(*arguments, **options)


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A shell starts a background job with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def unbroken(small_corpus, tmp_path_factory):
    train(small_corpus, out := tmp_path_factory.mktemp("unbroken"))
    return out


def test_a_run_killed_at_random_moments_and_in_a_save_ends_with_the_same_weights(
    small_corpus, unbroken, tmp_path
):
    options = [f"--set={name}={json.dumps(value)}" for name, value in SETTINGS.items()]
    command = [sys.executable, "-m", "harken", "train", small_corpus]
    command += [
        "--out",
        tmp_path,
        "--epochs",
        str(EPOCHS),
        "--threads",
        str(torch.get_num_threads()),
        *options,
        "--set=training.workers=1",
    ]
    chance, state, saved = random.Random(0), tmp_path / "state.safetensors", None
    for in_a_save in (False, True, False):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and (not state.exists() or state.stat().st_mtime_ns == saved):
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.3))
            while process.poll() is None and in_a_save and not any(tmp_path.glob(".harken-*")):
                pass
            workers = psutil.Process(process.pid).children()
            process.kill()
        deadline = time.monotonic() + 60  # A worker that is loading torch's libraries exits after that.
        with suppress(psutil.NoSuchProcess):
            while any(worker.status() != "zombie" for worker in workers):
                assert time.monotonic() < deadline, "a worker has outlived its parent"
                time.sleep(0.02)
        assert process.returncode != 0
        saved = state.stat().st_mtime_ns
    train(small_corpus, tmp_path)
    assert weights(tmp_path) == weights(unbroken)
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(unbroken))  # noqa: PTH208


def test_ctrl_c_resumes_in_mid_epoch_without_replaying(small_corpus, unbroken, tmp_path, monkeypatch, capsys):
    loaded, load = [], TrainingData.load
    monkeypatch.setattr(
        TrainingData, "load", lambda self, *batch: loaded.append(repr(batch[:2])) or load(self, *batch)
    )
    for steps in (3, 55):
        stopped(monkeypatch, steps, small_corpus, tmp_path, {"training.save_seconds": 100})
    assert "at step 4: epoch 1, batch 4" in capsys.readouterr().err
    assert harken.load(tmp_path).evaluate(small_corpus).cer > 0
    train(small_corpus, tmp_path)
    assert len(loaded) == len({*loaded}) + 1  # The largest batch is tried first.
    assert weights(tmp_path) == weights(unbroken)
    figures = [
        [json.loads(line)["ctc"] for line in (out / "metrics.jsonl").open()] for out in (tmp_path, unbroken)
    ]
    assert figures[0] == [pytest.approx(row) for row in figures[1]]


@pytest.mark.parametrize("kind", ["streaming", "adadelta", "adapting"])
def test_so_do_other_kinds_of_run(small_corpus, trained, tmp_path, monkeypatch, kind):
    options = {"epochs": 2, "preset": "streaming" if kind == "streaming" else None}
    if kind == "adapting":
        options["start_from"] = trained
        monkeypatch.setattr(
            sys.modules[__name__], "SETTINGS", {"adaptation.layers": 1, "training.batch_seconds": 4}
        )
        monkeypatch.setattr("harken.training.baseline.Baseline.keep_better", lambda _, *result: result)
    settings = {"training.optimizer": "adadelta"} if kind == "adadelta" else {}
    if kind == "streaming":
        settings["attention.kind"] = "transformer"
    train(small_corpus, tmp_path / "a", settings, **options)
    stopped(monkeypatch, 9, small_corpus, tmp_path / "b", settings, **options)
    train(small_corpus, tmp_path / "b", settings, **options)
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


@pytest.mark.parametrize("writes", [12, 31])
def test_a_full_disk_stops_the_run_and_loses_nothing(small_corpus, unbroken, tmp_path, monkeypatch, writes):
    left = iter(range(writes, -99, -1))

    def sync(_):
        if next(left) <= 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(harken.HarkenError, match=r"No space left.*resume"):
        patch.setattr(os, "fsync", sync)
        train(small_corpus, tmp_path)
    train(small_corpus, tmp_path)
    assert weights(tmp_path) == weights(unbroken)


def test_a_run_that_diverges_goes_back_and_finishes(small_corpus, tmp_path, monkeypatch, capsys):
    step, count = Trainer.step, iter(range(10**6))

    def exploding(trainer, *batch):
        if next(count) == 15:
            trainer.model.ctc.output.weight.data.fill_(torch.nan)
        return step(trainer, *batch)

    monkeypatch.setattr(Trainer, "step", exploding)
    assert all(weight.isfinite().all() for weight in train(small_corpus, tmp_path).model.parameters())
    assert "goes back to its best weights" in capsys.readouterr().err
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["ctc"]["dev_loss"] < 10


def test_the_same_run_again_does_nothing_and_another_is_refused(
    small_corpus, unbroken, tmp_path, monkeypatch
):
    before = weights(unbroken)
    monkeypatch.delattr(Trainer, "step")
    moved = shutil.copytree(small_corpus.parent, tmp_path / "moved", copy_function=shutil.copyfile)
    train(moved / small_corpus.name, unbroken)
    for options, cause in [
        ({"seed": 1}, "--seed 0, not 1"),
        ({"epochs": 3}, "--epochs 10, not 3"),
        ({"settings": {"encoder.layers": 1}}, "encoder.layers=1"),
        ({"dev": small_corpus}, "the corpus has changed"),
    ]:
        with pytest.raises(harken.HarkenError, match=f"different run.*{cause}"):
            train(small_corpus, unbroken, **options)
    content = (moved / "004.wav").read_bytes()
    (moved / "004.wav").write_bytes(content[:100] + content[100:][::-1])
    with pytest.raises(harken.HarkenError, match="the corpus has changed"):
        train(moved / small_corpus.name, unbroken)
    assert weights(unbroken) == before


def test_two_runs_cannot_share_a_folder(small_corpus, tmp_path):
    with OutFolder(tmp_path, splits_dev=True).held(), pytest.raises(harken.HarkenError, match="Another run"):
        train(small_corpus, tmp_path)


def test_a_damaged_state_is_named(small_corpus, tmp_path, monkeypatch):
    stopped(monkeypatch, 2, small_corpus, tmp_path)
    state = tmp_path / "state.safetensors"
    state.write_bytes(state.read_bytes()[:-9])
    with pytest.raises(harken.HarkenError, match=r"state.safetensors is damaged"):
        train(small_corpus, tmp_path)


@pytest.mark.parametrize(
    ("version", "place", "last_losses"),
    [
        *((version, "11: epoch 4, batch 2", [3.7701, 3.3935, 3.1765, 3.1203]) for version in (1, 2)),
        (3, "27: epoch 9, batch 2", [2.3105, 2.2308, 2.1915, 2.1814]),  # It has found its words.
    ],
)
def test_a_released_state_resumes_and_ends_as_its_release_would_have(
    small_corpus, tmp_path, capsys, version, place, last_losses
):
    out = shutil.copytree(Path(__file__).parent / f"state_{version}", tmp_path / "out")
    asked = json.loads((out / "run.json").read_text())["asked"]
    harken.train(small_corpus, out, epochs=asked["--epochs"], settings=asked["settings"])
    assert f"at step {place}" in capsys.readouterr().err
    losses = [
        json.loads(line)["ctc"]["dev_loss"] for line in (out / "metrics.jsonl").read_text().splitlines()
    ]
    assert losses[-4:] == pytest.approx(last_losses, abs=2e-3)
