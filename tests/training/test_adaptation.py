import json

import pytest
import torch
from helpers import write_lines
from tiny_checkpoints import FAMILIES, save_tiny

import harken
from harken.model.folder import load_model


def relabelled(corpus, path, change):
    lines = map(json.loads, corpus.read_text().splitlines())
    return write_lines(
        path,
        [
            {"audio_filepath": str(corpus.parent / line["audio_filepath"]), "text": change(line["text"])}
            for line in lines
        ],
    )


def adapt(corpus, source, out, epochs=8, ctc_weight=None, **settings):
    settings = {"training.batch_seconds": 8, "training.precision": "float32"} | settings
    return harken.train(
        corpus, out, start_from=source, epochs=epochs, ctc_weight=ctc_weight, settings=settings
    )


def test_another_script_gets_a_new_vocabulary_and_the_frozen_layers_stay(
    trained, train_corpus, small_corpus, tmp_path, capsys
):
    def in_greek(text):
        return text.translate(str.maketrans("abcд", "αβγδ"))

    corpus = relabelled(train_corpus, tmp_path / "train.jsonl", in_greek)
    recognizer = adapt(
        corpus, trained, tmp_path / "out", **{"adaptation.layers": 1, "training.learning_rate": 1e-2}
    )
    assert "top 1 of 2 layers" in (said := capsys.readouterr().err) and "a new vocabulary" in said
    assert recognizer.evaluate(relabelled(small_corpus, tmp_path / "test.jsonl", in_greek)).cer < 5
    before, after = load_model(trained).state_dict(), load_model(tmp_path / "out").state_dict()
    changed = {
        name.split(".")[2]
        for name in before
        if ".blocks." in name and not torch.equal(before[name], after[name])
    }
    assert changed == {"1"}


def test_new_signs_and_tags_are_added_to_the_trained_labels(trained, train_corpus, tmp_path):
    corpus = relabelled(
        train_corpus,
        tmp_path / "train.jsonl",
        lambda text: text.replace(" c ", " [cough] ").replace("aa", "Aé"),
    )
    recognizer = adapt(corpus, trained, tmp_path / "out", 12, **{"training.learning_rate": 2e-2})
    old, new = load_model(trained).vocabulary, recognizer.model.vocabulary
    assert new.spellings == [*old.spellings, b"[cough]", "é".encode()]
    assert any("é" in text for text in recognizer.evaluate(corpus).hypotheses)


def test_a_run_that_does_harm_says_so_and_keeps_the_starting_weights(
    trained, small_corpus, train_corpus, tmp_path, capsys
):
    wrong = relabelled(
        train_corpus, tmp_path / "wrong.jsonl", lambda text: text.translate(str.maketrans("ab", "ba"))
    )
    harken.train(
        wrong,
        tmp_path / "out",
        dev=small_corpus,
        start_from=trained,
        epochs=1,
        settings={"training.learning_rate": 0.2},
        quiet=True,
    )
    assert "made dev worse" in capsys.readouterr().err
    torch.testing.assert_close(
        load_model(tmp_path / "out").state_dict(), load_model(trained).state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layers", [1, 2])
def test_every_family_learns_as_a_joint_model(family, layers, small_corpus, tmp_path):
    save_tiny(family, tmp_path / "source")
    settings = {"adaptation.layers": layers} | (
        {} if family == "headless" else {"adaptation.vocabulary": "keep"}
    )
    if family == "parakeet_tdt":
        settings["attention.width"] = 16
    corpus = relabelled(small_corpus, tmp_path / "train.jsonl", lambda text: text[:4].strip())
    adapt(corpus, tmp_path / "source", tmp_path / "out", epochs=3, ctc_weight=0.5, **settings)
    first, *_, last = map(json.loads, (tmp_path / "out" / "metrics.jsonl").read_text().splitlines())
    assert all(last[head]["train_loss"] < first[head]["train_loss"] for head in ("ctc", "attention"))
    assert len(harken.load(tmp_path / "out").evaluate(corpus).hypotheses) == 20


def test_a_new_character_head_is_upsampled_where_frames_are_few(small_corpus, tmp_path):
    save_tiny("parakeet_ctc", tmp_path / "source")
    corpus = relabelled(
        small_corpus, tmp_path / "train.jsonl", lambda text: "".join(f"{sign}ъ" for sign in text)
    )
    adapt(corpus, tmp_path / "source", tmp_path / "out", epochs=1)
    assert json.loads((tmp_path / "out" / "recipe.json").read_text())["adapter"]["upsampling"] == 2


def test_the_cache_changes_nothing_but_the_speed(trained, small_corpus, tmp_path):
    for gigabytes in (0, 1):
        adapt(
            small_corpus,
            trained,
            tmp_path / str(gigabytes),
            4,
            **{"adaptation.layers": 1, "training.cache_gigabytes": gigabytes},
        )
    without, cached = (
        [
            json.loads(line)["ctc"]["train_loss"]
            for line in (tmp_path / name / "metrics.jsonl").read_text().splitlines()
        ]
        for name in "01"
    )
    assert without == cached


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"preset": "small"}, "either --preset or --from"),
        ({"settings": {"encoder.width": 64}}, "cannot change with --from"),
        ({"settings": {"attention.width": 64}}, "do not fit its trained weights"),
        ({"settings": {"encoder.layers": 9}}, "at most 2"),
        ({"start_from": None, "settings": {"adaptation.layers": 1}}, "Give one with --from"),
    ],
)
def test_mistakes_are_named(trained, small_corpus, tmp_path, arguments, cause):
    with pytest.raises(harken.HarkenError, match=cause):
        harken.train(small_corpus, tmp_path / "out", **{"start_from": trained} | arguments)
