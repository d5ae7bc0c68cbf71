"""Whisper's decoder prompt, built from the generation config as transformers builds it."""

from typing import Any, NamedTuple

from harken.errors import HarkenError
from harken.pretrained.checkpoint import Checkpoint
from harken.pretrained.whisper_languages import CODES_BY_NAME
from harken.text.vocabulary import BLANK

_ISO_CODES = {"jw": "jv"}
_MULTILINGUAL_VOCAB_SIZE = 51_865
_TASKS = ("transcribe", "translate")


class ConvertedPrompt(NamedTuple):
    prompt: dict[str, Any]  # The fields of `Prompt`.
    languages: list[str]
    default_language: str | None  # None if the language is detected, or cannot be chosen.


def get_eos_token_id(checkpoint: Checkpoint) -> int:
    eos_token_id = checkpoint.generation.get("eos_token_id", checkpoint.config.get("eos_token_id"))
    if isinstance(eos_token_id, list) and len(eos_token_id) == 1:
        (eos_token_id,) = eos_token_id
    if not isinstance(eos_token_id, int):
        raise HarkenError(f"{checkpoint.folder} sets eos_token_id={eos_token_id}, and harken needs one id.")
    return eos_token_id


def convert_prompt(checkpoint: Checkpoint, tokens: list[str]) -> ConvertedPrompt:
    generation = checkpoint.generation
    control_ids = _find_control_ids(generation, tokens)
    language_ids = _find_language_ids(generation, control_ids, len(tokens))
    is_multilingual = bool(language_ids)
    prefix = _resolve_prefix(checkpoint, control_ids, language_ids)

    default_language = None
    codes_by_id = {token_id: code for code, token_id in language_ids.items()}
    if prefix and prefix[0] is None and is_multilingual:
        prefix[0] = language_ids.get("en", min(codes_by_id))  # Replaced by the detected language.
    elif prefix and prefix[0] in codes_by_id:
        default_language = codes_by_id[prefix[0]]
        checkpoint.notices.append(f"Its default language is {default_language}.")
    else:
        language_ids = {}  # The prompt has no language token.
    if "translate" in control_ids and control_ids["translate"] in prefix:
        checkpoint.notices.append("Its task is translate, so it writes English.")

    token_ids = [control_ids["startoftranscript"], *(token_id for token_id in prefix if token_id is not None)]
    if token_ids[-1] != control_ids["notimestamps"]:
        token_ids.append(control_ids["notimestamps"])
    prompt = {
        "labels": token_ids,
        "languages": language_ids,
        "no_speech": control_ids.get("nospeech", control_ids.get("nocaptions")),
        "barred": _filter_token_ids(generation.get("suppress_tokens", []), len(tokens)),
        "barred_first": _filter_token_ids(generation.get("begin_suppress_tokens", []), len(tokens)),
    }
    return ConvertedPrompt(prompt, sorted(language_ids) if is_multilingual else ["en"], default_language)


def _find_control_ids(generation: dict[str, Any], tokens: list[str]) -> dict[str, int]:
    """Return the id of each <|name|> token by name. The generation config overrides the tokenizer."""
    control_ids = {
        token.removeprefix(BLANK).strip("<|>"): token_id
        for token_id, token in enumerate(tokens)
        if token.startswith(f"{BLANK}<|")
    }
    keys = {"startoftranscript": "decoder_start_token_id", "notimestamps": "no_timestamps_token_id"}
    control_ids |= {name: generation[key] for name, key in keys.items() if key in generation}
    return control_ids | generation.get("task_to_id", {})


def _find_language_ids(
    generation: dict[str, Any], control_ids: dict[str, int], vocab_size: int
) -> dict[str, int]:
    """Return the token id of each ISO 639 code, or nothing for an English-only model."""
    language_ids = {
        token.strip("<|>"): token_id for token, token_id in generation.get("lang_to_id", {}).items()
    }
    if not language_ids and generation.get("is_multilingual", vocab_size >= _MULTILINGUAL_VOCAB_SIZE):
        id_range = range(control_ids["startoftranscript"] + 1, control_ids["translate"])
        language_ids = {code: token_id for code, token_id in control_ids.items() if token_id in id_range}
    return {_ISO_CODES.get(code, code): token_id for code, token_id in language_ids.items()}


def _resolve_prefix(
    checkpoint: Checkpoint, control_ids: dict[str, int], language_ids: dict[str, int]
) -> list[int | None]:
    """Return the token ids that follow <|startoftranscript|>. None stands for the detected language."""
    generation = checkpoint.generation
    language, task = generation.get("language"), generation.get("task")
    if language is None and task is None and (forced_ids := _read_forced_ids(checkpoint)):
        return forced_ids
    checkpoint.require_values(generation, {"task": [*_TASKS] if language_ids else ["transcribe"]})
    code = None if language is None else _parse_language(language)
    if code is not None and code not in (language_ids or ["en"]):
        raise HarkenError(f"{checkpoint.folder} sets language={language!r}, for which it has no token.")
    if not language_ids:
        return []
    return [None if code is None else language_ids[code], control_ids[task or "transcribe"]]


def _parse_language(language: str | list[str]) -> str:
    """Return the ISO 639 code for "hindi", "hi", "<|hi|>", or a list of one of these."""
    name = ",".join(language) if isinstance(language, list) else language
    name = name.lower().strip("<|>")
    code = CODES_BY_NAME.get(name, name)
    return _ISO_CODES.get(code, code)


def _read_forced_ids(checkpoint: Checkpoint) -> list[int | None]:
    pairs = checkpoint.generation.get("forced_decoder_ids", checkpoint.config.get("forced_decoder_ids")) or []
    if [position for position, _ in pairs] != [*range(1, len(pairs) + 1)]:
        raise HarkenError(
            f"{checkpoint.folder} sets forced_decoder_ids={pairs}, whose positions are not 1, 2, 3 and so on."
        )
    return [token_id for _, token_id in pairs]


def _filter_token_ids(token_ids: list[int], vocab_size: int) -> list[int]:
    """Drop the ids outside the vocabulary, which have no effect in transformers."""
    return [token_id for token_id in token_ids if 0 <= token_id < vocab_size]
