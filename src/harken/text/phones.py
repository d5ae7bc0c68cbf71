"""A vocabulary of phones, which spells words by a lexicon."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import dropwhile
from typing import Self

from tokenizers import Tokenizer, models

from harken.errors import HarkenError
from harken.text.casing import find_merged_letters, is_turkic
from harken.text.scoring import plain
from harken.text.vocabulary import BLANK, Vocabulary
from harken.text.word_lists import Entry
from harken.text.words import join_texts, only_case, split_words

WORD_END = f"{BLANK}▁"  # The label after each word.
PHONE_END = "·"

_PROBABILITY = re.compile(r"\d+\.\d+(?:e-\d+)?")


class PhoneVocabulary(Vocabulary):
    """Case, punctuation and tags have no sound, so they are not learnt."""

    def __init__(self, tokenizer: Tokenizer, lexicon: Sequence[Entry]) -> None:
        super().__init__(tokenizer)
        self.lexicon = lexicon
        self.pronunciations: dict[str, list[tuple[str, ...]]] = {}
        self._first_words: dict[bytes, str] = {}
        self._is_turkic = is_turkic(" ".join(entry.word for entry in lexicon))
        for entry in lexicon:
            word = plain(entry.word, turkic=self._is_turkic)
            self.pronunciations.setdefault(word, []).append(entry.spelling)
            self._first_words.setdefault(self.key(entry), entry.word)

    @classmethod
    def of_lexicon(cls, lexicon: Sequence[Entry], texts: Iterable[str]) -> Self:
        """The words take the texts' case, if those have only one."""
        lexicon = [entry._replace(spelling=_drop_probabilities(entry.spelling)) for entry in lexicon]
        for entry in lexicon:
            if not entry.spelling:
                raise HarkenError(f"{entry.place}: training needs the phones of {entry.word!r} after it.")
        to_case = only_case(" ".join(texts)) or str
        phones = sorted({phone for entry in lexicon for phone in entry.spelling})
        labels = {token: label for label, token in enumerate([BLANK, WORD_END, *phones])}
        return cls(
            Tokenizer(models.BPE(labels, [])), [entry._replace(word=to_case(entry.word)) for entry in lexicon]
        )

    def key(self, entry: Entry) -> bytes:
        """What the labels of an entry's phones spell."""
        phones = entry.spelling
        if phones and phones[0] not in self._labels:
            phones = _drop_probabilities(phones) or phones
        for phone in phones:
            if phone not in self._labels:
                raise HarkenError(f"{entry.place}: {phone!r} is not one of the model's phones.")
        return "".join(phone + PHONE_END for phone in phones).encode()

    def missing(self, text: str) -> list[str]:
        return [word for word, phones in self._look_up_words(text) if phones is None]

    def _look_up_words(self, text: str) -> Iterator[tuple[str, tuple[str, ...] | None]]:
        """Yield each word of `text` with its first pronunciation, or with None if the lexicon lacks it."""
        for word in split_words(plain(text, turkic=self._is_turkic)):
            matches = self.pronunciations.get(word) or self._pronunciations_by_ss.get(word.replace("ß", "ss"))
            yield word, matches[0] if matches else None

    @cached_property
    def _pronunciations_by_ss(self) -> dict[str, list[tuple[str, ...]]]:
        """The capitals of ß are SS, in the lexicon or in the transcripts."""
        return {word.replace("ß", "ss"): phones for word, phones in self.pronunciations.items()}

    @cached_property
    def merged_letters(self) -> str:
        return find_merged_letters("".join(entry.word for entry in self.lexicon))

    def extended(self, texts: Sequence[str], fold: bool = True) -> Vocabulary:
        return self

    def share_unknown(self, texts: Sequence[str]) -> float:
        return 0

    @cached_property
    def spellings(self) -> list[bytes]:
        return [b"", b" ", *((phone + PHONE_END).encode() for phone in self.tokens[2:])]

    def encode(self, text: str) -> list[int]:
        """Each word's first pronunciation. Words that have none are dropped."""
        spoken = (phones for _, phones in self._look_up_words(text) if phones is not None)
        return [self._labels[phone] for phones in spoken for phone in (*phones, WORD_END)]

    def decode(self, labels: Iterable[int]) -> str:
        """Phones that are no word stay phones, and homophones are the first of them."""
        keys = b"".join(self.spellings[label] for label in labels).split()
        return join_texts(*(self._first_words.get(key) or key.decode().rstrip(PHONE_END) for key in keys))


def _drop_probabilities(spelling: tuple[str, ...]) -> tuple[str, ...]:
    """Kaldi's lexiconp.txt and Montreal Forced Aligner's dictionaries put probabilities before the phones."""
    return tuple(dropwhile(_PROBABILITY.fullmatch, spelling))
