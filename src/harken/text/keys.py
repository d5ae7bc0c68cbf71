"""The form in which a model's labels are matched with the words of lists, lexicons and language models.

It is made letter by letter, so the keys of a text's labels join up to the key of the text.
Lowercase i and ı have different keys, as do ß and ss. A label's I has one reading, selected by `turkic`.
A list's I and SS have every reading.
"""

import unicodedata
from collections.abc import Sequence
from itertools import chain, islice, product

import regex

from harken.text.casing import CASE_VARIANTS, is_turkic, to_lowercase
from harken.text.scoring import LIKE_FORMS
from harken.text.words import LAYOUT_CHARACTERS, TAG, UNSPACED

_WORD_BREAK = regex.compile(rf"{TAG.pattern}|[^\P{{P}}'%&@#]|\p{{Z}}|[|\t\r\v\f]")
_OWN_WORD = regex.compile(rf"(?![\p{{M}}])([{UNSPACED}])")
_TAKES_NO_MARKS = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}ー])")
_PART_OF_A_HAN_CHARACTER = regex.compile("([\udce4-\udce9])")
_NONINITIAL_CAPITAL_I = regex.compile(r"(?<=\p{L})I")
_MAX_AMBIGUOUS_SS = 3  # Per entry. Each one doubles the number of readings.


def label_keys(spellings: Sequence[bytes], turkic: bool = False) -> list[bytes]:
    """In lower case, with a space for punctuation and around each word of a script without spaces."""
    return _keys([spelling.decode(errors="surrogateescape") for spelling in spellings], turkic)


def word_keys(words: Sequence[str], turkic: bool = False, keep_spelling: bool = False) -> list[bytes]:
    """With `keep_spelling`, ZWNJ and the combining dot stay, for words that are written to a file."""
    return [b" ".join(key.split()) for key in _keys(words, turkic, keep_spelling)]


def build_entry_keys(entries: Sequence[str], merged_letters: str = "") -> list[list[bytes]]:
    """Return the keys that each entry of a list matches, starting with its primary key.

    Another reading of I or SS is omitted if it is the primary key of another entry.
    `merged_letters` has those of ı and ß that the model writes like i and ss.
    """
    turkic = is_turkic(" ".join(entries))
    primary_keys = word_keys(entries, turkic)
    readings = [_expand_capitals(entry, merged_letters) for entry in entries]
    reading_keys = iter(word_keys([*chain.from_iterable(readings)]))
    reserved_keys = set(primary_keys)
    merge_table = {ord(letter): CASE_VARIANTS[ord(letter)] for letter in merged_letters}
    entry_keys = []
    for primary_key, entry_readings in zip(primary_keys, readings, strict=True):
        keys = [primary_key]
        keys += [key for key in islice(reading_keys, len(entry_readings)) if key not in reserved_keys]
        if merge_table and not primary_key.isascii():
            keys += [key.decode().translate(merge_table).encode() for key in keys]
        entry_keys.append([*dict.fromkeys(keys)])
    return entry_keys


def _expand_capitals(entry: str, merged_letters: str) -> list[str]:
    """Return the spellings that I and SS in `entry` can stand for, or none if it is unambiguous."""
    readings = []
    if "I" in entry and "ı" not in merged_letters:
        # The last reading matches a capitalized word whose label I is read as i.
        readings += [entry, entry.replace("I", "ı"), _NONINITIAL_CAPITAL_I.sub("ı", entry)]
    if "SS" in entry and "ß" not in merged_letters:
        first, *parts = entry.split("SS", _MAX_AMBIGUOUS_SS)
        endings = product(*(("ss" + part, "ß" + part) for part in parts))
        readings += [first + "".join(ending) for ending in endings]
    return readings


def _keys(texts: Sequence[str], turkic: bool, keep_spelling: bool = False) -> list[bytes]:
    # As one text, since a language model has a hundred thousand words.
    text = "\n".join(text.replace("\n", " ") for text in texts)
    text = unicodedata.normalize("NFC", LAYOUT_CHARACTERS.sub("", text))
    text = to_lowercase(text, turkic).translate(LIKE_FORMS)
    if not keep_spelling:
        # ZWJ stays, because byte-level vocabularies split it across labels.
        text = text.replace("\N{COMBINING DOT ABOVE}", "").replace("\N{ZERO WIDTH NON-JOINER}", "")
    text = _WORD_BREAK.sub(" ", text)
    if not text.isascii():
        text = _TAKES_NO_MARKS.sub(r"\1 ", _OWN_WORD.sub(r" \1", _PART_OF_A_HAN_CHARACTER.sub(r" \1", text)))
    return text.encode(errors="surrogateescape").split(b"\n")[: len(texts)]
