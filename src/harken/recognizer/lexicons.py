"""Fitting a lexicon to a model: the words that each run of its letters or phones may stand for."""

from collections.abc import Iterable, Sequence
from itertools import chain, compress, product

from harken.display import Display
from harken.errors import HarkenError
from harken.text.keys import build_entry_keys
from harken.text.phones import PhoneVocabulary
from harken.text.scoring import plain
from harken.text.vocabulary import Vocabulary
from harken.text.word_lists import Entry
from harken.text.words import only_case, split_words

# None stands for the word as the model writes it, in its own case and with its own punctuation.
Choices = dict[bytes, list[str | None]]

_WORD_BOUNDS = str.maketrans("▁|", "  ")
_MOST_PRONUNCIATIONS = 64  # Of one phrase.


def lexicon_choices(entries: Sequence[Entry], vocabulary: Vocabulary, display: Display) -> Choices:
    if isinstance(vocabulary, PhoneVocabulary):
        return _by_phones(entries, vocabulary)
    bare = [entry.word for entry in entries if not entry.spelling]
    entries = [entry for entry in entries if entry.spelling]
    words, fields = [entry.word for entry in entries], [unit for entry in entries for unit in entry.spelling]
    # Units are short, unlike the later words of phrases.
    if len(bare) >= len(entries) or sum(map(len, fields)) > 3.5 * len(fields) + sum(
        unit[0] == "▁" for unit in fields
    ):
        return _allow_words([*bare, *words, *fields], vocabulary)
    spellings = ["".join(entry.spelling).translate(_WORD_BOUNDS) for entry in entries]
    key_pairs = zip(build_entry_keys(spellings), build_entry_keys(words), strict=True)
    is_own = [not set(keys).isdisjoint(own_keys) for keys, own_keys in key_pairs]
    units = {unit.translate(_WORD_BOUNDS).strip() for entry in entries for unit in entry.spelling}
    # Phones can look like word pieces, but seldom add up to the word.
    is_spelled = sum(is_own) >= len(entries) / 2 or max(map(len, units)) == 1
    if not is_spelled or vocabulary.share_unknown([*units]) > 0:
        display.say("The lexicon's spellings are not in this model's units, so only its words are used.")
        return _allow_words([*bare, *words], vocabulary)
    entry_keys = build_entry_keys([*spellings, *bare], vocabulary.merged_letters)
    is_own += [True] * len(bare)
    choices = as_written(chain.from_iterable(compress(entry_keys, is_own)))
    for entry, keys, own in zip(entries, entry_keys, is_own, strict=False):
        if own:
            continue
        if len(keys[0].split()) != 1:
            raise HarkenError(f"{entry.place}: the spelling of {entry.word!r} must be one word.")
        for key in keys:
            choices.setdefault(key, []).append(vocabulary.fold(entry.word))
    return choices


def _allow_words(words: Sequence[str], vocabulary: Vocabulary) -> Choices:
    return as_written(chain.from_iterable(build_entry_keys(words, vocabulary.merged_letters)))


def check_writable(keys: Iterable[bytes], vocabulary: Vocabulary, source: object) -> None:
    if not isinstance(vocabulary, PhoneVocabulary) and not any(
        vocabulary.can_write(key.decode()) for key in keys
    ):
        raise HarkenError(f"This model cannot write any word of {source}. Are they for the same language?")


def as_written(keys: Iterable[bytes]) -> Choices:
    """A phrase or a hyphenated word allows each of its parts."""
    return {part: [None] for key in keys for part in key.split()}


def phrase_keys(phrases: Sequence[str], vocabulary: Vocabulary, choices: Choices) -> list[list[bytes]]:
    """Every way in which the model could spell each phrase."""
    if not isinstance(vocabulary, PhoneVocabulary):
        respelled = {plain(word): key for key, words in choices.items() for word in words if word}
        entry_keys = build_entry_keys(phrases, vocabulary.merged_letters)
        return [
            [respelled[plain(phrase)]] if respelled and plain(phrase) in respelled
            else [key for key in keys if key and vocabulary.can_write(key.decode())]
            for phrase, keys in zip(phrases, entry_keys, strict=True)
        ]  # fmt: skip
    spellings: dict[str, list[bytes]] = {}
    for key, words in choices.items():
        for word in words:
            spellings.setdefault(plain(word or ""), []).append(key)
    ways = (product(*(spellings.get(word, []) for word in split_words(plain(phrase)))) for phrase in phrases)
    return [
        [b" ".join(way) for way, _ in zip(each, range(_MOST_PRONUNCIATIONS), strict=False) if way]
        for each in ways
    ]


def _by_phones(entries: Sequence[Entry], vocabulary: PhoneVocabulary) -> Choices:
    to_case = only_case(" ".join(entry.word for entry in vocabulary.lexicon)) or str
    choices: Choices = {}
    for entry in entries:
        spellings = [entry.spelling] if entry.spelling else vocabulary.pronunciations.get(plain(entry.word))
        if not spellings:
            raise HarkenError(
                f"{entry.place}: this model spells phones, so give those of {entry.word!r} after it."
            )
        for spelling in spellings:
            words = choices.setdefault(vocabulary.key(entry._replace(spelling=spelling)), [])
            words += [to_case(entry.word)] * (to_case(entry.word) not in words)
    return choices
