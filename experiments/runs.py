"""Training runs whose results are kept, a file each, so that a table can be stopped and taken up again."""

import argparse
import json
import platform
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

import harken
from harken.files import write_whole

HERE = Path(__file__).parent
Result = dict[str, Any]


def arguments(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--results", type=Path, default=HERE / "results" / name, help="a file for each run")
    work = user_cache_path("harken") / "experiments" / name
    parser.add_argument("--work", type=Path, default=work, help="for the models, and unfinished runs")
    parser.add_argument("--only", default="*", help="run only those whose names match, as in '*-0'")
    parser.add_argument("--report", action="store_true", help="run nothing, and report what there is")
    parser.add_argument("--threads", type=int)
    return parser


def complete(runs: Mapping[str, Callable[[Path], Result]], options: argparse.Namespace) -> dict[str, Result]:
    """Do the runs that have no result yet, each given a folder. Several commands can share the work."""
    paths = {name: options.results / f"{name}.json" for name in runs}
    if options.threads:
        torch.set_num_threads(options.threads)
    for name, run in runs.items():
        if options.report or not Path(name).match(options.only):
            continue
        try:
            with FileLock(options.work / f"{name}.lock", blocking=False):
                if not paths[name].exists():
                    print(f"Run {name}", flush=True)
                    result = run(options.work / name) | {"machine": _machine()}
                    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in result.items())
                    write_whole(paths[name], "{\n" + ",\n".join(lines) + "\n}\n")
        except Timeout:
            continue
        except harken.HarkenError as error:
            raise SystemExit(f"{name}: {error}") from None
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def errors_of(evaluation: harken.Evaluation) -> Result:
    """Counts for each utterance, which a paired test needs. The texts stay with the corpus."""
    return {
        "wer": round(evaluation.wer, 2),
        "cer": round(evaluation.cer, 2),
        "errors": evaluation.characters.errors.tolist(),
        "characters": evaluation.characters.counts[:, 3].tolist(),
    }


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def with_spread(values: Sequence[float], digits: int = 1) -> str:
    """The mean, and the range if there are several."""
    if not values:
        return "not run"
    spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def _machine() -> str:
    kind = (
        torch.cuda.get_device_name() if torch.cuda.is_available() else torch.backends.cpu.get_cpu_capability()
    )
    return f"{platform.machine()}, {kind}, threads: {torch.get_num_threads()}"
