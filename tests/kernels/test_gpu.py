"""The CUDA path gives the CPU's results, and seldom waits for the GPU."""

import copy
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import SMALL_ENOUGH, TRANSDUCERS, random_features, sung, tiny_model
from tiny_checkpoints import FAMILIES, save_tiny

import harken
from harken.corpus.batches import Padded
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.search.beam import Beam
from harken.training.data import Batch
from harken.training.trainer import Trainer

MODELS = {
    "conformer": {"transducer": TRANSDUCERS["graves"]},
    "macaron": {"encoder": "macaron", "transducer": TRANSDUCERS["durations"]},
    "causal": {"encoder": "causal_conformer", "transducer": TRANSDUCERS["one_per_frame"]},
    "lstm": {"encoder": "lstm", "decoder": "window"},
}
pytestmark = pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
LOOSE = {"atol": 2e-2, "rtol": 2e-2}  # cuDNN rounds float32 to ten bits.


def batch_of(count):
    texts = [[1, 2, 1][: 1 + row % 3] for row in range(count)]
    return Batch(Padded.of(random_features([40 - row for row in range(count)])), Padded.of_labels(texts))


def gradient(model):
    features, texts = batch_of(3)
    for module in model.train().modules():  # cuDNN's LSTM has no backward pass otherwise.
        module.rate = 0
    torch.manual_seed(0)
    model.total_loss(model.losses(model.encode(features), texts)).backward()
    return torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])


@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_the_cpus(name, gpu):
    ours, theirs = gradient(tiny_model(**MODELS[name]).to("cuda")), gradient(tiny_model(**MODELS[name]))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.parametrize("name", MODELS)
def test_a_step_in_mixed_precision_waits_no_more_for_more_utterances(name, gpu):
    model = tiny_model(**MODELS[name], **{"attention.scheduled_sampling": 0.1}).to("cuda")
    trainer, waits = Trainer(model, model.config.training.changed({"precision": "bfloat16"})), []
    for count in (1, 2, 5):
        before = gpu.waits
        assert trainer.step([batch_of(count)], 0.5)
        waits.append(gpu.waits - before)
    assert 0 < waits[2] <= waits[1]


@pytest.mark.parametrize(
    ("name", "search"),
    [
        *(("conformer", search) for search in ("joint", "attention", "ctc", "transducer")),
        *((name, "transducer") for name in ("macaron", "causal")),
        ("lstm", "joint"),
    ],
)
@torch.no_grad()
def test_a_search_finds_what_the_cpu_does_without_waiting_at_each_step(name, search, gpu, monkeypatch):
    model, steps, extended = tiny_model(**MODELS[name]), [], Beam.extended
    settings = settle_search(model.config, decode=search, beam=3, nbest=2, length_bonus=2.5)
    on_gpu = copy.deepcopy(model).to("cuda")
    monkeypatch.setattr(Beam, "extended", lambda *step: steps.append(gpu.waits) or extended(*step))
    encoded = model.encode(
        Padded.of(random_features([30, 23, 11] if "transducer" in search else [90, 47, 21]))
    )
    found = decode(on_gpu, encoded.to(on_gpu.device), settings, timed=True)
    assert len({*steps}) <= 1 + len(steps) // 16 < len(steps)  # There were waits between so few of them.
    for ours, theirs in zip(found, decode(model, encoded, settings, timed=True), strict=True):
        torch.testing.assert_close([each.score for each in ours], [each.score for each in theirs], **LOOSE)
        assert ours[0].labels == theirs[0].labels or theirs[0].score - theirs[1].score < 0.02


def test_training_stops_resumes_and_saves_a_model_that_the_cpu_opens(
    small_corpus, tmp_path, gpu, monkeypatch
):
    def stop_once(check, model):
        assert model.device.type == "cuda"
        if check.epoch == 1:
            signal.raise_signal(signal.SIGTERM)

    options = {"preset": "joint", "epochs": 2, "device": "cuda", "on_check": stop_once}
    options["settings"] = SMALL_ENOUGH | {
        "training.mwer": 0.2,
        "training.batch_seconds": 15,
        "search.beam": 2,
    }
    with pytest.raises(SystemExit):
        harken.train(small_corpus, tmp_path, **options)
    harken.train(small_corpus, tmp_path, **options)
    losses = [
        json.loads(line)["ctc"]["dev_loss"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()
    ]
    assert losses[1] < losses[0]
    harken.load(tmp_path, device="cpu").transcribe(sung("ab"), sample_rate=16_000)


def test_adapting_keeps_frozen_layers_output(small_corpus, trained, tmp_path, gpu):
    settings = {"adaptation.layers": 1, "search.beam": 1}
    adapted = harken.train(
        small_corpus, tmp_path, start_from=trained, epochs=1, settings=settings, device="cuda"
    )
    assert adapted.transcribe(sung("ab c"), sample_rate=16_000).text == "ab c"


@pytest.mark.parametrize(
    "options",
    [{}, {"decode": "joint", "hotwords": ["cab"]}, {"decode": "ctc", "hotwords": ["cab"]}, {"chunk": 0.3}],
)
def test_transcripts_are_the_cpus(live_model, options, gpu):
    ours, theirs = (
        harken.load(live_model, device=device).transcribe(sung("cab дa"), sample_rate=16_000, **options)
        for device in ("cuda", "cpu")
    )
    assert ours.text == theirs.text != ""
    np.testing.assert_allclose(
        [word.start for word in ours.words], [word.start for word in theirs.words], atol=0.05
    )


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "headless"])
def test_so_are_those_of_pretrained_families(family, tmp_path, gpu):
    save_tiny(family, tmp_path)
    ours, theirs = (
        harken.load(tmp_path, device=device, precision="float32").transcribe(
            sung("ab"), sample_rate=16_000, vad=False
        )
        for device in ("cuda", "cpu")
    )
    assert ours.alternatives[0].score == pytest.approx(theirs.alternatives[0].score, rel=0.05, abs=0.05)


def test_the_lattice_kernel_compiles_for_a_real_gpu(tmp_path):
    """The interpreter accepts much that the compiler does not, and compiling needs no GPU."""
    pytest.importorskip("triton")
    script = """
import triton
from triton.backends.compiler import GPUTarget
from harken.kernels.transducer_lattice_gpu import _sum_paths as kernel

types = ["*fp32", "*i64", "*i64", "*i64", "*fp64", "*fp64", "*fp32", "*fp32", "constexpr", "constexpr"]
source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types)), {"durations": 2, "lanes": 128})
print(triton.compile(source, GPUTarget("cuda", 80, 32)).asm["ptx"])
"""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert "bar.sync" in subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
