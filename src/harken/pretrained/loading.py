"""Opening any model by its folder or its Hugging Face name."""

from collections.abc import Callable
from pathlib import Path

from harken.display import Display
from harken.errors import HarkenError
from harken.files import read_json
from harken.model.config import ModelConfig
from harken.model.folder import CONFIG, load_model
from harken.model.model import Model
from harken.pretrained import parakeet, wav2vec2, whisper
from harken.pretrained.checkpoint import Checkpoint, Converted
from harken.pretrained.hub import find_model_directory

DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
MODEL_FOR_OTHER_LANGUAGES = "openai/whisper-small"

_FAMILIES: dict[str, Callable[[Checkpoint], Converted]] = {
    "parakeet_ctc": parakeet.convert,
    "parakeet_rnnt": parakeet.convert,
    "parakeet_tdt": parakeet.convert,
    "whisper": whisper.convert,
    "wav2vec2": wav2vec2.convert,
    "hubert": wav2vec2.convert,
}


def default_model(language: str | None) -> str:
    if language and len(language) == 3 and language not in ("haw", "yue"):
        raise HarkenError(
            f"No default model knows a language {language}. Give its two-letter code, if it has one."
        )
    return DEFAULT_MODEL if language in (None, *parakeet.EUROPEAN_LANGUAGES) else MODEL_FOR_OTHER_LANGUAGES


def open_model(name: str, display: Display) -> Model:
    """In float32, on the CPU."""
    folder = find_model_directory(name, _converter, display)
    convert = _converter(folder / CONFIG) if (folder / CONFIG).is_file() else None
    if convert is None:
        return load_model(folder)
    try:
        checkpoint = Checkpoint(folder)
        settings, vocabulary, weights = convert(checkpoint)
        if checkpoint.notices:
            display.say(f"{name}: {' '.join(checkpoint.notices)}")
        config = ModelConfig.parse(settings, f"{name} is not supported")
        # Their convolutions of width 1 are our linear layers, and tensors that we have no use for are left.
        shapes = Model.outline(config, vocabulary).state_dict()
        fitted = {
            key: weights[key].squeeze().view_as(like.squeeze()).view_as(like) for key, like in shapes.items()
        }
        return Model.of(config, vocabulary, fitted)
    except HarkenError:
        raise
    except KeyError as error:
        raise HarkenError(
            f"{name} is incomplete or of a kind that harken does not read: it lacks {error}."
        ) from None
    except Exception as error:  # A damaged file can hold anything, and the tokenizer raises no narrower type.
        raise HarkenError(f"The files of {name} do not fit each other ({error}).") from None


def _converter(config: Path) -> Callable[[Checkpoint], Converted] | None:
    """None for a model of our own."""
    family = read_json(config).get("model_type")
    if family is not None and str(family) not in _FAMILIES:
        raise HarkenError(
            f"{config} describes a {family} model. Harken reads {', '.join(_FAMILIES)} and its own."
        )
    return _FAMILIES.get(str(family))
