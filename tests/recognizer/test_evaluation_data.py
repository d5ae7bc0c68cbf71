"""Which utterances `evaluate` scores, and what it says about them."""

import shutil
from pathlib import Path

import pytest
from helpers import tone_corpus

import harken
from harken.corpus.fingerprints import SPLIT_RECORD, SplitRecord
from harken.corpus.reading import Reader
from harken.corpus.utterance import total_seconds
from harken.recognizer import tuning
from harken.report.pages import evaluation_page


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "model/format_2", tmp_path / "model")


@pytest.fixture
def utterances(tmp_path):
    return Reader().read(tone_corpus(tmp_path / "corpus", 6, seed=3))


def test_evaluate_counts_the_utterances_that_the_model_trained_on(model_directory, utterances, capsys):
    recognizer = harken.load(model_directory, quiet=True)
    assert recognizer.evaluate(utterances, decode="ctc").to_dict()["trained_utterances"] is None
    SplitRecord.from_utterances(utterances[:2], utterances[2:3]).write_file(model_directory / SPLIT_RECORD)
    assert recognizer.evaluate(utterances[2:], decode="ctc").to_dict()["trained_utterances"] == 0
    assert "trained on" not in capsys.readouterr().err

    evaluation = recognizer.evaluate(utterances, decode="ctc")
    assert evaluation.to_dict()["trained_utterances"] == 2
    assert "trained on 2 of 6 utterances" in capsys.readouterr().err
    assert "trained on 2 of 6 utterances" in evaluation_page("corpus", evaluation)


def test_tuning_takes_a_fixed_sample_of_a_long_corpus(model_directory, utterances, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "MOST_TUNING_SECONDS", 3)
    recognizer = harken.load(model_directory, quiet=True)
    first, second = (recognizer.evaluate(utterances, tune=True, decode="attention", beam=1) for _ in range(2))
    assert first.utterances == second.utterances
    assert 1.5 < total_seconds(first.utterances) <= 3
    assert f"sample: {len(first.utterances)} of 6 utterances" in capsys.readouterr().err
