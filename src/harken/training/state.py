"""The state that a run resumes from: one safetensors file, with everything but the tensors as JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
from torch import Tensor

from harken.errors import HarkenError
from harken.model.folder import write_tensors
from harken.model.model import Model
from harken.text.phones import PhoneVocabulary
from harken.text.vocabulary import Vocabulary
from harken.training.recipe import HOUSEKEEPING, Recipe

STATE_VERSION = 3  # Each has only added to the last, with defaults that are what that one meant.

State = dict[str, Any]  # Tables and lists, of tensors and of whatever JSON has.


def write_state(path: Path, state: State) -> None:
    tensors: dict[str, Tensor] = {}

    def stored(tensor: Tensor) -> dict[str, str]:
        tensors[name := str(len(tensors))] = tensor
        return {"$tensor": name}

    text = json.dumps(state, default=stored)
    write_tensors(path, tensors, {"format_version": str(STATE_VERSION), "state": text})


def read_state(path: Path) -> State:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if int(metadata["format_version"]) > STATE_VERSION:
                raise HarkenError(f"{path} was saved by a later harken. Upgrade to resume it.")
            return json.loads(
                metadata["state"],
                object_hook=lambda table: (
                    file.get_tensor(table["$tensor"]).clone() if "$tensor" in table else table
                ),
            )
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise damaged(path, error) from None


def settled(model: Model) -> State:
    """What a run has decided at its start."""
    return {"recipe": model.config.model_dump(mode="json"), "tokenizer": model.vocabulary.tokenizer.to_str()}


def settled_by(
    state: State, changes: Mapping[str, Any], phones: PhoneVocabulary | None, path: Path
) -> tuple[Recipe, Vocabulary]:
    """As the stopped run had them: another machine, or a later harken, might choose differently."""
    try:
        values, tokenizer = state["recipe"], Tokenizer.from_str(state["tokenizer"])
    except Exception as error:  # The tokenizer raises no narrower type.
        raise damaged(path, error) from None
    housekeeping = {name: value for name, value in changes.items() if name in HOUSEKEEPING}
    recipe = Recipe.parse(values, str(path)).changed(housekeeping)
    if phones is not None and tokenizer.get_vocab() == phones.tokenizer.get_vocab():
        return recipe, phones
    return recipe, Vocabulary(tokenizer)


def damaged(path: Path, error: Exception) -> HarkenError:
    return HarkenError(f"{path} is damaged ({error}). Delete it to start this run again from its beginning.")
