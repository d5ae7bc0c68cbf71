import random

import pytest
from tokenizers import Tokenizer

from harken.text.vocabulary import Vocabulary, VocabularyConfig
from harken.text.words import clean

WORDS = [
    "Hello,",
    "pay",
    "20",
    "AT&T",
    "tʰa⁵⁵",
    "你好世界",
    "नमस्ते",
    "مرحبا",
    "ёж",
    "<blank>",
    "▁x",
    "e\u0301",
    "👩‍👧",
]


def texts():
    chance = random.Random(0)
    return [clean(" ".join(chance.choices(WORDS, k=chance.randint(1, 8)))) for _ in range(300)]


@pytest.mark.parametrize("units", ["characters", "word_pieces"])
def test_every_transcript_survives_encoding_and_saving(units):
    learnt = Vocabulary.learn(texts(), VocabularyConfig(units=units))
    vocabulary = Vocabulary(Tokenizer.from_str(learnt.tokenizer.to_str()))
    assert vocabulary.blank == 0
    for text in texts():
        assert vocabulary.blank not in vocabulary.encode(text)
        assert vocabulary.decode(vocabulary.encode(text)) == text


def test_characters_are_one_label_each_and_pieces_are_fewer():
    characters = Vocabulary.learn(texts(), VocabularyConfig(units="characters"))
    pieces = Vocabulary.learn(texts(), VocabularyConfig(units="word_pieces", pieces=20))
    assert all(len(characters.encode(text)) == len(text) for text in texts())
    assert len(pieces) == len(characters) + 20
    assert sum(len(pieces.encode(text)) for text in texts()) < 0.8 * sum(map(len, texts()))


def test_learning_twice_gives_the_same_pieces():
    first, second = (Vocabulary.learn(texts(), VocabularyConfig(units="word_pieces")) for _ in range(2))
    assert first.tokenizer.to_str() == second.tokenizer.to_str()


@pytest.mark.parametrize("units", ["characters", "word_pieces"])
def test_a_corpus_too_large_to_go_through_still_gets_every_character_and_tag(monkeypatch, units):
    monkeypatch.setattr("harken.text.vocabulary._MOST_TEXTS", 5)
    texts = ["one two"] * 100
    texts[33], texts[77] = "one <COUGH> ŋ", "two[x]two"
    vocabulary = Vocabulary.learn(texts, VocabularyConfig(units=units))
    assert [vocabulary.decode(vocabulary.encode(text)) for text in texts] == texts
