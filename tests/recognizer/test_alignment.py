import random

import pytest

from harken.recognizer.alignment import align_text
from harken.transcript.transcript import Alternative, Transcript, Word

COMMON = ["the", "of", "and", "to"]


def sentences(count, seed):
    chance = random.Random(seed)

    def word():
        return (
            chance.choice(COMMON)
            if chance.random() < 0.3
            else "".join(chance.choices("abcdeghiklmnoprstu", k=chance.randint(3, 8)))
        )

    return [[word() for _ in range(chance.randint(8, 14))] for _ in range(count)]


def hear(spoken, error_rate=0.0):
    chance, words, now = random.Random(0), [], 1.0
    for sentence in spoken:
        for word in sentence:
            words.append(
                Word(
                    "".join("x" if chance.random() < error_rate else sign for sign in word),
                    now,
                    now := now + 0.25,
                    1,
                )
            )
        now += 0.5
    return Transcript((Alternative(" ".join(word.word for word in words), 0),), now, words=tuple(words))


def written(spoken):
    return " ".join(" ".join(sentence).capitalize() + "." for sentence in spoken)


@pytest.mark.parametrize("error_rate", [0, 0.15])
def test_an_hour_is_timed_and_cut_up_with_nothing_lost(error_rate):
    spoken = sentences(1100, 0)
    heard = hear(spoken, error_rate)
    alignment = align_text(written(spoken), heard)
    assert [word.start for word in alignment.transcript.words] == pytest.approx(
        [word.start for word in heard.words], abs=0.1
    )
    assert len(alignment.mismatches) <= 5 * bool(error_rate)
    parts = sorted([*alignment.utterances, *alignment.mismatches], key=lambda part: part.start)
    assert " ".join(part.text for part in parts) == written(spoken)
    assert all(utterance.end - utterance.start <= 15.001 for utterance in alignment.utterances)


@pytest.mark.parametrize("seed", range(5))
def test_missing_extra_and_wrong_passages_are_left_out_and_the_rest_is_right(seed):
    spoken, others = sentences(100, seed), sentences(12, seed + 100)
    heard = hear(spoken)
    text = [*spoken[3:20], *spoken[40:60], *others[:10], *spoken[60:80], *others[10:], *spoken[82:]]
    alignment = align_text(written(text), heard)
    for utterance in alignment.utterances:
        said = [word.word for word in heard.words if utterance.start <= word.start < utterance.end - 0.01]
        assert utterance.text.lower().replace(".", "").split() == said
    assert len(alignment.mismatches) == 4
    assert sum(utterance.text.count(".") for utterance in alignment.utterances) >= 75 - 8


@pytest.mark.parametrize(
    ("text", "spoken"), [("some words", []), ("", [["a", "b"]]), ("", []), ("— …", [["a"]])]
)
def test_nothing_on_one_side_gives_no_utterance(text, spoken):
    alignment = align_text(text, hear(spoken))
    assert not alignment.utterances and len(alignment.transcript.words) == len(text.split())
    assert bool(alignment.mismatches) == bool(text or spoken)
