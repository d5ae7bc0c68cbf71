"""Vocabularies of characters or word pieces: learnt from a corpus, or a pretrained model's, extended."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Literal, Self

import regex
from pydantic import Field
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from harken.errors import HarkenError
from harken.settings import Settings
from harken.text.casing import find_merged_letters, is_turkic, to_lowercase, to_uppercase
from harken.text.words import TAG, WORD, clean, only_case

# Any token that starts with this name spells nothing. No merge leads to one, so no text can spell it.
BLANK = "<blank>"

MOST_LABELS = 100_000
_MOST_TEXTS = 50_000  # That are gone through one by one.

Merges = list[tuple[str, str]]

_PIECE_BOUNDS = r" ?[\p{L}\p{M}\p{N}']+| ?[^ \p{L}\p{M}\p{N}']+"
# GPT-2 names each printable byte by itself, and the others by the characters from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_NAMES = {byte: byte for byte in _PRINTABLE} | dict(
    enumerate(sorted({*range(256)} - {*_PRINTABLE}), 256)
)


class VocabularyConfig(Settings):
    units: Literal["characters", "word_pieces"] = "characters"
    pieces: int = Field(200, ge=1, le=50_000)  # The most word pieces to learn beyond the characters.
    least_count: int = Field(10, ge=1)  # A rarer piece could not be learnt from the audio.


class Vocabulary:
    """Text to labels and back.

    One label spells nothing. It is the blank to CTC and the transducer, and the start and end of the
    text to an attention decoder, so every head scores the same set of labels.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._labels: dict[str, int] = tokenizer.get_vocab(with_added_tokens=False)
        if len(self._labels) > MOST_LABELS:
            raise HarkenError(f"A vocabulary may have {MOST_LABELS:,} labels, not {len(self._labels):,}.")
        self.blank = self._labels[BLANK]
        self.tags = {tag.content for tag in tokenizer.get_added_tokens_decoder().values()}
        self.starts_with_space = tokenizer.normalizer is not None
        self._is_bytes = isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel)

    @classmethod
    def of(cls, tokens: Sequence[str], merges: Merges, bounds: str | None = None) -> Self:
        """Without merges the tokens are characters. Pieces stay within `bounds`: a pattern, or "bytes"."""
        model = models.BPE({token: label for label, token in enumerate(tokens)}, merges)
        return cls(_tokenizer(model, bounds))

    @classmethod
    def learn(cls, texts: Sequence[str], config: VocabularyConfig) -> Vocabulary:
        texts = _representative(texts)
        spoken = [TAG.sub(" ", text) for text in texts]
        characters = sorted(set(" ").union(*spoken))
        if config.units == "characters":
            return cls.of([BLANK, *characters], []).extended(texts, fold=False)
        merges = _learn_merges(spoken, len(characters) + config.pieces, config.least_count)
        tokens = dict.fromkeys([BLANK, *characters, *(left + right for left, right in merges)])
        return cls.of([*tokens], merges, _PIECE_BOUNDS).extended(texts, fold=False)

    def extended(self, texts: Sequence[str], fold: bool = True) -> Vocabulary:
        """With labels at the end for the tags and characters that the texts need."""
        texts = _representative(texts)
        tags = sorted({tag for text in texts for tag in TAG.findall(text)} - self.tags - {BLANK})
        tagged = self._with(tags)
        tagged.tokenizer.add_tokens([AddedToken(tag, normalized=True) for tag in tags])
        tagged = Vocabulary(tagged.tokenizer)
        if self._is_bytes:
            return tagged
        to_case = (self._to_own_case if fold else None) or str
        if to_case("a") == "A" and is_turkic(" ".join(texts)):
            # Without a label İ, both i and ı would become I.
            tagged = tagged._with(sorted({"İ"} - self._labels.keys()))
            to_case = partial(to_uppercase, turkic=True)
        edge = " " * self.starts_with_space
        untagged = (part for text in texts for part in tagged._whole_tag.split(edge + text)[::2])
        needed = set().union(*(unicodedata.normalize("NFC", to_case(part)) for part in untagged))
        return tagged._with(sorted(needed - tagged._labels.keys()))

    def share_unknown(self, texts: Sequence[str]) -> float:
        """The share of the texts' letters that have no label."""
        letters = [
            letter for text in _some(texts) for letter in self.fold(TAG.sub("", text)) if letter.isalpha()
        ]
        return (
            0
            if self._is_bytes
            else sum(letter not in self._labels for letter in letters) / max(len(letters), 1)
        )

    def can_write(self, text: str) -> bool:
        """In some case or other."""
        return self._is_bytes or all(
            sign in self._labels or sign.upper() in self._labels or sign == " " for sign in text
        )

    @cached_property
    def merged_letters(self) -> str:
        """Those of ı and ß that the model's output does not distinguish from i and ss."""
        return "" if self._is_bytes else find_merged_letters("".join(self._labels))

    def __len__(self) -> int:
        return len(self._labels)

    @cached_property
    def tokens(self) -> list[str]:
        return sorted(self._labels, key=self._labels.__getitem__)

    @cached_property
    def token_names(self) -> list[str]:
        """As n-gram models and lexicons write them, without spaces."""
        return [token.removeprefix(BLANK).replace(" ", "▁") for token in self.tokens]

    @cached_property
    def spellings(self) -> list[bytes]:
        """Each label's UTF-8, which may be only part of a character."""
        spellings = [b""] * len(self)
        for token, label in self._labels.items():
            if token in self.tags:
                spellings[label] = (" " * self.starts_with_space + token).encode()
            elif not token.startswith(BLANK):
                spellings[label] = (
                    token.translate(_BYTE_NAMES).encode("latin-1") if self._is_bytes else token.encode()
                )
        return spellings

    @cached_property
    def _to_own_case(self) -> Callable[[str], str] | None:
        letters = "".join(
            token for token in self._labels if token not in self.tags and not token.startswith(BLANK)
        )
        if only_case(letters) is None:
            return None
        if letters.islower():
            return to_lowercase  # A foreign name can add the label ı, so each text selects its own rules.
        return partial(to_uppercase, turkic="İ" in self._labels)

    @cached_property
    def _whole_tag(self) -> regex.Pattern[str]:
        """Where pieces carry a space, a tag in the middle of a word has to be spelled out."""
        edge = "(?<= )" * self.starts_with_space
        return regex.compile(rf"{edge}(\L<tags>)", tags=self.tags) if self.tags else regex.compile("(?!)")

    @property
    def is_caseless(self) -> bool:
        return self._to_own_case is not None

    def fold(self, text: str) -> str:
        """The text in the only case that the vocabulary has, if it has only one. Tags stay as they are."""
        if (to_case := self._to_own_case) is None:
            return text
        parts = self._whole_tag.split(" " + text)
        return clean("".join(part if index % 2 else to_case(part) for index, part in enumerate(parts)))

    def encode(self, text: str) -> list[int]:
        """Characters that have no label are dropped."""
        return self.tokenizer.encode(self.fold(text)).ids

    def decode(self, labels: Iterable[int]) -> str:
        return clean(b"".join(self.spellings[label] for label in labels).decode(errors="ignore"))

    def words(self, labels: Sequence[int]) -> list[tuple[str, list[int]]]:
        """Each word of the text, and the places of its labels. Those of mere punctuation are left out."""
        text = b"".join(self.spellings[label] for label in labels).decode(errors="surrogateescape")
        places = [place for place, label in enumerate(labels) for _ in self.spellings[label]]  # By byte.
        ends = [0, *accumulate(len(sign.encode(errors="surrogateescape")) for sign in text)]
        words = []
        for found in WORD.finditer(text):
            signs = range(*found.span())
            sounded = [sign for sign in signs if text[sign].isalnum()] or signs
            if word := clean(found[0].encode(errors="ignore").decode()):
                words.append((word, sorted({*places[ends[sounded[0]] : ends[sounded[-1] + 1]]})))
        return words

    def last_word_start(self, labels: Sequence[int]) -> int:
        """The place of the last label that starts with a space, or 0."""
        return max(
            (place for place, label in enumerate(labels) if self.spellings[label][:1] == b" "), default=0
        )

    def _with(self, tokens: Sequence[str]) -> Vocabulary:
        described = json.loads(self.tokenizer.to_str())
        labels: Mapping[str, int] = {token: label for label, token in enumerate(tokens, len(self))}
        described["model"]["vocab"] |= labels
        return Vocabulary(Tokenizer.from_str(json.dumps(described)))


