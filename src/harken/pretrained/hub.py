"""Finding a model's files: in a directory, in the Hugging Face cache, or on the hub."""

import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from harken.display import Display
from harken.errors import HarkenError
from harken.model.folder import CONFIG
from harken.pretrained.checkpoint import describe_missing_weights
from harken.pretrained.hub_cache import OPTIONAL_FILES, find_snapshot, list_unfetched_files, mark_absent
from harken.pretrained.hub_names import HubName, explain_local_path, parse_hub_name

LONGEST_TIMEOUT = 86_400  # Seconds. Years, set to mean no limit, overflow httpcore2's wait to connect.
_SMALL_FILES = re.compile(
    r"(adapter|generation|preprocessor|processor|tokenizer)_config\.json|(lexicon|merges)\.txt"
    r"|(added_tokens|model\.safetensors\.index|special_tokens_map|tokenizer|vocab)\.json|tokenizer\.model"
)
_WEIGHT_FILES = re.compile(r"model(-\d+-of-\d+)?\.safetensors")


def find_model_directory(name: str, check_config: Callable[[Path], object], display: Display) -> Path:
    """Return the directory with the files of `name`, after downloading any that the cache lacks.

    `check_config` gets the path of config.json, and may raise before the weights are downloaded.
    """
    if hub_name := parse_hub_name(name):
        return _fetch_snapshot(hub_name, check_config, display)
    with suppress(FileNotFoundError, NotADirectoryError):
        Path(name, CONFIG).stat()  # `is_dir` would hide a PermissionError.
    if not Path(name).is_dir():
        advice = explain_local_path(name) or (
            "Give the --out directory of `harken train`, or a Hugging Face name such as openai/whisper-small."
        )
        raise HarkenError(f"{name} is not a model: there is no such directory. {advice}")
    return Path(name)


def _fetch_snapshot(name: HubName, check_config: Callable[[Path], object], display: Display) -> Path:
    snapshot, unfetched = None, []
    try:
        if snapshot := find_snapshot(name):
            unfetched = list_unfetched_files(snapshot)
            if not unfetched:
                return snapshot
        return _download_snapshot(name, snapshot, check_config, display)
    except HarkenError:
        raise
    except Exception as error:  # Network errors and disk errors have no common base class.
        cause = _describe_hub_error(name, error)
    if snapshot is None:
        raise HarkenError(f"There is no directory {name}, so Hugging Face was asked for that model. {cause}")
    message = f"The cached copy of {name} lacks {', '.join(unfetched)}, so Hugging Face was asked. {cause}"
    if not OPTIONAL_FILES.issuperset(unfetched):
        raise HarkenError(f"{message} To load the cached files as they are, give {snapshot}.")
    display.warn(f"{message} Using the cached files.")
    return snapshot


def _download_snapshot(
    name: HubName, snapshot: Path | None, check_config: Callable[[Path], object], display: Display
) -> Path:
    """Complete `snapshot` from its own commit or, if it is None, download `name.revision`."""
    from huggingface_hub import constants, hf_hub_download, list_repo_files
    from huggingface_hub.utils.tqdm import disable_progress_bars

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)
    is_new = snapshot is None
    if snapshot is None:
        with disable_progress_bars():
            snapshot = Path(hf_hub_download(name.repo_id, CONFIG, revision=name.revision)).parent
    check_config(snapshot / CONFIG)
    commit_hash = snapshot.name  # The branch may move during the download.
    filenames = list_repo_files(name.repo_id, revision=commit_hash)
    weight_filenames = [*filter(_WEIGHT_FILES.fullmatch, filenames)]
    if not weight_filenames:
        raise HarkenError(describe_missing_weights(f"The Hugging Face repository {name}"))
    if is_new:
        display.say(
            f"There is no directory {name}. Downloading that model from Hugging Face"
            f" to {snapshot.parents[1]}. This happens once."
        )
    with disable_progress_bars():
        for filename in filter(_SMALL_FILES.fullmatch, filenames):
            hf_hub_download(name.repo_id, filename, revision=commit_hash)
    with disable_progress_bars() if display.quiet else nullcontext():
        for filename in weight_filenames:
            hf_hub_download(name.repo_id, filename, revision=commit_hash)
    mark_absent(snapshot, list_unfetched_files(snapshot))
    return snapshot


def _describe_hub_error(name: HubName, error: BaseException) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # The library wraps every failed request in this type.
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, so nothing can be downloaded. Unset it, or give a directory."
    match error:
        case errors.GatedRepoError():
            return (
                f"The repository is gated: request access at {constants.ENDPOINT}/{name.repo_id},"
                " then run `hf auth login`."
            )
        case errors.RevisionNotFoundError():
            return f"The repository has no revision {name.revision or 'that matches the cached one'}."
        case errors.RepositoryNotFoundError():
            return (
                "It has no public repository of that name."
                " Check the spelling; for a private one, run `hf auth login`."
            )
        case errors.RemoteEntryNotFoundError():
            return (
                f"The repository has no {error.response.url.path.rpartition('/')[2]}. Harken reads models"
                " that transformers saved whole, not LoRA adapters or .nemo, GGUF or ONNX files."
            )
        case errors.HfHubHTTPError():
            return _describe_status(error.response.status_code, error.server_message)
        case errors.HFValidationError():
            return f"The name is not valid: {error}"
        case OSError(errno=int()) if not isinstance(error, ConnectionError | TimeoutError):
            return f"Cannot write to {constants.HF_HUB_CACHE}: {error.strerror}. HF_HOME moves the cache."
    return f"Cannot reach {constants.ENDPOINT}: {error}. Check the connection, or give a directory."


def _describe_status(status: int, server_message: str | None) -> str:
    detail = f"status {status}: {server_message}" if server_message else f"status {status}"
    if status >= 500:
        return f"The hub is unavailable ({detail}). Try again later."
    if status == 429:
        return f"The hub's rate limit was reached ({detail}). Try again later, or run `hf auth login`."
    if status in (401, 403):
        return f"Access was denied ({detail}). Check HF_TOKEN, or run `hf auth login`."
    return f"The request failed ({detail})."
