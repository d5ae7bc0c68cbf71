import gzip
import json
import random
from collections import Counter

import kenlm
import numpy as np
import pytest
from helpers import SPEECH, needs_speech

import harken
from harken.display import Display
from harken.search import arpa
from harken.search.arpa import load_arpa
from harken.search.automaton import step

WORDS = ["a", "bb", "ccc", "дд", "e", "ff", "gg", "hh", *(f"w{number}" for number in range(150))]


def sentences(count, seed, words=WORDS):
    chance = random.Random(seed)
    weights = [1 / rank**1.3 for rank in range(1, len(words) + 1)]
    return [chance.choices(words, weights, k=chance.randint(1, 9)) for _ in range(count)]


def estimated(folder, text, order, name="model.arpa"):
    (folder / "text.txt").write_text("".join(" ".join(words) + "\n" for words in text), encoding="utf-8")
    harken.estimate_lm(folder / "text.txt", folder / name, order=order, quiet=True)
    return folder / name


def assert_scores_equal_kenlms(path, text):
    theirs, ours = kenlm.Model(str(path)), load_arpa(path, Display())
    assert [*map(ours.score, text)] == pytest.approx(
        [theirs.score(" ".join(words)) for words in text], rel=1e-5
    )


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("unknown", ["<unk>", "<UNK>", "rare"])
def test_sentence_scores_equal_kenlms(tmp_path, order, unknown):
    path = estimated(tmp_path, sentences(300, 0), order)
    path.write_text(path.read_text(encoding="utf-8").replace("<unk>", unknown), encoding="utf-8")
    assert_scores_equal_kenlms(path, [[], *sentences(200, 1, ["unheard", *WORDS])])


@needs_speech
def test_a_large_real_model_scores_as_in_kenlm():
    lines = (SPEECH / "librispeech" / "dev.jsonl").read_text().splitlines()
    assert_scores_equal_kenlms(
        SPEECH / "lm" / "en-us.arpa.gz", [json.loads(line)["text"].split() for line in lines]
    )


@needs_speech
def test_a_preamble_is_passed_over():
    assert load_arpa(SPEECH / "an4" / "an4.lm", Display()).score(["A", "AND"]) == pytest.approx(3 * -2.0253)


@pytest.mark.parametrize("text", [[["a"]], [["a", "a"]] * 9, sentences(5, 0), sentences(400, 0)])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_every_history_has_a_distribution_however_small_the_text(tmp_path, text, order):
    model = load_arpa(estimated(tmp_path, text, order, "model.arpa.gz"), Display())
    states = range(len(model.automaton.symbols))
    for state in random.Random(0).choices(states, k=40):
        weights = [step(model.automaton, state, symbol)[0] for symbol in range(len(model.words))]
        assert np.exp(weights).sum() == pytest.approx(1, abs=1e-4)


def test_the_estimate_is_chen_and_goodmans(tmp_path):
    text = sentences(300, 0)
    pairs = Counter(pair for words in text for pair in zip(["<s>", *words], [*words, "</s>"], strict=True))
    follows = Counter(second for _, second in pairs)

    def interpolated(counts, among, key, shorter):
        seen = Counter(counts.values())
        y = seen[1] / (seen[1] + 2 * seen[2])
        discount = [0, *(k - (k + 1) * y * seen[k + 1] / seen[k] for k in (1, 2, 3))]
        spare = sum(discount[min(counts[each], 3)] for each in among)
        return (counts[key] - discount[min(counts[key], 3)] + spare * shorter) / sum(
            counts[each] for each in among
        )

    def chance(first, second):
        shorter = interpolated(follows, follows, second, 1 / (len(follows) + 1))
        return interpolated(pairs, [pair for pair in pairs if pair[0] == first], (first, second), shorter)

    model = load_arpa(estimated(tmp_path, text, 2), Display())
    for words in sentences(20, 1, WORDS[:8]):
        assert model.score(words) == pytest.approx(
            np.log10([*map(chance, ["<s>", *words], [*words, "</s>"], strict=True)]).sum(), abs=1e-4
        )


def test_the_cache_gives_the_same_model_and_notices_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(arpa, "_LEAST_CACHED_NGRAMS", 0)
    path, sentence = estimated(tmp_path, sentences(50, 0), 3), ["a", "дд", "unheard"]
    first = load_arpa(path, Display()).score(sentence)
    with monkeypatch.context() as patch:
        patch.delattr(arpa, "read_arpa")
        assert load_arpa(path, Display()).score(sentence) == first
    path.unlink()
    assert load_arpa(estimated(tmp_path, sentences(60, 1), 3), Display()).score(sentence) != first


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text[: text.index(b"\n", len(text) // 2) + 1], "cut short"),
        (lambda text: text.removesuffix(b"\\end\\\n"), "cut short"),
        (lambda text: gzip.compress(text)[:-200], "cut short"),
        (lambda text: b"mmap lm format version 5\n\0\0" + text, "binary"),
        (lambda text: b"just some words\n", "not an ARPA file"),
        (lambda text: text.replace(b"ngram 2=", b"ngram 2=1"), "fewer 2-grams"),
        (lambda text: text.replace(b"ngram 2=", b"ngram 2=999999999"), "harken takes"),
        (lambda text: text.replace(b"\tbb\t", b"\tzz\t"), "not among the 1-grams"),
        (lambda text: text.replace(b"-99.000000", b"nan"), "not log probabilities"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, damage, cause):
    path = estimated(tmp_path, sentences(50, 0), 2)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(harken.HarkenError, match=cause):
        load_arpa(path, Display())
