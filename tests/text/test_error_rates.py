import random

import jiwer
import pytest

from harken.text.error_rates import character_error_rate, word_error_rate
from harken.text.words import join_texts, split_words


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(word_error_rate, jiwer.process_words), (character_error_rate, jiwer.process_characters)],
)
def test_counts_equal_jiwers(ours, theirs):
    chance = random.Random(0)
    words = ["a", "an", "ant", "tan", "да"]
    references = [" ".join(chance.choices(words, k=chance.randint(1, 9))) for _ in range(200)]
    hypotheses = [" ".join(chance.choices(words, k=chance.randint(0, 9))) for _ in range(200)]
    rate, expected = ours(references, hypotheses), theirs(references, hypotheses)
    for kind in ("substitutions", "deletions", "insertions"):
        assert getattr(rate, kind) == getattr(expected, kind)
    assert rate.percent == pytest.approx(100 * getattr(expected, "wer" if ours is word_error_rate else "cer"))


def test_unspaced_mandarin_is_scored_by_character():
    rate = word_error_rate(["我今天用iPhone打电话"], ["我明天用 iPhone 打电"])
    assert (rate.substitutions, rate.deletions, rate.insertions, rate.reference_length) == (1, 1, 0, 8)
    assert rate.percent == 100 * jiwer.wer("我 今 天 用 iPhone 打 电 话", "我 明 天 用 iPhone 打 电")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("don't  stop", ["don't", "stop"]),
        ("コーヒーを2杯", ["コ", "ー", "ヒ", "ー", "を", "2", "杯"]),
        ("ที่ดี", ["ที่", "ดี"]),
        ("안녕 하세요", ["안녕", "하세요"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
    ],
)
def test_words_in_other_scripts(text, words):
    assert split_words(text) == words


def test_texts_join_as_their_script_does():
    assert [join_texts(*pair) for pair in [("a", "b"), ("", "b"), ("你好", "世界")]] == [
        "a b",
        "b",
        "你好世界",
    ]


def test_the_interval_matches_the_binomial_one():
    low, high = word_error_rate(["a"] * 1000, ["b"] * 200 + ["a"] * 800).interval
    margin = 196 * (0.2 * 0.8 / 1000) ** 0.5
    assert (low, high) == pytest.approx((20 - margin, 20 + margin), abs=0.4)
