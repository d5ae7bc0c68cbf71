"""A run's dev set, its reported figures, and what its model directory reveals."""

import html
import json
import re
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import tone_corpus, write_lines, write_wav

import harken
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance
from harken.recognizer.evaluation import Evaluation
from harken.report.pages import evaluation_page
from harken.text.error_rates import ErrorRate
from harken.training import baseline, schedule, selection
from harken.training.data import TrainingData
from harken.training.diagnosis import RunSummary, diagnose_run
from harken.training.team import ALONE

TINY_MODEL = {
    "features.mels": 16,
    "encoder": {"layers": 1, "width": 8, "feed_forward": 8, "stem_channels": 2, "kernel": 3},
    "ctc_weight": 1,
    "transducer": None,
    "search": {"decode": "ctc", "beam": 1},
    "training.precision": "float32",
}


@pytest.fixture(autouse=True)
def skip_slow_steps(monkeypatch):
    monkeypatch.setattr("harken.training.fitting._sounds_like_speech", lambda utterances: False)
    for plot in ("learning_curves", "alignments_by_epoch"):
        monkeypatch.setattr(f"harken.report.plots.{plot}", lambda checks: b"")


@pytest.fixture(scope="module")
def utterances(tmp_path_factory):
    return Reader().read(tone_corpus(tmp_path_factory.mktemp("growing"), 80, seed=5))


def train_model(corpus, output_directory, settings=(), **options):
    defaults = {"adaptation.layers": 1} if "start_from" in options else TINY_MODEL
    harken.train(corpus, output_directory, settings=defaults | dict(settings), **{"epochs": 1} | options)
    return output_directory


def copy_corpus(utterances, directory, prefix=""):
    """A `prefix` renames the files and changes the transcripts."""
    directory.mkdir(parents=True)
    for utterance in utterances:
        shutil.copy(utterance.file, directory / f"{prefix}{utterance.id}")
        (directory / f"{prefix}{utterance.id}").with_suffix(".txt").write_text(prefix + utterance.text)
    return directory


def read_dev_indices(model_directory):
    rows = map(json.loads, (model_directory / "dev.jsonl").read_text().splitlines())
    return {int(row["id"][-7:-4]) for row in rows}


def read_report(model_directory):
    return html.unescape((model_directory / "report.html").read_text(encoding="utf-8"))


def make_evaluation(hypothesis, reference="turn left two seven", count=1):
    return Evaluation("model", "ctc", [Utterance("", "", 1, reference)] * count, [hypothesis] * count, 1, 1)


def test_dev_excludes_what_a_chain_of_models_trained_on(utterances, small_corpus, tmp_path, capsys):
    first = train_model(copy_corpus(utterances[:30], tmp_path / "a"), tmp_path / "m1", dev=small_corpus)
    second = train_model(copy_corpus(utterances[30:55], tmp_path / "b"), tmp_path / "m2", start_from=first)
    shutil.rmtree(first)
    grown = copy_corpus(utterances, tmp_path / "renamed", prefix="c")
    third = train_model(grown, tmp_path / "m3", start_from=second)
    assert read_dev_indices(second) <= read_dev_indices(third) <= read_dev_indices(second) | {*range(55, 80)}
    assert "Caution" not in capsys.readouterr().err

    explicit_dev = copy_corpus(utterances[25:30] + utterances[70:], tmp_path / "explicit")
    train_model(tmp_path / "b", tmp_path / "m4", start_from=second, dev=explicit_dev)
    assert "Dev excludes 5 utterances of its 15" in capsys.readouterr().err
    with pytest.raises(harken.HarkenError, match="trained on every utterance of dev"):
        train_model(tmp_path / "b", tmp_path / "m5", start_from=second, dev=tmp_path / "a")


