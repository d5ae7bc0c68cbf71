"""Running each side of a benchmark in a process of its own. Both environments import this file."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from platformdirs import user_cache_path

HERE = Path(__file__).parent
CACHE = user_cache_path("harken") / "benchmarks"  # Inputs and converted models, made on first use.


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("speech", type=Path, help="the folder that holds an4/ and librispeech/")
    parser.add_argument("peers", type=Path, help="the environment made by peers/install.sh")
    return parser


def run_side(environment: Path | None, module: str, function: str, **inputs: Any) -> Any:
    """Call a function of a module in this folder, in the peers' environment or, given None, in ours."""
    python = sys.executable if environment is None else environment / "bin" / "python"
    with tempfile.TemporaryDirectory() as scratch:
        job, result = Path(scratch, "job.pt"), Path(scratch, "result.json")
        torch.save(inputs, job)
        code = f"import harness, {module}; harness.serve({module}.{function})"
        process = subprocess.run(
            [python, "-c", code, job, result],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent / "src")])},
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise SystemExit(process.stderr)
        return json.loads(result.read_text())


def run_command(*arguments: object, processes: int = 1) -> tuple[float, str]:
    """The wall time of a `harken` command, and what it printed."""
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
    ]
    command = [sys.executable, *torchrun * (processes > 1), "-m", "harken", *map(str, arguments)]
    seconds, process = timed(subprocess.run, command, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)
    return seconds, process.stdout


@contextmanager
def empty_cache() -> Iterator[None]:
    """For the processes started within, so that they must decode their audio."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, HARKEN_CACHE=cache):
        yield


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def serve(function: Callable[..., Any]) -> None:
    job, result = sys.argv[1:]
    Path(result).write_text(json.dumps(function(**torch.load(job, weights_only=True))))


def peak_gibibytes() -> float:
    """This process's own high-water mark. getrusage would count the parent's too."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 2**20


def time_each(function: Callable[[Any], Any], items: Iterable[Any]) -> tuple[float, list[Any]]:
    return timed(lambda: [*map(function, items)])


class Stopwatch:
    """A function, and the time spent in it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.seconds = function, 0.0

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        seconds, result = timed(self.function, *arguments, **options)
        self.seconds += seconds
        return result


def time_batch_sizes(
    search: Callable[[list[Any]], list[Any]], encoder: Stopwatch, utterances: list[Any], sizes: Iterable[int]
) -> list[dict[str, Any]]:
    """After a warm-up, at each batch size: the whole time, the encoder's part, and the texts."""
    search([utterances[-1][:100]])
    results = []
    for size in sizes:
        encoder.seconds, batches = (
            0,
            [utterances[start : start + size] for start in range(0, len(utterances), size)],
        )
        seconds, found = time_each(search, batches)
        results.append({"seconds": seconds, "encoding": encoder.seconds, "texts": [*chain(*found)]})
    return results


def fastest_of(function: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    return min((timed(function) for _ in range(repeats)), key=lambda run: run[0])


def write_wav(path: Path, samples: Any) -> None:
    """Mono at 16 kHz."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
