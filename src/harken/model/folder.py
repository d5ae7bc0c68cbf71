"""The model folder: a config, weights and a tokenizer, none of which can run code."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from tokenizers import Tokenizer
from torch import Tensor

from harken.errors import HarkenError
from harken.files import CannotWrite, read_json, read_text, replacing, write_whole
from harken.model.config import ModelConfig
from harken.model.model import Model
from harken.text.phones import WORD_END, PhoneVocabulary
from harken.text.vocabulary import Vocabulary
from harken.text.word_lists import read_lexicon

# Format 2 only adds settings, whose defaults are what format 1 meant.
FORMAT_VERSION = 2
CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
LEXICON = "lexicon.txt"  # Of a model that spells phones.
DEV_MANIFEST = "dev.jsonl"  # If training split its dev set off.


def save_model(model: Model, folder: Path) -> None:
    write_whole(folder / TOKENIZER, model.vocabulary.tokenizer.to_str(pretty=True))
    if isinstance(model.vocabulary, PhoneVocabulary):
        entries = model.vocabulary.lexicon
        write_whole(
            folder / LEXICON, "".join(f"{entry.word}\t{' '.join(entry.spelling)}\n" for entry in entries)
        )
    write_tensors(folder / WEIGHTS, model.state_dict())
    save_config(model.config, folder)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as unfinished:
        unfinished.touch()
        mode = unfinished.stat().st_mode  # The library makes it private, whatever the umask.
        try:
            on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            safetensors.torch.save_file(on_cpu, unfinished, metadata)
        except SafetensorError as error:
            raise CannotWrite(path, error) from None
        unfinished.chmod(mode)


def save_config(config: ModelConfig, folder: Path) -> None:
    values = config.model_dump(mode="json", include=set(ModelConfig.model_fields))
    write_whole(folder / CONFIG, json.dumps({"format_version": FORMAT_VERSION, **values}, indent=2) + "\n")


def load_model(folder: Path) -> Model:
    for name in (CONFIG, WEIGHTS, TOKENIZER):
        if not (folder / name).is_file():
            lack = f"it has no {name}" if folder.is_dir() else "there is no such folder"
            raise HarkenError(f"{folder} is not a model: {lack}. Give the --out folder of `harken train`.")
    config, vocabulary = read_config(folder / CONFIG), _read_vocabulary(folder / TOKENIZER)
    try:
        return Model.of(config, vocabulary, read_weights(folder / WEIGHTS))
    except RuntimeError:
        raise HarkenError(
            f"{folder / WEIGHTS} does not fit the {CONFIG} and {TOKENIZER} beside it."
        ) from None


def read_weights(path: Path) -> dict[str, Tensor]:
    """A large file stays mapped, so that a float32 tensor is read only when it is used."""
    try:
        is_large = path.stat().st_size > 2**28
        weights = safetensors.torch.load_file(path) if is_large else safetensors.torch.load(path.read_bytes())
    except (SafetensorError, OSError) as error:
        raise HarkenError(f"{path} is damaged ({error}). Copy the model again.") from None
    return {
        name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in weights.items()
    }


def read_config(path: Path) -> ModelConfig:
    values = read_json(path)
    version = values.pop("format_version", None)
    if version is None:
        raise HarkenError(f"{path} has no format_version, so it is not the config of a harken model.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise HarkenError(
            f"{path} has format {version}, and this harken reads up to {FORMAT_VERSION}. Upgrade harken."
        )
    return ModelConfig.parse(values, str(path))


def _read_vocabulary(path: Path) -> Vocabulary:
    text = read_text(path)
    try:
        vocabulary = Vocabulary(Tokenizer.from_str(text))
    except Exception as error:  # The library raises no narrower type.
        raise HarkenError(f"{path} is damaged ({error}). Copy the model again.") from None
    if WORD_END in vocabulary.tokens:
        return PhoneVocabulary(vocabulary.tokenizer, read_lexicon(path.with_name(LEXICON)))
    return vocabulary
