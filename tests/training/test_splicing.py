"""In the tone language a letter can be read off the spectrum, so spliced speech can be checked."""

import signal
from itertools import groupby, product

import numpy as np
import pytest
import torch
from helpers import LETTERS, SMALL_ENOUGH, sung, tiny_model

import harken
from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.corpus.reading import Reader
from harken.display import Display
from harken.settings import flatten
from harken.text.vocabulary import Vocabulary, VocabularyConfig
from harken.training import splicing, word_finding
from harken.training.corpora import LeftOut
from harken.training.data import TrainingData
from harken.training.fitting import without_a_costly_transducer
from harken.training.presets import preset_recipe
from harken.training.splicing import find_cuts, splice
from harken.training.state import read_state
from harken.training.team import ALONE
from harken.training.word_finding import find_words, is_time_to_find_words


def test_cuts_fall_beside_the_space_and_a_wrong_text_gets_none(trained):
    model = harken.load(trained, quiet=True).model
    features = log_mel(sung("ab cд ba"), model.config.features)
    right, wrong, empty = find_cuts(model, Padded.of([features] * 3), ["ab cд ba", "ccc ддд", ""])
    assert [place for _, place in right] == [0, 3, 6, 8]
    is_space = features.argmax(axis=1) == log_mel(sung(" "), model.config.features).max(axis=0).argmax()
    is_space &= features.max(axis=1) > features.max() - 4
    spaces = np.flatnonzero(np.diff(is_space, prepend=False)).reshape(-1, 2)
    for (frame, _), (start, end) in zip(right[1:-1], spaces, strict=True):
        assert start - 6 <= frame <= end + 6
    assert wrong is None and empty is None


@pytest.mark.parametrize(
    ("text", "places"), [("你好 ok", [0, 1, 3, 5]), ("เก ok", [0, 3, 5]), ("今天 很好", [0, 3, 5])]
)
def test_only_words_and_han_characters_are_parted(monkeypatch, text, places):
    monkeypatch.setattr(splicing, "_LEAST_LOG_PROB", -np.inf)
    features = np.random.default_rng(0).standard_normal((200, 16), np.float32)
    (cuts,) = find_cuts(tiny_model(letters=text), Padded.of([features]), [text])
    assert [place for _, place in cuts] == places


@pytest.mark.parametrize(
    ("text", "places", "joint"), [("今天 很好", [0, 3, 5], " "), ("今天很好", [0, 2, 4], "")]
)
def test_spaces_stay_as_the_corpus_has_them(text, places, joint):
    own = (np.zeros((20, 4), np.float32), text), [[10 * count, place] for count, place in enumerate(places)]
    random = np.random.default_rng(0)
    texts = {splice(own, lambda: own, random)[1] for _ in range(100)}
    assert texts == {joint.join(pair) for pair in product(("今天", "很好"), repeat=2)}


