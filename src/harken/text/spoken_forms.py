"""Pairing numerals, symbols and abbreviations in one text with the words that spell them out in another.

The pairing goes by position and length, so it needs no grammar of numbers and works in any language.
In English the value of a number is checked too.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import NamedTuple

import regex
from rapidfuzz.distance import LCSseq, Levenshtein

from harken.text.english_numbers import could_be_in_number, has_same_digits
from harken.text.matching import find_unmatched_spans
from harken.text.words import TAG

_SYMBOL = regex.compile(r"[\p{Sc}%‰&@#§°℃℉№+−±=×÷]|(?<=\w)/(?=\w)")
_DIGIT = regex.compile(r"[\p{Nd}\p{No}]")
_NUMBER_PUNCTUATION = regex.compile(r"\d[.,:–-]\d")
_TIME_OR_DATE = regex.compile(r"\d[:/]\d|\p{No}")  # Or a fraction. Its digits may be read in any order.
_ROMAN_NUMERAL = regex.compile(r"\W*[IVXLCDM]{2,}\W*")
_ACRONYM = regex.compile(r"\W*\p{Lu}{2,6}\W*")
_DOTTED_ABBREVIATION = regex.compile(r"\W*(?:\p{L}{1,2}\.){1,3}\p{L}{1,2}\W*")  # e.g., z.B., т.е.
_SHORTENED_WORD = regex.compile(r"\W*\p{L}[\p{L}\p{M}]{0,4}\.\W*")  # Prof., etc., ул.
_CONSONANTS = regex.compile(r"[b-df-hj-np-tv-xzбвгджзклмнпрстфхцчшщ]{1,4}")  # Mr, km, кг

# Letters in a spoken form. The maxima allow for languages with long number words, such as Finnish.
_TYPICAL_LETTERS_PER_SIGN = 5
_MAX_LETTERS_PER_DIGIT = 12
_MAX_LETTERS_PER_ZERO = 7
_MAX_LETTERS_PER_SYMBOL = 12
_MAX_LETTERS_PER_INITIAL = 8
_MAX_LETTERS_PER_LETTER_NAME = 4
_MAX_FUNCTION_WORD_LETTERS = 3

_LENGTH_COST_WEIGHT = 0.1
_WRONG_VALUE_COST = 1
_CONTEXT_LETTERS = 8
_MAX_CONTEXT_ERROR_RATE = 0.6
_MAX_SEARCH_CELLS = 40_000
_ENGLISH_MARKERS = frozenset(
    {"the", "and", "that", "with", "this", "you"}
    | {
        "one",
        "two",
        "three",
        "four",
        "five",
        "seven",
        "eight",
        "nine",
        "twenty",
        "thirty",
        "fifty",
        "hundred",
    }
)


class SpokenForm(NamedTuple):
    """One word of one text, and the consecutive words of the other text that say it."""

    side: int  # The index of the text that has the single word.
    word_index: int
    spoken_indices: range
    has_wrong_value: bool


class _Expansion(NamedTuple):
    """The constraints on the spoken form of a word."""

    typical_letters: int
    max_letters: int
    max_non_number_letters: float = math.inf
    contains_own_letters: bool = False
    has_checkable_value: bool = False


class _Edit(NamedTuple):
    word_counts: tuple[int, int]  # Consumed from each text.
    cost: float  # In letters.
    letter_count: int = 0  # That were compared.
    expanded_side: int | None = None
    has_same_value: bool | None = None  # None if the value is unknown.


def find_spoken_forms(
    words: Sequence[Sequence[str]], keys: Sequence[Sequence[str]], language: str | None
) -> list[SpokenForm]:
    """Find the words of either text that the other spells out, between words on which the texts agree.

    `words` holds both texts as written, and `keys` their normalized words.
    """
    all_keys = [key for side_keys in keys for key in side_keys]
    marker_count = sum(key in _ENGLISH_MARKERS for key in all_keys)
    is_english = language == "en" if language else marker_count > 0.03 * len(all_keys)
    has_lowercase = [not TAG.sub("", " ".join(side_words)).isupper() for side_words in words]
    forms = []
    for spans in find_unmatched_spans(keys[0], keys[1], _MAX_SEARCH_CELLS):
        span_expansions = [
            [_get_expansion(words[side], keys[side], index, has_lowercase[side]) for index in span]
            for side, span in enumerate(spans)
        ]
        if not all(spans) or not any(map(any, span_expansions)):
            continue
        span_keys = [keys[side][span.start : span.stop] for side, span in enumerate(spans)]
        edits = _align_words(span_keys, span_expansions, is_english)
        is_whole_text = len(spans[0]) == len(keys[0])
        if is_whole_text and not any(map(_is_evidence_of_match, edits)):
            continue
        edits = _drop_expansions_without_context(edits)
        positions = [span.start for span in spans]
        for edit in edits:
            if (side := edit.expanded_side) is not None:
                first = positions[1 - side]
                spoken_indices = range(first, first + edit.word_counts[1 - side])
                forms.append(SpokenForm(side, positions[side], spoken_indices, edit.has_same_value is False))
            positions = [
                position + count for position, count in zip(positions, edit.word_counts, strict=True)
            ]
    return forms


def _get_expansion(
    words: Sequence[str], keys: Sequence[str], index: int, has_lowercase: bool
) -> _Expansion | None:
    """Return the constraints for the word at `index`, or None if it is spoken as it is written."""
    word = TAG.sub("", words[index])
    key = keys[index]
    digit_count = len(_DIGIT.findall(word))
    symbol_count = len(_SYMBOL.findall(word))
    letter_count = sum(character.isalpha() for character in word)
    if digit_count or symbol_count:
        zero_count = word.count("0")
        number_letters = (
            _MAX_LETTERS_PER_DIGIT * (digit_count - zero_count) + _MAX_LETTERS_PER_ZERO * zero_count
        )
        # Letters may be a unit, and punctuation may be read, as in "half past" for 3:30.
        extra_word_count = symbol_count + bool(letter_count) + bool(_NUMBER_PUNCTUATION.search(word))
        other_letters = letter_count + _MAX_LETTERS_PER_SYMBOL * extra_word_count
        return _Expansion(
            _TYPICAL_LETTERS_PER_SIGN * (digit_count + symbol_count) + letter_count,
            number_letters + other_letters + _MAX_FUNCTION_WORD_LETTERS,
            max_non_number_letters=other_letters,
            has_checkable_value=digit_count > 0 and not _TIME_OR_DATE.search(word),
        )
    typical_letters = 3 * letter_count
    if has_lowercase and _ROMAN_NUMERAL.fullmatch(word):
        return _Expansion(typical_letters, _MAX_LETTERS_PER_INITIAL * letter_count)
    follows_number = index > 0 and keys[index - 1][-1:].isdigit()
    is_consonants = bool(_CONSONANTS.fullmatch(key))
    if _DOTTED_ABBREVIATION.fullmatch(word) or (follows_number and is_consonants):
        return _Expansion(typical_letters, _MAX_LETTERS_PER_INITIAL * min(letter_count, 2) + 2)
    if has_lowercase and _ACRONYM.fullmatch(word):
        return _Expansion(typical_letters, _MAX_LETTERS_PER_LETTER_NAME * letter_count)
    if _SHORTENED_WORD.fullmatch(word) or (is_consonants and letter_count > 1):
        return _Expansion(typical_letters, _MAX_LETTERS_PER_SYMBOL + letter_count, contains_own_letters=True)
    return None


def _align_words(
    keys: Sequence[Sequence[str]], expansions: Sequence[Sequence[_Expansion | None]], is_english: bool
) -> list[_Edit]:
    """Return the cheapest edits between two word sequences, where one edit can expand a word to several."""
    end = (len(keys[0]), len(keys[1]))
    best: dict[tuple[int, int], tuple[float, _Edit]] = {(0, 0): (0, _Edit((0, 0), 0))}
    for position in product(range(end[0] + 1), range(end[1] + 1)):
        for edit in _list_edits(position, keys, expansions, is_english):
            target = (position[0] + edit.word_counts[0], position[1] + edit.word_counts[1])
            cost = best[position][0] + edit.cost
            if target not in best or cost < best[target][0]:
                best[target] = (cost, edit)
    edits = []
    while end != (0, 0):
        edit = best[end][1]
        edits.append(edit)
        end = (end[0] - edit.word_counts[0], end[1] - edit.word_counts[1])
    return edits[::-1]


def _list_edits(
    position: tuple[int, int],
    keys: Sequence[Sequence[str]],
    expansions: Sequence[Sequence[_Expansion | None]],
    is_english: bool,
) -> Iterator[_Edit]:
    first, second = (
        keys[side][index] if index < len(keys[side]) else None for side, index in enumerate(position)
    )
    if first is not None:
        yield _Edit((1, 0), len(first), len(first))
    if second is not None:
        yield _Edit((0, 1), len(second), len(second))
    if first is None or second is None:
        return
    yield _Edit((1, 1), Levenshtein.distance(first, second), max(len(first), len(second)))
    for side in (0, 1):
        if expansion := expansions[side][position[side]]:
            following_keys = keys[1 - side][position[1 - side] :]
            for word_count, cost, has_same_value in _match_expansion(
                keys[side][position[side]], expansion, following_keys, is_english
            ):
                yield _Edit((1, word_count) if side == 0 else (word_count, 1), cost, 0, side, has_same_value)


def _match_expansion(
    key: str, expansion: _Expansion, following_keys: Sequence[str], is_english: bool
) -> Iterator[tuple[int, float, bool | None]]:
    """Yield (word count, cost, has_same_value) for each prefix of `following_keys` that may say `key`."""
    if key.isalpha() and Levenshtein.distance(key, following_keys[0]) <= 1:
        return
    own_digits = "".join(_DIGIT.findall(key))
    spoken = ""
    # A misrecognized short word can look like an abbreviation, so expanding one costs more than a typo.
    cost_per_word = 0.75 * len(key) if key.isalpha() else 0
    checks_number_words = is_english and math.isfinite(expansion.max_non_number_letters)
    non_number_letters = 0
    for word_count, spoken_key in enumerate(following_keys, 1):
        spoken += spoken_key
        if checks_number_words and not could_be_in_number(spoken_key):
            non_number_letters += len(spoken_key)
        if (
            spoken_key == key
            or len(spoken) > expansion.max_letters
            or non_number_letters > expansion.max_non_number_letters
        ):
            return
        # "$21" may be "21 dollars" and "5,000" may be "5 thousand", but "27" is not "42".
        digits = "".join(_DIGIT.findall(spoken))
        if digits and digits.strip("0") != own_digits.strip("0"):
            continue
        if expansion.contains_own_letters and not _abbreviates(key, following_keys[:word_count]):
            continue
        if spoken_key:
            deviation = len(spoken) - expansion.typical_letters
            length_cost = _LENGTH_COST_WEIGHT * deviation**2 / expansion.typical_letters
            cost = length_cost + cost_per_word * math.sqrt(word_count)
            has_same_value = None
            if is_english and expansion.has_checkable_value:
                has_same_value = has_same_digits(key, following_keys[:word_count])
            if has_same_value is False:
                cost += _WRONG_VALUE_COST
            yield word_count, cost, has_same_value


def _abbreviates(key: str, spoken_keys: Sequence[str]) -> bool:
    """Return whether `key` has the initials of `spoken_keys` and takes its letters from them.

    One letter may come from elsewhere, as in "No." and "Mrs.".
    """
    spoken = "".join(spoken_keys)
    initials = "".join(spoken_key[:1] for spoken_key in spoken_keys)
    return (
        spoken[:1] == key[:1]
        and len(spoken) > len(key)
        and LCSseq.similarity(key, initials) == len(initials)
        and LCSseq.similarity(key, spoken) >= len(key) - 1
    )


def _is_evidence_of_match(edit: _Edit) -> bool:
    if edit.expanded_side is not None:
        return edit.has_same_value is True
    return edit.cost < edit.letter_count / 2


def _drop_expansions_without_context(edits: list[_Edit]) -> list[_Edit]:
    """Keep a run of expansions only if the texts agree on both sides of it.

    Otherwise a numeral would absorb words of a passage that it has nothing to do with.
    """
    checked_edits: list[_Edit] = []
    for is_expansion, group in groupby(enumerate(edits), key=lambda item: item[1].expanded_side is not None):
        indices, run = zip(*group, strict=True)
        if is_expansion and not (_agrees(edits[: indices[0]][::-1]) and _agrees(edits[indices[-1] + 1 :])):
            run = tuple(edit._replace(expanded_side=None) for edit in run)
        checked_edits += run
    return checked_edits


def _agrees(context: Sequence[_Edit]) -> bool:
    """Return whether the first letters of `context` match. The texts are equal where it ends."""
    letter_count = 0
    error_count = 0.0
    for edit in context:
        if letter_count >= _CONTEXT_LETTERS:
            break
        if edit.expanded_side is None:
            letter_count += edit.letter_count
            error_count += edit.cost
    return error_count <= _MAX_CONTEXT_ERROR_RATE * max(letter_count, _CONTEXT_LETTERS)
