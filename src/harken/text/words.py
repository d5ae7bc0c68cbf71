"""What counts as a word, and the one spelling of a text that is learnt and scored."""

import unicodedata
from collections.abc import Callable
from functools import partial

import regex

from harken.text.casing import is_turkic, to_lowercase, to_uppercase

# Scripts written without spaces, and the long-vowel mark that both kana share.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}"
# A note such as <NOISE> or [door slams], which is not something said.
TAG = regex.compile(r"<[^\s<>](?:[^<>\n]{0,38}[^\s<>])?>|\[[^\[\]\n]{1,40}\]")
WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|(?:{TAG.pattern}|[^\s{UNSPACED}])+")
_UNSPACED_PAIR = regex.compile(rf"[{UNSPACED}。，、！？]{{2}}")
# Direction marks, the soft hyphen, the zero-width space, the word joiner and the byte-order mark.
# ZWNJ and ZWJ are not among them: they are part of the spelling of Persian and Indic words.
LAYOUT_CHARACTERS = regex.compile(r"[\p{Bidi_Control}\u00ad\u200b\u2060-\u2064\ufeff]")


def clean(text: str) -> str:
    """Remove invisible layout characters, compose accents (NFC) and collapse whitespace."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", LAYOUT_CHARACTERS.sub("", text))
    return " ".join(text.split())


def only_case(text: str) -> Callable[[str], str] | None:
    """Return the function that converts to the case of `text`, or None if it is mixed or has no case."""
    if text.lower() == text.upper():
        return None
    if text == text.lower():
        return partial(to_lowercase, turkic=is_turkic(text))
    if text == text.upper():
        return partial(to_uppercase, turkic=is_turkic(text))
    return None


def split_words(text: str) -> list[str]:
    """Split at spaces. In a script without them each character, with its marks, is a word."""
    return WORD.findall(text)


def join_texts(*texts: str) -> str:
    """Put a space between texts, except where they meet in a script that has none."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts and not _UNSPACED_PAIR.fullmatch(parts[-1][-1] + text[0]):
            parts.append(" ")
        parts.append(text)
    return "".join(parts)
