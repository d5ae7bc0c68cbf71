"""Reading the tokenizer files that transformers saves."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tokenizers import AddedToken, models, pre_tokenizers

from harken.errors import HarkenError
from harken.files import read_json
from harken.model.folder import TOKENIZER
from harken.pretrained.checkpoint import Checkpoint
from harken.text.vocabulary import BLANK, Merges, Vocabulary
from harken.text.words import TAG

VOCAB = "vocab.json"
MERGES = "merges.txt"
ADDED_TOKENS = "added_tokens.json"
TOKENIZER_CONFIG = "tokenizer_config.json"


class BpeTokens(NamedTuple):
    tokens: list[str]  # By token id. Control tokens start with BLANK, so they produce no text.
    merges: Merges
    tags: list[str]  # Added tokens such as [noise].


def read_tokenizer_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the tokenizer's settings, with each special token as a plain string."""
    settings = checkpoint.optional(TOKENIZER_CONFIG)
    if "added_tokens_decoder" not in settings:
        settings |= checkpoint.optional("special_tokens_map.json")
    return {
        key: value["content"] if isinstance(value, dict) and "content" in value else value
        for key, value in settings.items()
    }


def read_added_tokens(checkpoint: Checkpoint) -> dict[int, dict[str, Any]]:
    """Return the `content` and `special` flag of each added token by id, without using tokenizer.json."""
    settings = read_tokenizer_config(checkpoint)
    if "added_tokens_decoder" in settings:
        return {int(token_id): token for token_id, token in settings["added_tokens_decoder"].items()}
    special_tokens = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or ()
    return {
        token_id: {"content": content, "special": content in special_tokens}
        for content, token_id in checkpoint.optional(ADDED_TOKENS).items()
    }


def read_bpe_tokens(checkpoint: Checkpoint, blank_id: int, is_byte_level: bool = False) -> BpeTokens:
    """Read tokenizer.json, or else vocab.json and merges.txt. The tokenizer's normalizer is not used."""
    token_ids, merges, added_tokens = _read_bpe_files(checkpoint)
    tokens = {token_id: token for token, token_id in token_ids.items()}
    tags = []
    for token_id, added_token in added_tokens.items():
        content = added_token["content"]
        if added_token.get("special") or content.startswith("<|") or token_id == blank_id:
            content = BLANK + content
        elif TAG.fullmatch(content):
            tags.append(content)
        elif is_byte_level and token_id not in tokens:
            # An added token is stored as text, the others with one character for each byte.
            encoder = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            content = "".join(piece for piece, _ in encoder.pre_tokenize_str(content))
        tokens[token_id] = content
    tokens[blank_id] = BLANK
    return BpeTokens(list_tokens(tokens, checkpoint.config["vocab_size"]), merges, tags)


def list_tokens(tokens_by_id: Mapping[int, str], vocab_size: int) -> list[str]:
    """Return a token for each of the model's outputs. An id that the tokenizer lacks produces no text."""
    return [tokens_by_id.get(token_id, f"{BLANK}{token_id}") for token_id in range(vocab_size)]


def build_vocabulary(
    tokens: Sequence[str], merges: Merges, tags: Collection[str], bounds: str | None = None
) -> Vocabulary:
    """Build a vocabulary in which each of `tags` is encoded as its one token."""
    token_ids: dict[str, int] = {}
    for token_id, token in enumerate(tokens):
        if token_ids.setdefault(token, token_id) != token_id:
            raise HarkenError(
                f"The model's tokenizer has the token {token!r} twice, with ids {token_ids[token]}"
                f" and {token_id}, which harken does not support."
            )
    tokenizer = Vocabulary.of(tokens, merges, bounds).tokenizer
    tokenizer.add_tokens([AddedToken(tag, normalized=True) for tag in tags if tag in token_ids])
    return Vocabulary(tokenizer)


def _read_bpe_files(checkpoint: Checkpoint) -> tuple[dict[str, int], Merges, dict[int, dict[str, Any]]]:
    directory = checkpoint.folder
    if not (directory / TOKENIZER).is_file():
        if not ((directory / VOCAB).is_file() and (directory / MERGES).is_file()):
            raise HarkenError(
                f"{directory} has neither {TOKENIZER} nor {VOCAB} and {MERGES}."
                " Save the model's tokenizer there too."
            )
        token_ids, merges = models.BPE.read_file(str(directory / VOCAB), str(directory / MERGES))
        return token_ids, merges, read_added_tokens(checkpoint)
    tokenizer = read_json(directory / TOKENIZER)
    model = tokenizer["model"]
    if model["type"] != "BPE":
        raise HarkenError(f"{directory / TOKENIZER} is {model['type']}, and harken reads BPE.")
    checkpoint.require_values(
        model, {"continuing_subword_prefix": [None, ""], "end_of_word_suffix": [None, ""]}
    )
    if "<0x80>" in model["vocab"]:
        checkpoint.require_values(model, {"byte_fallback": [False]})
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    added_tokens = {token["id"]: token for token in tokenizer["added_tokens"]}
    return model["vocab"], [(left, right) for left, right in pairs], added_tokens
