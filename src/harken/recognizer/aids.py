"""Everything besides the model's heads that has a say in a search."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import regex

from harken.corpus.batches import Padded
from harken.model.config import SearchConfig
from harken.recognizer.lexicons import Choices
from harken.recognizer.neural_lm import NeuralLm
from harken.recognizer.search_settings import BY_LABEL
from harken.search.automaton import step
from harken.search.guide import Guide, text_score
from harken.search.guide_scorer import GuideScorer
from harken.search.scorer import Aid, Hypothesis, Scorer
from harken.text.keys import word_keys
from harken.text.phones import PhoneVocabulary
from harken.text.vocabulary import Vocabulary
from harken.text.words import join_texts, split_words

Scorers = Sequence[tuple[float, Callable[[Padded], Scorer]]]  # Weights, and makers that take the frames.

_WITHIN_PUNCTUATION = regex.compile(r"[^\p{P}](?:.*[^\p{P}])?")


class Aids:
    """With only a vocabulary, it has no say, and reads labels as they are."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        guide: Guide | None = None,
        choices: Choices | None = None,
        word_symbols: dict[bytes, list[int]] | None = None,
        favoured: frozenset[bytes] = frozenset(),
        neural: NeuralLm | None = None,
        turkic: bool = False,
    ) -> None:
        self.guide, self.neural = guide, neural
        self.scorers: Scorers = ()  # A program's own.
        self._least_margin = guide.margin if guide else 0.0
        self._vocabulary, self._choices = vocabulary, choices
        self._word_symbols, self._favoured = word_symbols or {}, favoured
        self._turkic = turkic  # Whether the model's I is the capital of ı.

    def weighted(self, search: SearchConfig) -> Aids:
        aids = copy.copy(self)
        if self.guide is not None:
            has_ngrams = len(self.guide.ngrams.symbols) > 1
            aids.guide = self.guide._replace(
                lm_weight=float(search.lm_weight * has_ngrams),
                word_bonus=float(search.word_bonus * has_ngrams),
                rewards_once=search.decode in BY_LABEL
                and not (search.decode == "joint" and search.ctc_weight),
                # An n-gram model can overturn more the more it weighs.
                margin=max(self._least_margin, 4 + 12 * search.lm_weight * has_ngrams),
                width=search.beam,
                hotword_weight=float(search.hotword_weight),
            )
        return aids

    def scorer(self, utterances: int) -> Aid | None:
        return None if self.guide is None else GuideScorer(self.guide, utterances)

    def score(self, labels: tuple[int, ...]) -> float:
        """What the scorer has added to a finished text."""
        score = 0 if self.guide is None else text_score(self.guide, labels)
        return score if score > -float("inf") else 0

    def rescored(self, nbest_lists: list[list[Hypothesis]], search: SearchConfig) -> list[list[Hypothesis]]:
        """With the neural language model's scores, in the same order."""
        if self.neural is None:
            return nbest_lists
        texts = [self.text(each.labels) for found in nbest_lists for each in found]
        gains = (
            search.lm_weight * log_prob + search.word_bonus * len(split_words(text))
            for text, log_prob in zip(texts, self.neural.log_probs(texts), strict=True)
        )
        return [[replace(each, score=each.score + next(gains)) for each in found] for found in nbest_lists]

    def text(self, labels: Sequence[int]) -> str:
        if self._choices is None:
            return self._vocabulary.decode(labels)
        return join_texts(*(word for word, _ in self.words(labels)))

    def words(self, labels: Sequence[int]) -> list[tuple[str, list[int]]]:
        """As the vocabulary gives them, but in the lexicon's spelling, and without an unfinished one."""
        spelled = self._vocabulary.words(labels)
        if self._choices is None:
            return spelled
        is_phones = isinstance(self._vocabulary, PhoneVocabulary)
        texts = [word for word, _ in spelled]
        keys = [text.encode() for text in texts] if is_phones else word_keys(texts, self._turkic)
        options, places = [], []
        for (word, word_places), key in zip(spelled, keys, strict=True):
            if all(part in self._choices for part in key.split()):
                choices = self._choices.get(key, [None])
                options.append(
                    [
                        word if each is None else each if is_phones else _respelled(word, each)
                        for each in choices
                    ]
                )
                places.append(word_places)
        return [*zip(self._likeliest(options), places, strict=True)]

    def _likeliest(self, options: list[list[str]]) -> Sequence[str]:
        """Choose among homophones: a hotword, else by the n-gram model, else the first."""
        guide = self.guide
        if guide is None or all(len(words) == 1 for words in options):
            return [words[0] for words in options]
        paths: dict[int, tuple[float, tuple[str, ...]]] = {guide.start_state: (0, ())}
        for words in options:
            keyed = [*zip(words, word_keys(words, self._turkic), strict=True)]
            earlier, paths = paths, {}
            for word, key in [pair for pair in keyed if pair[1] in self._favoured] or keyed:
                for symbol in self._word_symbols.get(key, [guide.unknown]):
                    for state, (score, chosen) in earlier.items():
                        weight, entered = step(guide.ngrams, state, symbol)
                        if entered not in paths or score + weight > paths[entered][0]:
                            paths[entered] = score + weight, (*chosen, word)
        best = max(paths, key=lambda state: paths[state][0] + step(guide.ngrams, state, guide.end)[0])
        return paths[best][1]


def _respelled(written: str, word: str) -> str:
    return _WITHIN_PUNCTUATION.sub(lambda _: word, written)
