"""GPUs that torch or Triton cannot use."""

import os
import stat
import subprocess
from pathlib import Path

import pytest
import torch

from harken.errors import HarkenError
from harken.kernels import device, transducer_lattice
from harken.kernels.device import choose_device
from harken.training.team import Team


@pytest.fixture
def old_gpus(monkeypatch):
    """The names of the devices that have no kernels, on a machine with two GPUs."""
    names = {"cuda", "cuda:0", "cuda:1"}
    make_ones = torch.ones

    def make_ones_or_fail(size, device):
        if str(device) in names:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore.")
        return make_ones(size)

    monkeypatch.setattr(torch, "ones", make_ones_or_fail)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    device._choose_default_device.cache_clear()
    yield names
    device._choose_default_device.cache_clear()


def test_an_unsupported_gpu_falls_back_to_the_cpu_with_one_notice(old_gpus, capsys):
    assert choose_device() == choose_device("auto") == torch.device("cpu")
    notice = capsys.readouterr().err
    assert notice.count("Using the CPU") == 1
    assert "no kernel image" in notice


def test_the_default_is_the_first_gpu_that_works(old_gpus):
    old_gpus.remove("cuda:1")
    assert choose_device() == torch.device("cuda:1")


@pytest.mark.parametrize("name", ["cuda", "cuda:1"])
def test_an_unsupported_gpu_that_is_requested_is_an_error(old_gpus, name):
    with pytest.raises(HarkenError, match=f"cannot run on {name} .*no kernel image"):
        choose_device(name)


def test_a_rank_does_not_fall_back_to_the_cpu_alone(old_gpus, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(HarkenError, match="cannot run on cuda:1"):
        Team.join(None, None)


def test_an_unwritable_triton_cache_is_replaced_by_a_private_directory(old_gpus, tmp_path, monkeypatch):
    old_gpus.clear()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    choose_device("cuda")
    assert os.environ["TRITON_CACHE_DIR"] == str(tmp_path / "cache")

    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    choose_device("cuda")
    assert stat.S_IMODE(Path(os.environ["TRITON_CACHE_DIR"]).stat().st_mode) == 0o700


@pytest.mark.parametrize(
    "error",
    [RuntimeError("Failed to find C compiler."), subprocess.CalledProcessError(1, ["gcc", "driver.c"])],
)
def test_the_lattice_is_summed_on_the_cpu_if_triton_cannot_compile(error, gpu, monkeypatch, capsys):
    launches = []

    def fail_to_launch(*arguments):
        launches.append(arguments)
        raise error

    monkeypatch.setattr("harken.kernels.transducer_lattice_gpu.sum_paths_on_gpu", fail_to_launch)
    scores, sizes = torch.randn(12, 3), torch.tensor([[4, 3]])
    expected = transducer_lattice.sum_paths(scores, sizes, [1], [0])
    for _ in range(2):
        actual = transducer_lattice.sum_paths(scores.cuda(), sizes.cuda(), [1], [0])
        assert all(tensor.is_cuda for tensor in actual)
        torch.testing.assert_close([tensor.cpu() for tensor in actual], expected)
    assert len(launches) == capsys.readouterr().err.count("C compiler, Python's headers") == 1
    transducer_lattice._triton_errors.clear()
