"""Contextual biasing from the `prompt` of OpenAI's API, which no model here reads as text."""

import regex

from harken.text.word_lists import LONGEST_ENTRY
from harken.text.words import split_words

_MAX_TERM_WORDS = 4
_LIST_SEPARATOR = regex.compile(r"[,;\n，、；]|:\s")
_SENTENCE_END = regex.compile(r"[.!?…](?:\s|$)|[。！？]")
# A capitalized word within a sentence, or any word with an uppercase letter after its first letter.
_NAME = regex.compile(r"(?<=[\w,;:] +)\p{Lu}\w+|\b(?=\w+?\p{Lu})\w+")


def extract_terms(prompt: str) -> list[str]:
    """Return the entries of a list such as "etcd, Digique Plus", or else the names in running text."""
    entries = [entry.strip() for entry in _LIST_SEPARATOR.split(prompt.strip().removesuffix("."))]
    has_long_entry = any(len(split_words(entry)) > _MAX_TERM_WORDS for entry in entries)
    has_sentence = bool(_SENTENCE_END.search(prompt if len(entries) < 3 else ",".join(entries)))
    terms = _NAME.findall(prompt) if has_long_entry or has_sentence else entries
    return [term for term in dict.fromkeys(terms) if 0 < len(term) <= LONGEST_ENTRY]