def _some(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: -(-len(texts) // _MOST_TEXTS) or 1]


def _representative(texts: Sequence[str]) -> Sequence[str]:
    """Of a large corpus, a sample, and then each of its characters and tags alone."""
    if len(texts) <= 2 * _MOST_TEXTS:
        return texts
    signs: set[str] = set()
    for start in range(0, len(texts), _MOST_TEXTS):
        block = "\n".join(texts[start : start + _MOST_TEXTS])
        signs.update(block, TAG.findall(block))
    return [*_some(texts), *sorted(signs - {"\n"})]


def _tokenizer(model: models.BPE, bounds: str | None) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.decoder = decoders.ByteLevel() if bounds == "bytes" else decoders.Fuse()
    if bounds:
        # A piece carries the space before it, and the first word should use the same pieces as the rest.
        tokenizer.normalizer = normalizers.Prepend(" ")
        tokenizer.pre_tokenizer = (
            pre_tokenizers.ByteLevel(add_prefix_space=False)
            if bounds == "bytes"
            else pre_tokenizers.Split(Regex(bounds), "isolated")
        )
    return tokenizer


def _learn_merges(texts: Sequence[str], size: int, least_count: int) -> Merges:
    tokenizer = _tokenizer(models.BPE(), _PIECE_BOUNDS)
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=least_count, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return [(left, right) for left, right in json.loads(tokenizer.to_str())["model"]["merges"]]
