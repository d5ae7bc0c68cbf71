"""Each aid on each search, against scores worked out from the text alone."""

import math
import random
import re
import shutil
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SMALL_ENOUGH, TRANSDUCERS, all_texts, random_features, say, sing, tiny_model

import harken
from harken.corpus.batches import Padded
from harken.display import Display
from harken.model.config import SearchConfig
from harken.recognizer.aid_loading import AidLoader, AidSources
from harken.recognizer.decoding import decode, frame_search
from harken.recognizer.search_settings import search_weights, settle_search
from harken.recognizer.tuning import descend
from harken.search.arpa import load_arpa
from harken.search.frame_clock import FrameSearch
from harken.search.word_trees import UNKNOWN_LETTER
from harken.text.vocabulary import BLANK, Vocabulary
from harken.text.word_lists import read_hotwords

TEXT = "ab a\nb ab ab\nba a b\na\n"
HOTWORDS = {"ab": 1, "a b": 2, "b": 0.5, "abba": 3, "ba": -1}


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture
def lm(tmp_path):
    harken.estimate_lm(write(tmp_path / "text.txt", TEXT), tmp_path / "words.arpa", quiet=True)
    return tmp_path / "words.arpa"


def load_aids(model, **sources):
    search = model.config.search.changed({"lm_weight": 0.7, "word_bonus": 0.4, "hotword_weight": 0.9})
    aids = AidLoader(model, Display()).load(AidSources(**sources), search)
    aids.guide = aids.guide._replace(margin=math.inf)
    return aids


def expected_score(text, ngrams=None, hotwords=None):
    words, score = re.findall("[a-z]+", text.lower()), 0
    if ngrams:
        unknown_letters = sum(len(word) for word in words if word not in {*ngrams.symbols, *(hotwords or ())})
        score += 0.7 * (math.log(10) * ngrams.score(words) + UNKNOWN_LETTER * unknown_letters) + 0.4 * len(
            words
        )
    for phrase, weight in (hotwords or {}).items():
        matches = re.findall(f"(?= {phrase} )", f" {' '.join(words)} ")
        score += 0.9 * weight * len(phrase.replace(" ", "")) * len(matches)
    return score


def test_the_score_depends_only_on_the_words_not_on_their_labels_case_or_punctuation(lm):
    model = tiny_model()
    model.vocabulary = Vocabulary.of([BLANK, " ", "a", "b", "A", " a", "ab", " Ab", "b,", ".", "-b", "c"], [])
    aids, ngrams, chance = (
        load_aids(model, lm=lm, hotwords=HOTWORDS),
        load_arpa(lm, Display()),
        random.Random(0),
    )
    for _ in range(500):
        labels = tuple(chance.choices(range(1, 12), k=chance.randint(0, 9)))
        assert aids.score(labels) == pytest.approx(
            expected_score(model.vocabulary.decode(labels), ngrams, HOTWORDS), abs=1e-4
        )


@pytest.mark.parametrize("search", ["ctc", "transducer", "attention", "joint", "rescore"])
@pytest.mark.parametrize("aid", ["lm", "lexicon", "hotwords"])
@torch.no_grad()
def test_a_wide_beam_finds_the_best_of_all_texts(lm, tmp_path, search, aid):
    model = tiny_model(letters="a b", transducer=TRANSDUCERS["one_per_frame"])
    sources = {
        "lm": lm,
        "lexicon": write(tmp_path / "words.txt", "AB\nb\n"),
        "hotwords": {"ab": 1, "b a": 0.5},
    }
    aids = load_aids(model, **{aid: sources[aid]})
    settings = settle_search(model.config, decode=search, beam=400, nbest=200, length_bonus=0).changed(
        {"end_margin": None}
    )
    encoded = model.encode(Padded.of(random_features([19, 15])))
    for row, found in enumerate(decode(model, encoded, settings, aids)):
        texts = all_texts((1, 2, 3), int(encoded.lengths[row]))
        scores = sum(
            weight * model.heads[name].log_likelihood(encoded.only([row]), Padded.of_labels(texts))
            for name, weight in search_weights(model, settings).items()
        )
        for place, text in enumerate(map(model.vocabulary.decode, texts)):
            if aid == "lexicon":
                scores[place] += 0 if {*text.split()} <= {"ab", "b"} else -math.inf
            else:
                scores[place] += expected_score(
                    text,
                    load_arpa(lm, Display()) if aid == "lm" else None,
                    sources[aid] if aid == "hotwords" else None,
                )
        assert [each.labels for each in found[:3]] == [texts[place] for place in scores.topk(3).indices]
        assert [each.score for each in found[:3]] == pytest.approx(scores.topk(3).values.tolist(), abs=1e-3)


