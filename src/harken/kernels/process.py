"""What the allocator and oneDNN keep for reuse. Each choice holds for the rest of the process."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MAPPING_THRESHOLD, _MOST_MAPPINGS = -1, -3, -4  # From malloc.h.


def tune_process_for_training() -> None:
    """Keep what each step would otherwise make anew."""
    # oneDNN compiles a kernel for each shape, and by default keeps fewer than one epoch needs.
    # It reads this on first use.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    _tune_glibc({_TRIM_THRESHOLD: -1, _MOST_MAPPINGS: 0})


def tune_process_for_inference() -> None:
    """Keep enough freed memory for a large model's activations."""
    _tune_glibc({_TRIM_THRESHOLD: 2**30, _MAPPING_THRESHOLD: 2**25})


def tune_process_for_serving() -> None:
    """Batches come in ever new shapes, and oneDNN and torch would each keep a thousand compiled kernels."""
    for cache_size in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # Read on first use.
        os.environ.setdefault(cache_size, "256")


def release_freed_memory() -> None:
    """glibc keeps the gaps between the blocks that live on, and over hours those add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _tune_glibc(settings: dict[int, int]) -> None:
    """It otherwise hands each large block that is freed back, so every activation costs page faults."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
