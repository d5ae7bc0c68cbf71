"""Opening a language model, and matching its words or tokens with a vocabulary."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from harken.display import Display
from harken.errors import HarkenError
from harken.files import PathLike
from harken.pretrained.hub_names import explain_local_path, parse_hub_name
from harken.recognizer.lexicons import check_writable
from harken.recognizer.neural_lm import NeuralLm
from harken.search.arpa import load_arpa
from harken.search.automaton import Ints
from harken.search.guide import UNSCORED
from harken.search.ngrams import END, START, UNKNOWN, NgramModel
from harken.text.casing import is_turkic
from harken.text.keys import build_entry_keys, label_keys
from harken.text.vocabulary import Vocabulary

_SPACE_NAMES = {"|": "▁", "<space>": "▁"}


class Ngrams(NamedTuple):
    model: NgramModel | None = None
    word_symbols: dict[bytes, list[int]] | None = None  # Words that differ only in case share a key.
    token_symbols: Ints = np.zeros(0, np.int32)
    is_turkic: bool = False


def open_lm(
    source: PathLike | None, vocabulary: Vocabulary, device: torch.device, display: Display
) -> Ngrams | NeuralLm:
    if source is None:
        return Ngrams()
    name = os.fspath(source)
    if Path(name).is_dir() or parse_hub_name(name):
        return NeuralLm(name, device, display)
    if not Path(name).exists() and (explanation := explain_local_path(name)):
        raise HarkenError(
            f"{name} is not a language model: there is no such file or directory. {explanation}"
        )
    model = load_arpa(Path(name), display)
    words = {
        word: symbol for word, symbol in model.symbols.items() if word.lower() not in (START, END, UNKNOWN)
    }
    if (token_symbols := _token_symbols(words, model, vocabulary)) is not None:
        return Ngrams(model, None, token_symbols)
    word_symbols: dict[bytes, list[int]] = {}
    entry_keys = build_entry_keys([*words], vocabulary.merged_letters)
    single_word_count = 0
    for keys, symbol in zip(entry_keys, words.values(), strict=True):
        if keys[0] and b" " not in keys[0]:
            single_word_count += 1
            for key in keys:
                word_symbols.setdefault(key, []).append(symbol)
    check_writable(word_symbols, vocabulary, name)
    if single_word_count < 0.7 * len(words):
        raise HarkenError(
            f"Most words of {name} are several words to harken,"
            " which splits at punctuation and takes each"
            " character of a script without spaces as a word."
            " Make a model from the text with `harken lm`."
        )
    return Ngrams(model, word_symbols, is_turkic=is_turkic(" ".join(words)))


def _token_symbols(words: dict[str, int], model: NgramModel, vocabulary: Vocabulary) -> Ints | None:
    """For a model over tokens, which shows in its having one that stands for a space."""
    if not any(word[0] in "▁Ġ" or word in _SPACE_NAMES for word in words):
        return None
    named = {_SPACE_NAMES.get(word, word): symbol for word, symbol in words.items()}
    folded = {name.lower(): symbol for name, symbol in named.items()}
    names = vocabulary.token_names
    share = len(folded.keys() & {name.lower() for name in names}) / len(folded)
    if share < 0.9:
        if sum(name[0] in "▁Ġ" or len(name) == 1 for name in named) < 0.3 * len(named):
            return None  # A stray sign among words.
        raise HarkenError(
            f"The language model is over tokens, but only {share:.0%} of them are this model's."
            " Make one for it with `harken lm TEXT --model MODEL`."
        )
    is_silent = [not key.strip() for key in label_keys(vocabulary.spellings)]
    symbols = (
        named.get(name, folded.get(name.lower(), UNSCORED if silent else model.unknown))
        for name, silent in zip(names, is_silent, strict=True)
    )
    return np.fromiter(symbols, np.int32)