def test_a_model_without_a_record_keeps_its_dev_manifest_or_gets_a_caution(utterances, tmp_path, capsys):
    source = train_model(copy_corpus(utterances[:20], tmp_path / "old"), tmp_path / "source")
    (source / "splits.npz").unlink()
    write_manifest(source / "dev.jsonl", Reader().read(tmp_path / "old")[3:6])
    shutil.rmtree(tmp_path / "old")
    grown = copy_corpus(utterances[:50], tmp_path / "moved")
    assert read_dev_indices(train_model(grown, tmp_path / "m2", start_from=source)) == {3, 4, 5}
    assert "Caution" not in capsys.readouterr().err

    (source / "dev.jsonl").unlink()
    train_model(grown, tmp_path / "m3", start_from=source, quiet=True)
    assert "no full record of its training data" in capsys.readouterr().err
    assert "no full record of its training data" in read_report(tmp_path / "m3")


def test_an_explicit_dev_set_inside_the_corpus_is_not_trained_on(utterances, tmp_path, monkeypatch):
    write_manifest(tmp_path / "all.jsonl", utterances[:20])
    write_manifest(tmp_path / "held-out.jsonl", utterances[:5])
    trained_ids = set()
    load_batch = TrainingData.load

    def record_batch(data, batch, *arguments):
        trained_ids.update(data.utterances[sample.utterance].id for sample in batch)
        return load_batch(data, batch, *arguments)

    monkeypatch.setattr(TrainingData, "load", record_batch)
    train_model(tmp_path / "all.jsonl", tmp_path / "model", dev=tmp_path / "held-out.jsonl")
    assert trained_ids == {utterance.id for utterance in utterances[5:20]}


def test_a_corpus_with_its_own_dev_split_is_not_split_again(utterances, tmp_path, capsys):
    for split, start in (("train", 0), ("dev", 10), ("test", 20)):
        copy_corpus(utterances[start : start + 10], tmp_path / "corpus" / split)
    model = train_model(tmp_path / "corpus", tmp_path / "model")
    assert read_dev_indices(model) == {*range(10, 20)}
    assert "Train: 10 utterances" in capsys.readouterr().err


def test_every_figure_is_on_the_same_utterances_when_the_time_is_up(
    trained, small_corpus, utterances, tmp_path, monkeypatch, capsys
):
    clock = SimpleNamespace(now=time.monotonic())

    def advance_clock():
        clock.now += 100
        return clock.now

    for module in (schedule, selection, baseline):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=advance_clock))
    dev = copy_corpus(utterances[:30], tmp_path / "dev")
    model = train_model(small_corpus, tmp_path / "m", start_from=trained, dev=dev, epochs=None, minutes=1)
    stderr = capsys.readouterr().err
    assert re.search(r"Before: dev WER .* on 30 utterances", stderr)
    assert f"Dev WER {harken.load(model).evaluate(dev).wer:.1f}%" in stderr
    assert "; 30 utterances)" in stderr
    assert "scored above on 30 dev utterances" in read_report(model)


@pytest.mark.parametrize(
    ("challenger_error_indices", "expected_winner", "expected_decoded_count"),
    [(range(0), "challenger", 100), (range(100), "incumbent", 20), (range(20, 100), "incumbent", 100)],
)
def test_candidates_are_compared_on_the_same_utterances_and_the_winner_is_scored_on_all(
    monkeypatch, challenger_error_indices, expected_winner, expected_decoded_count
):
    dev = [Utterance(str(index), "", 1, "yes") for index in range(100)]
    decoded = []

    def evaluate_challenger(name, subset, team):
        decoded.extend(subset)
        texts = ["no" if int(utterance.id) in challenger_error_indices else "yes" for utterance in subset]
        return Evaluation(name, "ctc", subset, texts, len(subset), 1)

    monkeypatch.setattr(selection, "evaluate_together", evaluate_challenger)
    monkeypatch.setattr(selection, "time", SimpleNamespace(monotonic=lambda: 1000))
    incumbent = Evaluation("incumbent", "ctc", dev, ["no", "yes"] * 50, 100, 60)
    winner = selection._challenge_evaluation(incumbent, "challenger", 900, ALONE)
    assert (winner.model, winner.utterances, len(decoded)) == (expected_winner, dev, expected_decoded_count)


def test_an_untrained_model_is_called_so_even_when_quiet(small_corpus, trained, tmp_path, capsys):
    train_model(small_corpus, tmp_path, quiet=True)
    for output in (capsys.readouterr().err, read_report(tmp_path)):
        assert "learned too little" in output
        assert "--epochs 200" in output
    assert "one rising line" not in read_report(tmp_path)
    assert "learned too little" not in read_report(trained)


