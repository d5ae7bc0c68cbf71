"""From a user's language model, lexicon and hotwords to the aids of one model."""

import os
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harken.display import Display
from harken.files import PathLike, file_version
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.language_models import Ngrams, open_lm
from harken.recognizer.languages import in_other_scripts, required_script
from harken.recognizer.lexicons import Choices, as_written, check_writable, lexicon_choices, phrase_keys
from harken.recognizer.neural_lm import NeuralLm
from harken.search.automaton import LETTERS, NO_SYMBOL, Automaton, Floats, Ints, flattened
from harken.search.guide import WIDE_MARGIN, no_guide
from harken.search.word_trees import hotword_finder, speller
from harken.text.casing import TURKIC_LANGUAGES, is_turkic
from harken.text.keys import build_entry_keys, label_keys, word_keys
from harken.text.phones import PHONE_END, PhoneVocabulary
from harken.text.word_lists import Entry, Hotwords, read_hotwords, read_lexicon

_MOST_NAMED = 3


class AidSources(NamedTuple):
    lm: PathLike | None = None
    lexicon: PathLike | None = None
    hotwords: Hotwords | None = None

    @property
    def given(self) -> list[str]:
        return [name for name, source in self._asdict().items() if source is not None]


class AidLoader:
    """Remembers the last of each kind, so that a call with new hotwords reads no other file again."""

    def __init__(self, model: Model, display: Display) -> None:
        self._model, self._vocabulary, self._display = model, model.vocabulary, display
        self._last: dict[str, tuple[Hashable, Any]] = {}

    def load(self, sources: AidSources, search: SearchConfig) -> Aids:
        script = required_script(self._model, search.language)
        lm = self._remembered(
            "lm",
            _identity(sources.lm),
            lambda: open_lm(sources.lm, self._vocabulary, self._model.device, self._display),
        )
        neural, ngrams = (lm, Ngrams()) if isinstance(lm, NeuralLm) else (None, lm)
        choices, is_lexicon_turkic = self._remembered(
            "lexicon", _identity(sources.lexicon), lambda: self._open_lexicon(sources.lexicon)
        )
        listed = {} if sources.hotwords is None else read_hotwords(sources.hotwords)
        if not (script or ngrams.model or choices or listed):
            return Aids(self._vocabulary, neural=neural)
        identity: Hashable = (*listed.items(), _identity(sources.lexicon))
        hotwords, finder, rewards = self._remembered(
            "hotwords", identity, lambda: self._find(listed, choices or {})
        )

        if choices:
            has_turkic_words = is_lexicon_turkic
        elif ngrams.word_symbols:
            has_turkic_words = ngrams.is_turkic
        else:
            has_turkic_words = is_turkic(" ".join(listed))
        turkic = self._is_output_turkic(search.language, has_turkic_words)

        # A hotword may be written even if the lexicon or the n-gram model lacks it.
        known = choices or ngrams.word_symbols
        wanted = as_written(key for key, weight in hotwords.items() if weight > 0) if known else {}
        extra: Choices = {key: words for key, words in wanted.items() if known and key not in known}
        identity = (_identity(sources.lm), _identity(sources.lexicon), turkic, *extra)
        words, unknown_paid = self._remembered(
            "speller", identity, lambda: _speller(ngrams, choices, extra, turkic)
        )
        letters, letter_starts = self._remembered("letters", turkic, lambda: self._build_letters(turkic))
        guide = no_guide(len(self._vocabulary), self._vocabulary.blank)._replace(
            letters=letters,
            letter_starts=letter_starts,
            label_scores=self._remembered("script", script, lambda: self._label_scores(script)),
            margin=WIDE_MARGIN if hotwords or choices or not ngrams.model else 0.0,
            speller=words,
            unknown_paid=unknown_paid,
            token_symbols=ngrams.token_symbols,
            hotwords=finder,
            rewards=rewards,
            heaviest=float(max([0, *hotwords.values()])),
        )
        if (model := ngrams.model) is not None:
            guide = guide._replace(
                ngrams=model.automaton, start_state=model.start_state, unknown=model.unknown, end=model.end
            )
        boosted_phrases = [phrase for phrase, weight in listed.items() if weight > 0] if choices else []
        favoured = frozenset(
            chain.from_iterable(build_entry_keys(boosted_phrases, self._vocabulary.merged_letters))
        )
        return Aids(
            self._vocabulary,
            guide,
            choices and choices | extra,
            ngrams.word_symbols,
            favoured,
            neural,
            turkic,
        ).weighted(search)

    def _remembered[Loaded](self, kind: str, identity: Hashable, make: Callable[[], Loaded]) -> Loaded:
        last = self._last.get(kind)
        if last is None or last[0] != identity:
            self._last[kind] = last = identity, make()
        return last[1]

    def _is_output_turkic(self, language: str | None, has_turkic_words: bool) -> bool:
        """Return whether the model's I is the capital of ı, by its vocabulary, `language` or the lists."""
        if "ı" in self._vocabulary.merged_letters:
            return False
        if isinstance(self._vocabulary, PhoneVocabulary):
            return has_turkic_words
        if self._vocabulary.fold("i") == "İ":
            return True
        return language in TURKIC_LANGUAGES if language else has_turkic_words

    def _build_letters(self, turkic: bool) -> tuple[np.typing.NDArray[np.uint8], Ints]:
        spellings = self._vocabulary.spellings
        letters, lengths = flattened(
            spellings if isinstance(self._vocabulary, PhoneVocabulary) else label_keys(spellings, turkic)
        )
        return letters.astype(np.uint8), np.append(0, np.cumsum(lengths)).astype(np.int32)

    def _label_scores(self, script: str | None) -> Floats:
        is_barred = in_other_scripts(self._model, script) if script else np.zeros(len(self._vocabulary), bool)
        return np.where(is_barred, -np.inf, 0).astype(np.float32)

    def _open_lexicon(self, source: PathLike | None) -> tuple[Choices | None, bool]:
        """Return the lexicon's words by spelling, and whether they are Turkic."""
        vocabulary = self._vocabulary
        entries: Sequence[Entry]
        if source is not None:
            entries = read_lexicon(Path(source))
        elif isinstance(vocabulary, PhoneVocabulary):
            entries = vocabulary.lexicon
        else:
            return None, False
        choices = lexicon_choices(entries, vocabulary, self._display)
        check_writable(choices, vocabulary, source)
        return choices, is_turkic(" ".join(entry.word for entry in entries))

    def _find(
        self, listed: dict[str, float], choices: Choices
    ) -> tuple[dict[bytes, float], Automaton, Floats]:
        keys = phrase_keys([*listed], self._vocabulary, choices)
        if impossible := [phrase for phrase, ways in zip(listed, keys, strict=True) if not ways]:
            self._display.warn(
                f"Hotwords that this model cannot write: {len(impossible)},"
                f" such as {', '.join(impossible[:_MOST_NAMED])}."
            )
        weights = {key: weight for weight, ways in zip(listed.values(), keys, strict=True) for key in ways}
        # A phone counts as one letter, however it is named.
        if isinstance(self._vocabulary, PhoneVocabulary):
            weights = {
                key: weight * key.count(PHONE_END.encode()) / float(LETTERS[[*key]].sum())
                for key, weight in weights.items()
            }
        return weights, *hotword_finder(weights)