def test_a_model_over_tokens_scores_each_label(trained, tmp_path):
    harken.estimate_lm(
        write(tmp_path / "text.txt", TEXT.upper()), tmp_path / "tokens.arpa", model=trained, quiet=True
    )
    model, ngrams = harken.load(trained).model, load_arpa(tmp_path / "tokens.arpa", Display())
    aids = load_aids(model, lm=tmp_path / "tokens.arpa")
    for text in ("ab a", "bb cд", ""):
        expected = 0.7 * math.log(10) * ngrams.score(text.replace(" ", "▁")) + 0.4 * len(text)
        assert aids.score((*model.vocabulary.encode(text),)) == pytest.approx(expected, abs=1e-4)


def test_a_lexicon_respells_and_admits_hotwords(trained, tmp_path):
    recognizer, samples = harken.load(trained), sing("ab дc", np.random.default_rng(0))

    def heard(lexicon, **options):
        return recognizer.transcribe(
            samples, sample_rate=16_000, lexicon=write(tmp_path / f"{len(lexicon)}.txt", lexicon), **options
        ).text

    assert heard("Alpha a b\nДC д c\n") == "alpha дc"
    assert {*heard("ab\nдa\n").split()} <= {"ab", "дa"}
    assert heard("ab AE B\nдc D CH\nba\n") == heard("abab\nab дc\n") == "ab дc"
    assert heard("ab\nдa\n", hotwords=["ДC"]) == "ab дc"


def test_a_model_trained_on_phones_writes_words_and_tells_homophones_by_context(train_corpus, tmp_path):
    phones = {"a": "AH", "b": "B", "c": "CH", "д": "D"}
    words = ["".join(letters) for length in (1, 2, 3) for letters in product(phones, repeat=length)]
    entries = (
        "".join(f"{word.upper()} {' '.join(map(phones.get, word))}\n" for word in words) + "ABBEY(2) AH B\n"
    )
    lexicon = write(tmp_path / "words.dic", entries)
    harken.train(
        train_corpus, tmp_path / "model", lexicon=lexicon, epochs=20, settings=SMALL_ENOUGH, quiet=True
    )
    lexicon.unlink()
    recognizer = harken.load(tmp_path / "model")
    harken.estimate_lm(write(tmp_path / "text.txt", "ab дc\n" * 9 + "abbey ca\n" * 6), tmp_path / "lm.arpa")
    songs = [sing(text, np.random.default_rng(0)) for text in ("ab дc", "ab ca")]

    def heard(**options):
        return [each.text for each in recognizer.transcribe(songs, sample_rate=16_000, **options)]

    assert heard() == ["ab дc", "ab ca"]
    assert heard(hotwords=["Abbey"]) == ["abbey дc", "abbey ca"]
    for search in ("ctc", "joint"):
        assert heard(lm=tmp_path / "lm.arpa", decode=search) == ["ab дc", "abbey ca"]


def test_hotwords_mend_a_name_in_a_cased_model_and_leave_silence_empty():
    recognizer, speech = (
        harken.load("openai/whisper-tiny", language="en"),
        say("I spoke to Katherine about it."),
    )
    for name in ("kathryn", "katherine"):
        named, silent = recognizer.transcribe([speech, np.zeros(32_000)], sample_rate=16_000, hotwords=[name])
        assert named.text.count(name.capitalize()) == 1 and silent.text == ""


def test_a_neural_model_adds_its_own_log_probability_to_the_list(trained):
    import transformers

    name, recognizer = "distilbert/distilgpt2", harken.load(trained)
    samples, options = sing("ab c", np.random.default_rng(0)), {"sample_rate": 16_000, "beam": 4, "nbest": 4}
    before = dict(recognizer.transcribe(samples, **options).alternatives)
    after = recognizer.transcribe(samples, lm=name, lm_weight=0.3, word_bonus=0, **options).alternatives
    tokenizer, network = (
        transformers.AutoTokenizer.from_pretrained(name),
        transformers.AutoModelForCausalLM.from_pretrained(name),
    )
    for text, score in after:
        tokens = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
        log_prob = -network(tokens, labels=tokens).loss.item() * (tokens.size(1) - 1)
        assert score - before[text] == pytest.approx(0.3 * log_prob, rel=0.03)


