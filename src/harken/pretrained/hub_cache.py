"""Which of a model's files the Hugging Face cache lacks. Other programs may have fetched only some."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harken.files import read_json
from harken.model.folder import CONFIG, TOKENIZER
from harken.pretrained.checkpoint import (
    GENERATION_CONFIG,
    PREPROCESSOR_CONFIG,
    PROCESSOR_CONFIG,
    list_weight_files,
)
from harken.pretrained.hub_names import HubName
from harken.pretrained.tokenizer_files import ADDED_TOKENS, MERGES, TOKENIZER_CONFIG, VOCAB

# Without these a model loads with default settings, which are nearly always its own.
OPTIONAL_FILES = frozenset({ADDED_TOKENS, TOKENIZER_CONFIG, PREPROCESSOR_CONFIG, PROCESSOR_CONFIG})


def find_snapshot(name: HubName) -> Path | None:
    """Return the cached snapshot directory of `name` if it has the config and all of the weights."""
    from huggingface_hub import try_to_load_from_cache

    config_path = try_to_load_from_cache(name.repo_id, CONFIG, revision=name.revision)
    if not isinstance(config_path, str):
        return None
    snapshot = Path(config_path).parent
    has_weights = all((snapshot / filename).is_file() for filename in list_weight_files(snapshot))
    return snapshot if has_weights else None


def list_unfetched_files(snapshot: Path) -> list[str]:
    """Return the files that loading would read, and that are neither cached nor known not to exist."""
    return [
        filename
        for filename in _list_relevant_files(snapshot)
        if not (snapshot / filename).is_file() and not _get_absence_marker(snapshot, filename).is_file()
    ]


def mark_absent(snapshot: Path, filenames: Iterable[str]) -> None:
    """Record that the repository has no such files, so that the next load needs no request."""
    with suppress(OSError):  # The cache may be read-only.
        for filename in filenames:
            marker = _get_absence_marker(snapshot, filename)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _get_absence_marker(snapshot: Path, filename: str) -> Path:
    """The path at which huggingface_hub's cache layout records a missing file."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / filename


def _list_relevant_files(snapshot: Path) -> list[str]:
    hf_config = read_json(snapshot / CONFIG)
    model_type = str(hf_config.get("model_type", ""))
    if not model_type:
        return [TOKENIZER]  # A harken model.
    filenames = []
    is_wav2vec2 = model_type in ("wav2vec2", "hubert")
    if is_wav2vec2:
        filenames += [VOCAB, TOKENIZER_CONFIG]
        if (snapshot / VOCAB).is_file() and len(read_json(snapshot / VOCAB)) != hf_config.get("vocab_size"):
            filenames.append(ADDED_TOKENS)
    elif not (snapshot / TOKENIZER).is_file():
        filenames += [TOKENIZER, VOCAB, MERGES, ADDED_TOKENS, TOKENIZER_CONFIG]
    if model_type == "whisper":
        filenames.append(GENERATION_CONFIG)
    if not (is_wav2vec2 or model_type.startswith(("whisper", "parakeet"))):
        filenames.append(TOKENIZER_CONFIG)  # A language model.
    elif not any((snapshot / filename).is_file() for filename in (PREPROCESSOR_CONFIG, PROCESSOR_CONFIG)):
        filenames += [PREPROCESSOR_CONFIG, PROCESSOR_CONFIG]
    return [*dict.fromkeys(filenames)]
