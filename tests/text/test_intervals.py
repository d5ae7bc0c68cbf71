import numpy as np
import pytest

from harken.cli.evaluate import _summary
from harken.corpus.utterance import Utterance
from harken.recognizer.evaluation import Evaluation
from harken.text.error_rates import ErrorRate, word_error_rate


@pytest.mark.parametrize("utterance_count", [1, 2, 3, 12])
def test_few_utterances_get_no_interval(utterance_count):
    utterances = [Utterance(str(index), "a.wav", 1, "a b c d") for index in range(utterance_count)]
    evaluation = Evaluation("model", "ctc", utterances, ["a b c x"] * utterance_count, 1, 1)
    interval = evaluation.to_dict()["words"]["interval"]
    if utterance_count < 12:
        assert interval is None
    else:
        assert interval[0] < 20 and interval[1] > 30
    assert ("95% interval" in _summary(evaluation)) == (interval is not None)


def test_one_long_utterance_among_short_ones_gets_no_interval():
    references = ["a " * 1000, *["a"] * 20]
    assert not word_error_rate(references, references).has_interval


def test_no_errors_in_100_words_gives_the_wilson_bound():
    assert word_error_rate(["a"] * 100, ["a"] * 100).interval == pytest.approx((0, 3.70), abs=0.01)


def test_the_interval_covers_the_true_rate_with_few_utterances(monkeypatch):
    monkeypatch.setattr("harken.text.error_rates._RESAMPLES", 200)
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(200):
        counts = np.zeros((10, 4), np.int64)
        counts[:, 3] = rng.integers(15, 30, 10)
        counts[:, 0] = rng.binomial(counts[:, 3], rng.beta(2, 8, 10))
        low, high = ErrorRate(counts).interval
        covered_count += low <= 20 <= high
    assert 0.91 <= covered_count / 200 <= 0.99


def test_the_language_of_an_evaluation_selects_the_case_rules():
    utterances = [Utterance("a", "a.wav", 1, "KIR")]
    rates = [
        Evaluation("model", "ctc", utterances, ["kir"], 1, 1, language=code).wer for code in ("en", "tr")
    ]
    assert rates == [0, 100]
