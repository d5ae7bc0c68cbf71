"""Honouring a language that the user names, or refusing it."""

import regex

from harken.errors import HarkenError
from harken.model.config import ModelConfig
from harken.model.model import Model

_ALIASES = {"fil": "tl", "iw": "he", "jw": "jv", "nb": "no"}
_SCRIPTS = {"bg": "Cyrillic", "el": "Greek", "ru": "Cyrillic", "uk": "Cyrillic"}


def language_code(language: str) -> str:
    """en-GB and EN are en."""
    if not (found := regex.fullmatch(r"([a-z]{2,3})([-_]\w+)*", language.strip().lower())):
        raise HarkenError(f"A language is given by its ISO 639 code, such as en or yue, not {language!r}.")
    return _ALIASES.get(found[1], found[1])


def check_language(config: ModelConfig, language: str) -> str:
    code = language_code(language)
    if not config.languages:
        raise HarkenError(f"This model does not say what language it knows, so leave out --language {code}.")
    if code not in config.languages:
        raise HarkenError(
            f"This model does not know the language {code}. It knows: {', '.join(config.languages)}."
        )
    return code


def infers_language_implicitly(model: Model) -> bool:
    """Return whether `model` is multilingual and has no language token, as Parakeet v3 is."""
    return len(model.config.languages) > 1 and not model.detects_language


def required_script(model: Model, language: str | None) -> str | None:
    """A model of several languages that takes no prompt can be held only to the language's alphabet."""
    if language is None or not infers_language_implicitly(model):
        return None
    return _SCRIPTS.get(language, "Latin")


def in_other_scripts(model: Model, script: str) -> list[bool]:  # (labels,)
    other = regex.compile(rf"[^\P{{L}}\p{{{script}}}\p{{Common}}]")
    return [bool(other.search(spelling.decode(errors="ignore"))) for spelling in model.vocabulary.spellings]
