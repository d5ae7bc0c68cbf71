"""wav2vec 2.0, XLS-R, MMS and HuBERT, with a CTC head or, for adapting only, with none."""

from typing import Any

import torch

from harken.audio.features import HOP
from harken.errors import HarkenError
from harken.model.encoders.wav2vec2 import Architecture
from harken.pretrained.checkpoint import SEARCH, Checkpoint, Converted, front_end
from harken.pretrained.tokenizer_files import (
    VOCAB,
    build_vocabulary,
    list_tokens,
    read_added_tokens,
    read_tokenizer_config,
)
from harken.text.vocabulary import BLANK, Vocabulary
from harken.text.words import TAG

# Torch has renamed the two parts of a normalised weight since most of these were saved.
_RENAMED = {"weight_g": "parametrizations.weight.original0", "weight_v": "parametrizations.weight.original1"}
_ENGLISH_BY_FREQUENCY = " ETAONIHSRDLUMWCFGYPBVK'XJQZ"  # The labels of every model tuned on LibriSpeech.
_SUPPORTED_CONFIG: dict[str, list[Any]] = {
    "add_adapter": [False, None],
    "conv_pos_batch_norm": [False, None],
    "feat_extract_activation": ["gelu"],
}
_SPECIAL_TOKEN_KEYS = ("bos_token", "eos_token", "pad_token", "unk_token")
_USUAL_SPECIAL_TOKENS = ("<s>", "</s>", "<pad>", "<unk>", BLANK, "[PAD]", "[UNK]")


def convert(checkpoint: Checkpoint) -> Converted:
    theirs = checkpoint.config
    checkpoint.require_values(theirs, _SUPPORTED_CONFIG)
    if (checkpoint.folder / "language_model").is_dir():
        checkpoint.notices.append("Its language_model directory is not used. --lm takes an ARPA file.")
    weights = front_end(HOP)
    for name, tensor in checkpoint.tensors.items():
        module, _, leaf = name.removeprefix(f"{theirs['model_type']}.").rpartition(".")
        weights[f"encoder.network.{module}.{_RENAMED.get(leaf, leaf)}"] = tensor
    if "lm_head.weight" in checkpoint.tensors:
        weights |= checkpoint.layers("", "", {"ctc.output": "lm_head"})
        vocabulary = _convert_vocabulary(checkpoint)
    else:
        weights |= {
            "ctc.output.weight": torch.zeros(1, theirs["hidden_size"]),
            "ctc.output.bias": torch.zeros(1),
        }
        vocabulary = Vocabulary.of([BLANK], [])
    config = {
        "features": {"filterbank": "waveform", "normalization": "corpus"},
        "encoder": {
            "kind": "wav2vec2",
            "layers": theirs["num_hidden_layers"],
            "width": theirs["hidden_size"],
            "standardize": checkpoint.preprocessor.get("do_normalize", True),
            "architecture": {name: theirs[name] for name in Architecture.model_fields if name in theirs},
        },
        "ctc_weight": 1,
        "attention": None,
        "search": SEARCH | {"piece_seconds": 25},
        "languages": ["en"] if b"".join(vocabulary.spellings) == _ENGLISH_BY_FREQUENCY.encode() else [],
        "lowest_precision": "bfloat16",
    }
    return Converted(config, vocabulary, weights)


def _convert_vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    """Each token produces the text that transformers decodes it to, except that special tokens have none."""
    settings = read_tokenizer_config(checkpoint)
    tokens = _read_tokens(checkpoint, settings.get("target_lang"))
    special_tokens = {*_USUAL_SPECIAL_TOKENS, *(settings.get(key) for key in _SPECIAL_TOKEN_KEYS)}
    delimiter = settings.get("word_delimiter_token") or "|"
    checkpoint.require_values(settings, {"replace_word_delimiter_char": [" "]})
    is_phonemic = settings.get("tokenizer_class") == "Wav2Vec2PhonemeCTCTokenizer"
    texts: dict[int, str] = {}
    for token_id, token in tokens.items():
        if token in special_tokens or (is_phonemic and token == delimiter):
            continue
        if token in (delimiter, " "):
            # A vocabulary may have both. Tokens must be unique, and decoding collapses repeated spaces.
            texts[token_id] = "  " if " " in texts.values() else " "
        elif is_phonemic:
            texts[token_id] = f" {token}"
        else:
            texts[token_id] = token.lower() if settings.get("do_lower_case") else token
    blank_id = checkpoint.config["pad_token_id"]
    if blank_id in texts:  # The config has a stale id. transformers removes the tokenizer's pad token.
        token_ids = {token: token_id for token_id, token in tokens.items()}
        blank_id = token_ids.get(settings.get("pad_token") or "<pad>", blank_id)
    texts[blank_id] = BLANK
    tags = [text for text in texts.values() if text != BLANK and TAG.fullmatch(text)]
    return build_vocabulary(list_tokens(texts, checkpoint.config["vocab_size"]), [], tags)


def _read_tokens(checkpoint: Checkpoint, target_language: str | None) -> dict[int, str]:
    """Return the tokens by id: those of vocab.json, then the added tokens."""
    token_ids = checkpoint.optional(VOCAB)
    if not token_ids:
        raise HarkenError(f"{checkpoint.folder} has no {VOCAB}. Save the model's tokenizer there too.")
    if isinstance(next(iter(token_ids.values())), dict):
        if target_language not in token_ids:
            raise HarkenError(
                f"{checkpoint.folder / VOCAB} has a vocabulary for each language, but none for the"
                f" target_lang of tokenizer_config.json, which is {target_language!r}."
            )
        token_ids = token_ids[target_language]
    tokens = {token_id: token for token, token_id in token_ids.items()}
    for token_id, added_token in read_added_tokens(checkpoint).items():
        if added_token["content"] not in token_ids:
            tokens.setdefault(token_id, added_token["content"])
    return tokens
