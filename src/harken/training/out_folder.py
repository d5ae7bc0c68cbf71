"""A run's --out folder, which belongs to that run alone."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harken.corpus.fingerprints import SPLIT_RECORD
from harken.errors import HarkenError
from harken.files import read_json, remove_unfinished, write_whole
from harken.model.folder import CONFIG, DEV_MANIFEST, LEXICON, TOKENIZER, WEIGHTS
from harken.training.corpora import SPLIT_VERSION

RUN, STATE = "run.json", "state.safetensors"
REPORT, RECIPE, METRICS = "report.html", "recipe.json", "metrics.jsonl"

_LOCK = ".harken.lock"
_NOISE_SETTING = "augmentation.noise"
_CONTENTS = (
    "the corpus",
    "the lexicon",
    "the starting model",
)  # Known by a hash, which is not worth showing.


class OutFolder:
    """`run.json` says what the run was asked to do, so that the same command can tell it from another."""

    def __init__(self, path: Path, splits_dev: bool) -> None:
        self.path, self.splits_dev = path, splits_dev
        self._names = [CONFIG, TOKENIZER, LEXICON, METRICS, REPORT, RECIPE, RUN, SPLIT_RECORD]
        if splits_dev:
            self._names.append(DEV_MANIFEST)
        self.asked: dict[str, Any] = {}

    def expect(self, asked: Mapping[str, Any]) -> None:
        """Add to what is known of this run, and refuse if the folder is another's."""
        self.asked |= as_stored(asked)
        path = self.path
        if path.exists() and not path.is_dir():
            raise HarkenError(f"{path} is a file. --out names a folder for the model.")
        if not (path / WEIGHTS).exists() and not (path / STATE).exists():
            remains = self._stored().get("files", ())  # Of a run that had nothing yet to save.
            for name in self._names:
                if (path / name).exists() and name not in remains:
                    raise HarkenError(f"Training would overwrite {path / name}. Choose another --out.")
            return
        held = "a model" if (path / WEIGHTS).exists() else "an unfinished run"
        theirs = self._stored().get("asked")
        if not isinstance(theirs, dict):
            raise HarkenError(f"{path} already holds {held}. Choose another --out, or delete that one.")
        theirs = as_stored(theirs)
        if name := next((name for name, value in self.asked.items() if theirs.get(name) != value), ""):
            difference = f"{name} has changed since"
            if name not in _CONTENTS:
                difference = f"it had {name} {_shown(theirs.get(name))}, not {_shown(self.asked[name])}"
            raise HarkenError(
                f"{path} already holds {held}, from a different run: {difference}."
                " Choose another --out, or delete that one."
                + f" With another --out, --from {path} trains it further."
                * (path / WEIGHTS).exists()
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        lock = FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise HarkenError(f"Another run is writing to {self.path} now.") from None
        except OSError as error:
            raise HarkenError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            self.expect({})  # Another may have come and gone since.
            remove_unfinished(self.path)
            yield
        finally:
            with suppress(OSError):
                (self.path / _LOCK).unlink()
            lock.release()

    @property
    def is_finished(self) -> bool:
        return (self.path / WEIGHTS).exists() and bool(self._stored().get("finished"))

    def read_split_version(self) -> int:
        """Return the version of the dev split that the run in this directory began with, or the latest."""
        if not (self.path / WEIGHTS).exists() and not (self.path / STATE).exists():
            return SPLIT_VERSION
        return self._stored().get("split_version", 1)

    def record(self, finished: bool) -> None:
        record: dict[str, Any] = {"asked": self.asked, "files": self._names, "finished": finished}
        record["split_version"] = self.read_split_version()
        write_whole(self.path / RUN, json.dumps(record, indent=2) + "\n")
        if finished:
            (self.path / STATE).unlink(missing_ok=True)

    def _stored(self) -> dict[str, Any]:
        return read_json(self.path / RUN) if (self.path / RUN).exists() else {}


def as_stored(asked: Mapping[str, Any]) -> dict[str, Any]:
    """Return `asked` as run.json has it: in JSON's types, and with only the name of the noise's path."""
    stored = json.loads(json.dumps(asked, default=str))
    settings = stored.get("settings")
    if isinstance(settings, dict) and isinstance(settings.get(_NOISE_SETTING), str):
        settings[_NOISE_SETTING] = Path(settings[_NOISE_SETTING]).name
    return stored


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={each}" for name, each in value.items()) or "none"
    return "none" if value is None else str(value)
