"""Checking English number words against a numeral."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

_MIN_WORD_SIMILARITY = 0.7
_MAX_FUNCTION_WORD_LETTERS = 3
_NONZERO_DIGIT = re.compile(r"[1-9]")
# Words that may stand for a digit, among them the homophones that recognizers write.
_OTHER_WORD_PATTERNS = {
    "a": "1?",
    "won": "1?",
    "to": "2?",
    "too": "2?",
    "for": "4?",
    "ate": "8?",
    "ninth": "9",
    "dozen": "12",
    "half": "5?",
    "quarter": "(?:25)?",
    "double": r"\d?",
    "triple": r"\d{0,2}",
    "nought": "",
    "o'clock": "",
}


def could_be_in_number(word: str) -> bool:
    """Return whether `word` is a number word, allowing for a recognition error, or a function word."""
    return len(word) <= _MAX_FUNCTION_WORD_LETTERS or _get_digit_pattern(word) is not None


def has_same_digits(numeral: str, words: Sequence[str]) -> bool:
    """Compare the nonzero digits, which come in the same order however a number is read."""
    pattern = "".join(_get_digit_pattern(word) or "" for word in words)
    return bool(re.fullmatch(pattern, "".join(_NONZERO_DIGIT.findall(numeral))))


@lru_cache(maxsize=10_000)
def _get_digit_pattern(word: str) -> str | None:
    """Return a regular expression for the nonzero digits that `word` says, or None if it is no number."""
    patterns = _load_word_patterns()
    if word in patterns:
        return patterns[word]
    if re.search(r"\d", word):
        return "".join(_NONZERO_DIGIT.findall(word))
    # A hyphenated number such as twenty-seven arrives as one word.
    for length in range(min(len(word), 12), _MAX_FUNCTION_WORD_LETTERS - 1, -1):
        if word[:length] in patterns and (remainder := _get_digit_pattern(word[length:])) is not None:
            return patterns[word[:length]] + remainder
    if len(word) <= _MAX_FUNCTION_WORD_LETTERS:
        return None
    match = process.extractOne(
        word, [*patterns], scorer=Levenshtein.normalized_similarity, score_cutoff=_MIN_WORD_SIMILARITY
    )
    return patterns[match[0]] if match else None


@cache
def _load_word_patterns() -> dict[str, str]:
    from whisper_normalizer.english import EnglishNumberNormalizer

    numbers = EnglishNumberNormalizer()
    values = numbers.ones | numbers.tens
    values |= {word: value for word, (value, _) in (numbers.ones_suffixed | numbers.tens_suffixed).items()}
    return (
        dict.fromkeys(sorted(numbers.words), "")
        | dict.fromkeys([*numbers.multipliers, *numbers.multipliers_suffixed], "(?:^1)?")
        | {word: str(value).replace("0", "") for word, value in values.items()}
        | _OTHER_WORD_PATTERNS
    )
