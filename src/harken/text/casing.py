"""Case conversion for letters whose capitals lose information: Turkic i and ı, German ß, Greek accents."""

import unicodedata

import regex

# In these languages the case pairs are i/İ and ı/I.
TURKIC_LANGUAGES = frozenset({"tr", "az", "crh", "gag"})

# Lowercase letters that have the same capitals. `str.lower` turns İ into i and a combining dot.
CASE_VARIANTS = str.maketrans({"ı": "i", "\u0307": None, "ß": "ss", "ς": "σ"})

# About 5% of the characters of lowercase Turkish are ı, and 7% of uppercase Turkish are İ.
_MIN_TURKIC_FRACTION = 0.01
_GREEK_ACCENTS = regex.compile(r"(?<=\p{Greek})\p{Mn}+")


def is_turkic(text: str) -> bool:
    """Return whether `text` has more ı and İ than foreign names would explain."""
    return text.count("ı") + text.count("İ") > _MIN_TURKIC_FRACTION * len(text)


def find_merged_letters(alphabet: str) -> str:
    """Return those of ı and ß that a text in `alphabet` cannot distinguish from i and ss."""
    markers = {"ı": "ıİ", "ß": "ßẞ"}
    return "".join(letter for letter in markers if not any(marker in alphabet for marker in markers[letter]))


def to_lowercase(text: str, turkic: bool | None = None) -> str:
    """Convert I to ı if `turkic`, which by default is inferred from `text`. İ always becomes i."""
    if turkic is None:
        turkic = is_turkic(text)
    if turkic:
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower().replace("i\u0307", "i")


def to_uppercase(text: str, turkic: bool) -> str:
    """Convert i to İ if `turkic`. Otherwise the result has no İ."""
    text = text.replace("i", "İ") if turkic else text.replace("İ", "I")
    return text.upper()


def remove_greek_accents(text: str) -> str:
    """Greek in capitals is written without accents."""
    return unicodedata.normalize("NFC", _GREEK_ACCENTS.sub("", unicodedata.normalize("NFD", text)))