def test_finding_words_keeps_to_the_caches_cap(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(word_finding, "_FIRST_EPOCH", 1)
    settings = flatten(SMALL_ENOUGH) | {"training.cache_gigabytes": 4e-5, "training.workers": 1}
    harken.train(small_corpus, tmp_path / "out", epochs=2, settings=settings, quiet=True)
    assert 2e4 < sum(file.stat().st_size for file in tmp_path.glob("cache/features/*.mel")) <= 4e4


def test_every_word_keeps_its_own_frames():
    random = np.random.default_rng(0)

    def utterance():
        """A word's frames peak in the band of its letter, and it has one for each of its letters."""
        words = [
            str(letter) * int(random.integers(1, 9))
            for letter in random.choice([*LETTERS], random.integers(1, 7))
        ]
        features = 50 * np.eye(4, dtype=np.float32)[[*map(LETTERS.index, "".join(words))]]
        features = np.pad(features, ((0, 0), (0, 1)), constant_values=99)
        ends = np.cumsum([0, *map(len, words)]).tolist()
        return (features, " ".join(words)), [[end, end + count] for count, end in enumerate(ends)]

    changed = 0
    for _ in range(200):
        own = utterance()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(splicing, "_colour", lambda features: 0)
            features, text = splice(own, utterance, random)
        assert 0 < len(features) <= len(own[0][0]) and text == " ".join(text.split())
        assert "".join(LETTERS[band] for band in features[:, :4].argmax(axis=1)) == text.replace(" ", "")
        changed += text != own[0][1]
    assert changed > 150


def test_the_model_hears_the_new_text_in_a_spliced_utterance(trained, small_corpus):
    model = harken.load(trained, quiet=True).model
    still = dict.fromkeys(("speed", "frequency_warp", "frequency_masks", "time_masks_per_second"), 0)
    still |= {"noise_probability": 0, "silence_probability": 0, "splice_probability": 1}
    recipe = preset_recipe("joint").changed({"features.mels": 24, "augmentation": still})
    utterances = Reader().read(small_corpus)
    data = TrainingData(utterances, model, recipe, 0, LeftOut(len(utterances), Display()))
    find_words(model, data, ALONE, Display(quiet=True))
    texts, heard = [], []
    for batch in (data.load(planned, 0, []) for planned in data.plan(0)):
        with torch.no_grad():
            frames, lengths = model.encode(batch.features)
            paths = model.ctc.log_probs(frames).argmax(dim=2)
        heard += [
            [label for label, _ in groupby(path[:length].tolist())]
            for path, length in zip(paths, lengths, strict=True)
        ]
        texts += [labels[:length].tolist() for labels, length in zip(*batch.texts, strict=True)]
    texts, heard = ([model.vocabulary.decode(labels) for labels in side] for side in (texts, heard))
    assert len({*texts} - {each.text for each in utterances}) > 10
    # The space is a tone too, and a cut leaves it on one side or the other.
    assert (
        sum(
            ours.replace(" ", "") == theirs.replace(" ", "")
            for ours, theirs in zip(texts, heard, strict=True)
        )
        >= 16
    )


def test_a_run_that_splices_is_the_same_with_workers_and_after_a_stop(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(word_finding, "_FIRST_EPOCH", 2)
    monkeypatch.setattr(splicing, "_LEAST_LOG_PROB", -np.inf)

    def train(name, changes, **options):
        settings = flatten(SMALL_ENOUGH) | changes
        harken.train(small_corpus, tmp_path / name, epochs=6, settings=settings, quiet=True, **options)
        return [
            line.partition("learning_rate")[2]
            for line in (tmp_path / name / "metrics.jsonl").read_text().splitlines()
        ]

    def stop(check, model):
        if check.epoch in (2, 3):  # Just before the words are found, and well after.
            signal.raise_signal(signal.SIGTERM)

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return find_cuts(*arguments)

    for finder, has_cuts in ((find_cuts, False), (interrupted, False), (find_cuts, True)):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr("harken.training.word_finding.find_cuts", finder)
            train("stopped", {}, on_check=stop)
        assert any(read_state(tmp_path / "stopped" / "state.safetensors")["cuts"]) == has_cuts
    whole, plain = train("whole", {}), train("plain", {"augmentation.splice_probability": 0})
    assert train("stopped", {"training.workers": 1}) == whole
    assert whole[:2] == plain[:2] and whole[2] != plain[2]


def test_words_are_found_ever_less_often_and_not_near_the_end():
    assert [epoch for epoch in range(160) if is_time_to_find_words(epoch, epoch / 160)] == [8, 16, 32, 64]


@pytest.mark.parametrize(
    ("letters", "fixed", "heads"), [(30, {}, 3), (4000, {}, 2), (4000, {"transducer.width": 8}, 3)]
)
def test_thousands_of_characters_go_without_the_transducer(small_corpus, letters, fixed, heads):
    vocabulary = Vocabulary.learn(["".join(map(chr, range(0x4E00, 0x4E00 + letters)))], VocabularyConfig())
    utterances = [each for each in Reader().read(small_corpus) if len(each.text) > 7]
    recipe = without_a_costly_transducer(preset_recipe("small"), vocabulary, utterances, fixed, Display())
    assert len(recipe.head_weights) == heads


def test_the_default_learns_with_every_search(train_corpus, small_corpus, tmp_path, capsys):
    recognizer = harken.train(train_corpus, tmp_path / "long", epochs=12, settings=SMALL_ENOUGH)
    assert recognizer.evaluate(small_corpus).search.startswith("rescore")
    assert recognizer.evaluate(small_corpus, length_bonus=0).search.startswith("joint")
    for search in ("rescore", "joint", "transducer", "ctc"):
        assert recognizer.evaluate(small_corpus, decode=search).cer < 6
    assert "has learned too little" not in capsys.readouterr().err
    frozen = flatten(SMALL_ENOUGH) | {"training.learning_rate": 1e-9}
    harken.train(small_corpus, tmp_path / "short", epochs=1, settings=frozen, quiet=True)
    assert "has learned too little" in capsys.readouterr().err
