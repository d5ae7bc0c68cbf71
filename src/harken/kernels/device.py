"""Every choice that depends on the hardware."""

import atexit
import os
import shutil
import tempfile
import textwrap
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import torch

from harken.display import Display
from harken.errors import HarkenError
from harken.kernels.limits import count_usable_cpus, get_memory_limit

Precision = Literal["auto", "float32", "bfloat16"]
InferencePrecision = Literal["float32", "bfloat16", "int8"]


def choose_device(name: str | None = None, threads: int | None = None) -> torch.device:
    """Set torch's thread count, and return the device `name`, or by default a working GPU or else the CPU.

    MPS is never chosen: it lacks the float64 that search needs.
    """
    _limit_default_threads()
    if threads is not None:
        if not 1 <= threads <= 1024:
            raise HarkenError(f"The number of threads must be between 1 and 1024, not {threads}.")
        torch.set_num_threads(threads)
    if name == "cpu":
        return torch.device("cpu")
    if name in (None, "auto"):
        return _choose_default_device()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name not in usable:
        raise HarkenError(f"Cannot use device {name!r} here. Choose from: {', '.join(usable)}.")
    device = torch.device(name)
    _initialize_gpu(device)
    return device


@cache
def _limit_default_threads() -> None:
    """Lower torch's default to the CPU quota. It runs once, so that an explicit thread count persists."""
    if os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
        return
    cpu_count = count_usable_cpus()
    if cpu_count < torch.get_num_threads():
        torch.set_num_threads(cpu_count)


@cache
def _choose_default_device() -> torch.device:
    """Return the current GPU, or the first other one that works, or the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    errors = []
    for name in ("cuda", *(f"cuda:{index}" for index in range(1, torch.cuda.device_count()))):
        try:
            _initialize_gpu(torch.device(name))
        except HarkenError as error:
            errors.append(error)
        else:
            return torch.device(name)
    Display().warn(f"Using the CPU. {errors[0]}")
    return torch.device("cpu")


def _initialize_gpu(device: torch.device) -> None:
    """Run one kernel, because `torch.cuda.is_available` is also true for a GPU that torch has no code for."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        raise HarkenError(
            f"torch {torch.__version__} cannot run on {device} ({summarize_error(error)}). If the GPU is too"
            " old or too new for this build of torch, install one for its CUDA version: see pytorch.org."
            " --device cpu works without it."
        ) from None
    _ensure_triton_cache()


def _ensure_triton_cache() -> None:
    """Give Triton a private temporary cache directory if its own is not writable: it cannot run without."""
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")  # noqa: PTH111 (Path.home may raise)
    directory = Path(os.environ.get("TRITON_CACHE_DIR") or Path(home, ".triton", "cache")).absolute()
    try:
        nearest_existing = next(path for path in (directory, *directory.parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest_existing, buffering=0) as file:
            file.write(bytes(4096))
    except OSError:
        with suppress(OSError):
            os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(prefix="harken-triton-")
            atexit.register(shutil.rmtree, os.environ["TRITON_CACHE_DIR"], ignore_errors=True)


def summarize_error(error: Exception) -> str:
    """Return the start of the first line of a library's error message."""
    first_line = str(error).strip().partition("\n")[0]
    return textwrap.shorten(first_line or type(error).__name__, 120, placeholder="...")


def steps_between_looks(device: torch.device) -> int:
    """How often a search asks which utterances are done. Each answer from a GPU waits for all its work."""
    return 1 if device.type == "cpu" else 16


def choose_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Left to us, bfloat16 only where it is in hardware: emulated, it is many times slower."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = _processor_has("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


def choose_inference_precision(
    device: torch.device, asked: str, lowest: InferencePrecision
) -> InferencePrecision:
    """Left to us, the fastest that the hardware has, down to the lowest that the model is known to bear."""
    has_int8 = device.type == "cpu" and has_onednn_kernels()
    if asked == "auto":
        if lowest == "int8" and has_int8:
            return "int8"
        return "bfloat16" if lowest != "float32" and choose_dtype(device) == torch.bfloat16 else "float32"
    usable: list[InferencePrecision] = ["float32", "bfloat16", "int8"]
    for precision in usable[: 2 + has_int8]:
        if precision == asked:
            return precision
    raise HarkenError(
        f"Cannot use precision {asked!r} here. Choose from: auto, {', '.join(usable[: 2 + has_int8])}."
    )


def has_onednn_kernels() -> bool:
    """Those for x86, with which the speed-ups were measured."""
    return _processor_has("avx2")


@cache
def sums_bytes_exactly() -> bool:
    return _processor_has("avx512_vnni") or _processor_has("avx_vnni")


def processes_here() -> int:
    """How many torchrun has started on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return get_memory_limit() // processes_here()


def training_operations_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """A round figure, for planning. Measuring it would let two equal runs make different plans."""
    if device.type == "cuda":
        return 3e13 if dtype == torch.bfloat16 else 5e12
    return (2e11 if dtype == torch.bfloat16 else 6e10) * torch.get_num_threads() ** 0.9


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@cache
def onednn_multiplies_faster() -> bool:
    """Torch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD processors."""
    return _processor_has("avx512_f") and _processor_has("sse4a")


def compiles_each_product(device: torch.device) -> bool:
    """Whether matrix products go through oneDNN, which makes a kernel for every shape."""
    return device.type == "cpu" and (onednn_multiplies_faster() or choose_dtype(device) == torch.bfloat16)


@cache
def _processor_has(feature: str) -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(feature))
