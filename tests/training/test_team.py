"""Training on several processes, which here talk through gloo on loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from team_member import SETTINGS

import harken
from harken.training.data import TrainingData
from harken.training.feed import deal

TESTS = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")


def torchrun(*arguments):
    launch = ["--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, "--local-addr", "127.0.0.1", *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )


def assert_same_weights(first, second):
    torch.testing.assert_close(
        *(load_file(each / "model.safetensors") for each in (first, second)), atol=1e-4, rtol=0
    )


def train(corpus, out, settings=(), **options):
    return harken.train(
        corpus, out, settings=SETTINGS | dict(settings), device="cpu", **{"epochs": 2} | options
    )


@pytest.fixture(scope="module")
def runs(small_corpus, trained, tmp_path_factory):
    """One launch does them all, since starting takes longer than any."""
    folder = tmp_path_factory.mktemp("team")
    flawed = shutil.copytree(small_corpus.parent, folder / "flawed")
    for name in ("002.wav", "011.wav"):  # Their headers are whole, so only loading finds them out.
        content = (flawed / name).read_bytes()
        (flawed / name).write_bytes(content[:44] + bytes(len(content) - 44))
    process = torchrun(TESTS / "team_member.py", small_corpus, trained, folder)
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    return folder


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])
@pytest.mark.parametrize("batches", [1, 2, 3, 6])
def test_a_step_is_dealt_whole_and_evenly(size, batches):
    step = [[(batch, row) for row in range(24)] for batch in range(batches)]
    hands = [[item for part in deal(step, rank, size) for item in part] for rank in range(size)]
    assert sorted(item for hand in hands for item in hand) == [item for batch in step for item in batch]
    assert {len(hand) for hand in hands} == {24 * batches // size}


@pytest.mark.parametrize(("name", "batches"), [("whole", 2), ("halves", 1), ("accumulated", 4)])
def test_two_processes_learn_what_one_does_from_the_combined_batch(
    runs, small_corpus, tmp_path, monkeypatch, name, batches
):
    steps = TrainingData.steps
    monkeypatch.setattr(
        TrainingData,
        "steps",
        lambda *arguments: [[[each for batch in step for each in batch]] for step in steps(*arguments)],
    )
    train(small_corpus, tmp_path, {"training.batches_per_step": batches})
    assert_same_weights(runs / name, tmp_path)
    ours, theirs = (
        json.loads((out / "metrics.jsonl").read_text().splitlines()[-1]) for out in (runs / name, tmp_path)
    )
    assert ours["ctc"] == pytest.approx(theirs["ctc"], rel=1e-3)


@pytest.mark.parametrize("name", ["timed", "adapted"])
def test_both_processes_end_with_the_same_weights(runs, name):
    weights = [load_file(runs / f"{name}-{rank}.safetensors") for rank in range(2)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    torch.testing.assert_close(weights[0], load_file(runs / name / "model.safetensors"), atol=0, rtol=0)


def test_a_process_with_nothing_to_learn_from_holds_nobody_up(runs, small_corpus, tmp_path):
    settings = {"training.batch_seconds": 0.1, "training.batches_per_step": 2}
    train(runs / "flawed", tmp_path, settings, dev=small_corpus, epochs=1)
    assert_same_weights(runs / "skipping", tmp_path)
    report = (runs / "skipping/report.html").read_text()
    assert report.count("002.wav is silent") == report.count("011.wav is silent") == 1


def test_a_run_that_one_process_stops_resumes_on_another_number(runs, small_corpus, capsys):
    train(small_corpus, runs / "stopped")
    assert "at step 4" in capsys.readouterr().err
    assert_same_weights(runs / "stopped", runs / "whole")
    assert_same_weights(runs / "resumed", runs / "whole")


def test_the_command_says_a_mistake_once(small_corpus, tmp_path):
    process = torchrun(
        "-m", "harken", "train", small_corpus, "--dev", small_corpus, "--out", tmp_path, "--set", "layer=1"
    )
    assert process.returncode != 0
    assert process.stderr.count("there is no setting 'layer'") == 1


def test_a_batch_too_large_for_memory_is_refused_before_the_first_step(small_corpus, tmp_path, monkeypatch):
    def exhausted(model, features):
        assert features.lengths.max() > 150
        raise torch.OutOfMemoryError

    monkeypatch.setattr("harken.model.model.Model.encode_unfrozen", exhausted)
    monkeypatch.delattr("harken.training.trainer.Trainer.step")
    with pytest.raises(harken.HarkenError, match=r"batch_seconds=2 --set training\.batches_per_step=2"):
        train(small_corpus, tmp_path)


def test_two_processes_splice_as_one_does(runs, small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("harken.training.word_finding._FIRST_EPOCH", 1)
    monkeypatch.setattr("harken.training.splicing._LEAST_LOG_PROB", -1e9)
    train(small_corpus, tmp_path)
    assert_same_weights(runs / "spliced", tmp_path)
    with pytest.raises(AssertionError):
        assert_same_weights(runs / "spliced", runs / "halves")