def test_tuning_encodes_once_and_its_saved_weights_give_its_result(
    trained, small_corpus, tmp_path, monkeypatch
):
    harken.estimate_lm(write(tmp_path / "text.txt", "a a a\n"), tmp_path / "wrong.arpa")
    recognizer = harken.load(shutil.copytree(trained, tmp_path / "model"))
    before, rows, encode = (
        recognizer.evaluate(small_corpus, lm=tmp_path / "wrong.arpa", word_bonus=-9),
        [],
        recognizer.model.encode,
    )
    monkeypatch.setattr(
        recognizer.model, "encode", lambda features: rows.extend(features.lengths) or encode(features)
    )
    tuned = recognizer.evaluate(small_corpus, lm=tmp_path / "wrong.arpa", word_bonus=-9, tune=True)
    assert len(rows) == 20 and tuned.wer < before.wer and "word_bonus" not in tuned.tuned
    recognizer.save_weights(tuned.tuned)
    assert (
        harken.load(tmp_path / "model").evaluate(small_corpus, lm=tmp_path / "wrong.arpa", word_bonus=-9).wer
        == tuned.wer
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lm_weight": 1}, "no effect without --lm"),
        ({"lm": "missing.arpa"}, "Cannot read missing.arpa"),
        ({"hotwords": "missing.txt"}, "no file missing.txt"),
        ({"hotwords": {"ab": 99}}, "must be from -10 to 10"),
        ({"lm": "openai/whisper-tiny"}, "not describe a causal"),
    ],
)
def test_mistakes_are_named(trained, options, cause):
    with pytest.raises(harken.HarkenError, match=cause):
        harken.load(trained).transcribe(np.zeros(100), sample_rate=16_000, **options)


def test_a_hotword_file_has_weights_as_people_write_them(tmp_path):
    lines = "\ufeffCOVID-19: 3\r\n\r\nat 10:30\r\n北京：2\r\nNew York\t0,5\r\numm:−2\r\n"
    assert read_hotwords(write(tmp_path / "list.txt", lines)) == {
        "COVID-19": 3,
        "at 10:30": 1,
        "北京": 2,
        "New York": 0.5,
        "umm": -2,
    }


@pytest.mark.parametrize("search", ["transducer", "joint"])
@pytest.mark.parametrize("seed", range(3))
def test_skipping_labels_that_cannot_enter_the_beam_changes_nothing(search, seed):
    model = tiny_model(letters="abcdefg", seed=seed, transducer=[*TRANSDUCERS.values()][seed])
    settings = settle_search(model.config, ["hotwords"], decode=search, beam=3, nbest=3)
    aids = AidLoader(model, Display()).load(AidSources(hotwords=["abc", "a b", "fed", "g"]), settings)
    unpruned = aids.weighted(settings.changed({"beam": 1000}))
    with torch.inference_mode():
        encoded = model.encode(Padded.of(random_features([90, 60], seed=seed)))
        assert decode(model, encoded, settings, aids) == decode(model, encoded, settings, unpruned)


@pytest.mark.parametrize("seed", range(5))
def test_the_compiled_ctc_search_finds_what_the_frame_clock_does(seed):
    model = tiny_model(letters="abcdefg", seed=seed)
    settings = settle_search(model.config, ["hotwords"], decode="ctc", beam=4, nbest=4)
    aids = AidLoader(model, Display()).load(AidSources(hotwords=["abc", "a b", "fed", "g"]), settings)
    with torch.inference_mode():
        encoded = model.encode(Padded.of(random_features([190, 60], seed=seed)))
        expected = frame_search(FrameSearch, model, settings, 2, aids.scorer(2), False).finish(*encoded, 4)
        for found, others in zip(decode(model, encoded, settings, aids), expected, strict=True):
            assert [each.labels for each in found] == [each.labels for each in others]
            assert [each.score for each in found] == pytest.approx([each.score for each in others], abs=1e-3)


def test_tuning_is_never_worse_than_no_language_model():
    def evaluate(search):
        """Each weight alone, moved from its default, makes things worse."""
        wer = {(0.5, 1): 20, (0, 0): 10}.get((search.lm_weight, search.word_bonus), 30)
        return SimpleNamespace(wer=wer, cer=wer, tuned={})

    assert descend(SearchConfig(), ["lm_weight", "word_bonus"], evaluate, Display(quiet=True)).wer == 10