def _speller(
    ngrams: Ngrams, choices: Choices | None, extra: Choices, turkic: bool
) -> tuple[Automaton, float]:
    """The automaton, and what it charges in advance for an unknown word."""
    symbols = ngrams.word_symbols or {}
    unknown = ngrams.model.unknown if ngrams.model and symbols else NO_SYMBOL
    unigrams = ngrams.model.unigrams if ngrams.model and symbols else np.zeros(1, np.float32)
    if choices is None:
        arcs = [
            (key, symbol)
            for key, each in (symbols | dict.fromkeys(extra, (unknown,))).items()
            for symbol in each
        ]
    else:
        pairs = [(key, word) for key, words in (choices | extra).items() for word in words]
        respelled = word_keys([word or "" for _, word in pairs], turkic)
        arcs = [
            (key, symbol)
            for (key, _), word in zip(pairs, respelled, strict=True)
            for symbol in symbols.get(word or key, (unknown,))
        ]
    paid = float(unigrams[unknown])
    return speller(
        [key for key, _ in arcs],
        [symbol for _, symbol in arcs],
        unigrams,
        paid if choices is None else -np.inf,
    ), paid


def _identity(source: PathLike | None) -> Hashable:
    """Changes when the file does."""
    if source is None or not Path(source).is_file():
        return None if source is None else os.fspath(source)
    return Path(source).resolve(), file_version(source)
