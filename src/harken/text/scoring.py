"""The form in which references and hypotheses are compared."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import zip_longest
from typing import Literal

import regex
from rapidfuzz.distance import Levenshtein

from harken.text.casing import TURKIC_LANGUAGES, remove_greek_accents, to_lowercase
from harken.text.words import TAG, UNSPACED, clean, join_texts, split_words

Scoring = Literal["plain", "exact", "english"]

DESCRIPTIONS: dict[Scoring, str] = {
    "plain": "ignoring case, punctuation and tags",
    "exact": "as written, but for tags",
    "english": "after Whisper's English normaliser",
}

_LETTER = r"[\p{L}\p{M}]"
LIKE_FORMS = str.maketrans({"’": "'", "‘": "'", "ʼ": "'", "İ": "i", "ς": "σ"})
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_QUOTATION = regex.compile(rf"(?<!{_LETTER})['‘](.{{1,500}}?)(?<!\s)['’](?!{_LETTER})")
_INNER_COLON = regex.compile(rf"{_LETTER}:+{_LETTER}")
_PART_OF_A_WORD = (
    rf"(?<={_LETTER})['׳]|'(?={_LETTER})"  # A glottal stop, an ejective or a contraction.
    rf"|(?<={_LETTER})(?::+|[·״])(?={_LETTER})"
    r"|(?<=\d)[.,:](?=\d)"
    r"|[%&@#]"  # These are read aloud.
)
# A dash after a word or a number is a hyphen or a range, as in COVID-19, 3-5 and 3月-5月.
_NUMBER_START = rf"(?<=^|[\s\p{{Ps}}\p{{Pi}}\p{{Sc}}\"=]|(?<!\d)[{UNSPACED}]|[，：、])"
_MINUS = regex.compile(rf"{_NUMBER_START}[-‐‑–−－](?=\p{{Sc}}?\.?\d)")
_NUMERIC_SIGN = rf"{_NUMBER_START}(?:-(?=\p{{Sc}}?\d)|-?\p{{Sc}}?\.(?=\d))|(?<=\d)/(?=\d)|‰"


@cache
def _compile_punctuation(colon_is_a_letter: bool, keeps_numeric_signs: bool) -> regex.Pattern[str]:
    """Return a pattern for punctuation, whose group 1 matches the signs that stay."""
    kept_patterns = [_PART_OF_A_WORD]
    if colon_is_a_letter:
        kept_patterns.append(rf"(?<={_LETTER}):+")
    if keeps_numeric_signs:
        kept_patterns.append(_NUMERIC_SIGN)
    return regex.compile(rf"({'|'.join(kept_patterns)})|\p{{P}}")


def normalized(
    references: Sequence[str],
    hypotheses: Sequence[str],
    scoring: Scoring = "plain",
    language: str | None = None,
) -> tuple[list[str], list[str]]:
    """Return both lists as they are scored. `language` is an ISO 639 code, and selects the case rules."""
    if scoring == "plain":
        return _normalize_plain_pairs(references, hypotheses, language)
    normalize = without_tags if scoring == "exact" else _build_english_normalizer()
    return [*map(normalize, references)], [*map(normalize, hypotheses)]


def _build_english_normalizer() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    english = EnglishTextNormalizer()
    return lambda text: clean(english(without_tags(remove_invisible(text)).translate(LIKE_FORMS)))


def _normalize_plain_pairs(
    references: Sequence[str], hypotheses: Sequence[str], language: str | None
) -> tuple[list[str], list[str]]:
    # A language that writes a colon inside words, for a long vowel, also ends words with one.
    colon_is_a_letter = any(_INNER_COLON.search(without_tags(text)) for text in references)
    pairs = [
        _normalize_plain_pair(pair, colon_is_a_letter, language)
        for pair in zip_longest(references, hypotheses, fillvalue="")
    ]
    return [pair[0] for pair in pairs[: len(references)]], [pair[1] for pair in pairs[: len(hypotheses)]]


def _normalize_plain_pair(pair: Sequence[str], colon_is_a_letter: bool, language: str | None) -> list[str]:
    """Apply `plain` to a reference and its hypothesis, and drop only the distinctions that capitals hide.

    "kır" and "kir", or "Maße" and "Masse", stay different words. "KIR" and "MASSE" can match either.
    """
    pair = [clean(remove_invisible(text)) for text in pair]
    both_texts = " ".join(pair)
    turkic = language in TURKIC_LANGUAGES
    texts = [plain(text, colon_is_a_letter, turkic, keeps_numeric_signs=True) for text in pair]
    if not turkic and "I" in both_texts and ("ı" in both_texts or "İ" in both_texts):
        turkic_texts = [
            plain(text, colon_is_a_letter, turkic=True, keeps_numeric_signs=True) for text in pair
        ]
        texts = min(texts, turkic_texts, key=lambda candidate: Levenshtein.distance(*candidate))
    if "SS" in both_texts:
        texts = [text.replace("ß", "ss") for text in texts]
    if not both_texts.isascii() and any(without_tags(text).isupper() for text in pair):
        texts = [remove_greek_accents(text) for text in texts]
    return texts


def remove_invisible(text: str) -> str:
    """Remove what `clean` keeps but has no sound: ZWNJ, ZWJ, variation selectors and the like."""
    return text if text.isascii() else _INVISIBLE.sub("", text)


def without_tags(text: str) -> str:
    return join_texts(*map(clean, TAG.split(text)))


def plain(
    text: str, colon_is_a_letter: bool = False, turkic: bool | None = None, keeps_numeric_signs: bool = False
) -> str:
    """Lowercase `text` and remove punctuation and tags. Combining marks and signs that serve as letters stay.

    `turkic` says whether I is the capital of ı. By default it is inferred from `text`.
    `keeps_numeric_signs` keeps the signs of -5, .5, 1/2 and 5‰, which change a number's value.
    """
    # Full case folding would turn one Greek combining mark into a letter.
    text = _QUOTATION.sub(r" \1 ", without_tags(text))
    text = to_lowercase(text, turkic).translate(LIKE_FORMS)
    if keeps_numeric_signs:
        text = _MINUS.sub("-", text).replace("⁄", "/")
    text = _compile_punctuation(colon_is_a_letter, keeps_numeric_signs).sub(lambda sign: sign[1] or " ", text)
    return join_texts(*split_words(clean(text)))
