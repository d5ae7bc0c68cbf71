"""Distinguishing Hugging Face model names from local paths, which are never sent to the hub."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

HUB_SCHEME = "hf://"  # Marks a name as a hub name, even if it looks like a path.

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./+-]*))?", re.ASCII)
# Owners of the documented models. A local directory with such a name does not shadow their repositories.
_PUBLISHERS = ("distilbert", "facebook", "nvidia", "openai")
_COMMON_DIRECTORY = re.compile(
    r"(my[-_]?)?(build|cache|checkpoint|ckpt|data|dist|download|exp|experiment|export|lm|log|model|out|output"
    r"|pretrained|result|run|save|saved|temp|tmp|train|trained|training|weight|work)s?([-_](dir|model)s?)?",
    re.IGNORECASE,
)
_FILE_SUFFIXES = (
    *(".arpa", ".bin", ".binary", ".bz2", ".ckpt", ".gz", ".json", ".klm", ".lm", ".nemo"),
    *(".onnx", ".pt", ".pth", ".safetensors", ".tar", ".tgz", ".txt", ".xz", ".zip"),
)


class HubName(NamedTuple):
    repo_id: str
    revision: str | None  # A branch, tag or commit hash. None is the default branch.

    def __str__(self) -> str:
        return self.repo_id if self.revision is None else f"{self.repo_id}@{self.revision}"


def parse_hub_name(name: str) -> HubName | None:
    """Parse `owner/name[@revision]`. Return None if `name` is an existing path or looks like a path."""
    match = _HUB_NAME.fullmatch(name.removeprefix(HUB_SCHEME))
    if match is None or ".." in name:
        return None
    hub_name = HubName(match[1], match[2])
    if name.startswith(HUB_SCHEME):
        return hub_name
    if Path(name).exists() or _is_path_like(Path(hub_name.repo_id)):
        return None
    return hub_name


def explain_local_path(name: str) -> str | None:
    """For a path that has the syntax of a hub name, return a sentence on how to request it from the hub."""
    if not _HUB_NAME.fullmatch(name) or Path(name).suffix.lower() in _FILE_SUFFIXES:
        return None
    return (
        "It looks like a local path, so Hugging Face was not asked;"
        f" for a repository of that name, give {HUB_SCHEME}{name}."
    )


def _is_path_like(path: Path) -> bool:
    owner = path.parent.name
    if path.suffix.lower() in _FILE_SUFFIXES or _COMMON_DIRECTORY.fullmatch(owner):
        return True
    if owner in _PUBLISHERS:
        return False
    if path.parent.exists():
        return True
    # The typo may be in the first component: `clinc/smith` for `clinic/smith`.
    candidates = [match.parent.name.lower() for match in Path().glob(f"*/{path.name}")]
    return bool(get_close_matches(owner.lower(), candidates, cutoff=0.75))