@pytest.mark.parametrize(
    ("overrides", "expected_advice"),
    [
        ({"epochs": 0.5, "minutes": 3}, ["20 epochs need about --minutes 81"]),
        ({"epochs": 0.5, "minutes": 3, "contended_cpu_fraction": 0.7}, ["busy.*70%", "--minutes 81"]),
        ({"epochs": 2, "contended_cpu_fraction": 0.7}, ["--epochs 50"]),
        ({"audio_seconds": 120}, ["only 2.0 min of audio.*--from", "harken check"]),
        ({}, ["harken check"]),
    ],
)
def test_the_advice_depends_on_the_cause(overrides, expected_advice):
    run = RunSummary(50, 50, None, 120, 20 * 3600, False, 0)._replace(**overrides)
    advice = diagnose_run(make_evaluation("t t t t t t"), run).advice
    for pattern, suggestion in zip(expected_advice, advice, strict=True):
        assert re.search(pattern, suggestion)
    assert diagnose_run(make_evaluation("turn left to seven"), run) is None
    assert diagnose_run(make_evaluation("turnlefttooseven", "turnlefttwoseven"), run) is None


def test_a_report_needs_no_confidence_interval(monkeypatch):
    monkeypatch.setattr(ErrorRate, "interval", None)
    assert "too few utterances" in evaluation_page("corpus", make_evaluation("yes", "yes"))


def test_check_lists_what_training_lists(utterances, tmp_path):
    directory = copy_corpus(utterances[:40], tmp_path / "corpus")
    rows = [{"audio_filepath": utterance.id, "text": utterance.text} for utterance in utterances[:40]]
    (directory / "000.wav").unlink()
    write_wav(directory / "001.wav", np.zeros(16_000))
    rows[2]["text"] = ""
    # 20 characters a second is a plausible rate, but CTC needs a blank frame between repeated ones.
    rows[3]["text"] = "a" * int(20 * utterances[3].seconds)
    rows[4]["text"] = " "
    corpus = write_lines(directory / "corpus.jsonl", [*rows, rows[10]])
    inspection = harken.check(corpus)
    train_model(corpus, tmp_path / "model", {"training.most_left_out": 1})
    _, left_out, warnings = re.split(
        r"<h2>(?:Utterances left out|Other problems)", read_report(tmp_path / "model")
    )
    for problems, section, expected_lines in [
        (inspection.left_out, left_out, ["1", "2", "3", "4", "5"]),
        (inspection.warnings, warnings, ["41"]),
    ]:
        assert sorted(re.search(r"line (\d+)", problem.place)[1] for problem in problems) == expected_lines
        assert sorted(re.findall(r"<li>corpus.jsonl, line (\d+)", section)) == expected_lines


def test_the_model_directory_has_no_absolute_path_and_says_what_is_private(utterances, tmp_path, capsys):
    home = tmp_path / "secret user"
    directory = copy_corpus(utterances[:20], home / "corpus")
    write_wav(directory / "001.wav", np.zeros(16_000))
    rows = [
        {"audio_filepath": str(directory / utterance.id), "text": utterance.text, "speaker": "witness"}
        for utterance in utterances[:20]
    ]
    corpus = write_lines(home / "corpus.jsonl", rows)
    noise = write_wav(home / "noise.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 32_000))
    source = train_model(corpus, home / "m1", {"augmentation.noise": str(noise)})
    train_model(corpus, source, {"augmentation.noise": str(noise)})
    model = train_model(corpus, home / "m2", start_from=source)
    longest_text = max((row["text"] for row in rows), key=len)
    for path in [*source.iterdir(), *model.iterdir()]:
        content = path.read_bytes()
        assert b"secret user" not in content and tmp_path.name.encode() not in content, path
        if path.name not in ("dev.jsonl", "report.html"):
            assert b"witness" not in content and longest_text.encode() not in content, path
    for output in (capsys.readouterr().err, read_report(model)):
        assert re.search(r"report\.html holds audio.*dev\.jsonl holds.*--format harken", output)
    home.rename(tmp_path / "moved")
    assert Reader().read(tmp_path / "moved/m2/dev.jsonl")
