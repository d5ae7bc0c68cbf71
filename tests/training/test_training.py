import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SMALL_ENOUGH, SPEECH, needs_speech, random_features, tiny_model, tone_corpus, write_wav

import harken
from harken.corpus.batches import Padded
from harken.corpus.reading import Reader
from harken.display import Display
from harken.settings import flatten
from harken.training import schedule
from harken.training.corpora import LeftOut
from harken.training.data import Batch, TrainingData
from harken.training.trainer import Trainer


def train(corpus, out, settings=(), **arguments):
    return harken.train(
        corpus, out, settings=flatten(SMALL_ENOUGH) | dict(settings), **{"epochs": 1} | arguments
    )


@pytest.mark.parametrize(("decode", "most"), [("joint", 3), ("ctc", 3), ("attention", 15)])
def test_a_small_run_learns(trained, small_corpus, decode, most):
    assert harken.load(trained).evaluate(small_corpus, decode=decode).cer < most


def test_a_run_leaves_its_figures_and_its_dev_set(trained):
    rows = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    assert [row["epoch"] for row in rows] == list(range(1, 26))
    for head in ("ctc", "attention"):
        assert all(
            rows[-1][head][figure] < rows[0][head][figure] for figure in ("train_loss", "dev_loss", "dev_cer")
        )
    assert 10 < len(Reader().read(trained / "dev.jsonl")) < 30


@needs_speech
def test_real_speech_is_learnt(tmp_path):
    corpus, dev = SPEECH / "an4/train.jsonl", SPEECH / "an4/dev.jsonl"
    assert harken.train(corpus, tmp_path, dev=dev, epochs=8).evaluate(dev).wer < 50


@pytest.mark.parametrize(
    ("ctc_weight", "search"), [(0, "attention, beam 20"), (0.2, "attention, beam 20"), (1, "ctc, best path")]
)
def test_the_paper_preset_trains_and_decodes_as_the_paper_does(small_corpus, tmp_path, ctc_weight, search):
    narrow = {"encoder.width": 16, "attention.width": 16, "attention.scoring_width": 16}
    harken.train(small_corpus, tmp_path, preset="paper", epochs=2, ctc_weight=ctc_weight, settings=narrow)
    assert harken.load(tmp_path).evaluate(small_corpus).search == search


def test_a_seed_fixes_the_weights(small_corpus, tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        train(small_corpus.parent, tmp_path / name, seed=seed, epochs=2)
    first, again, other = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert first == again != other


def test_augmentation_depends_on_seed_epoch_and_utterance_alone(small_corpus):
    model, utterances = tiny_model(letters="abcд"), Reader().read(small_corpus)
    data = TrainingData(utterances, model, model.config, 0, LeftOut(20, Display()))
    assert data.plan(3) == data.plan(3) != data.plan(4)
    assert sorted(item.utterance for batch in data.plan(3) for item in batch) == list(range(20))
    batch = max(data.plan(3), key=len)
    together, alone, later = (data.load(*each, []) for each in [(batch, 3), (batch[-1:], 3), (batch[-1:], 4)])
    length = alone.features.lengths[0]
    assert torch.equal(together.features.values[-1, :length], alone.features.values[0, :length])
    assert not torch.equal(alone.features.values, later.features.values)


def test_joined_utterances_keep_their_frames_and_texts_in_order(small_corpus, monkeypatch):
    monkeypatch.setattr("harken.training.data._LONGEST_PAUSE_FRAMES", 0)
    utterances = Reader().read(small_corpus)

    def load(**augmentation):
        model = tiny_model(letters="abcд", augmentation={"silence_probability": 0} | augmentation)
        data = TrainingData(utterances, model, model.config, 0, LeftOut(20, Display()))
        features, texts = data.load(max(data.plan(0), key=len)[:3], 0, [])
        spelled = [model.vocabulary.decode(labels.tolist()) for labels in texts.values]
        return features.values[features.valid()], spelled

    (plain, texts), (joined, joined_texts) = load(), load(join_probability=1)
    assert torch.equal(plain, joined)
    assert joined_texts == [f"{texts[0]} {texts[1]}", texts[2]]


def test_unusable_utterances_are_left_out_and_reported(small_corpus, tmp_path, capsys):
    folder = shutil.copytree(small_corpus.parent, tmp_path / "corpus")
    (folder / "003.txt").write_text("ab " * 200)
    (folder / "005.txt").write_text("\n")
    write_wav(folder / "007.wav", np.zeros(16_000 * 61))
    recognizer = train(folder, tmp_path / "model", dev=small_corpus, quiet=True)
    assert recognizer.model.config.encoder.subsampling == 4
    for output in (capsys.readouterr().err, (tmp_path / "model/report.html").read_text(encoding="utf-8")):
        for notice in (
            "(003.wav): too few frames",
            "(005.wav): its transcript is empty",
            "(007.wav): its duration is 61 s",
        ):
            assert notice in output


def test_fast_speech_gets_a_higher_frame_rate_unless_the_user_fixed_it(tmp_path, capsys):
    corpus = tone_corpus(tmp_path / "corpus", 20, seed=0, seconds_per_letter=0.012)
    assert train(corpus, tmp_path / "a").model.config.encoder.subsampling == 2
    assert "so training uses encoder.subsampling=2" in capsys.readouterr().err
    with pytest.raises(harken.HarkenError, match="too few frames"):
        train(corpus, tmp_path / "b", {"encoder.subsampling": 8})


def test_training_overwrites_neither_a_model_nor_a_users_file(trained, small_corpus, tmp_path):
    with pytest.raises(harken.HarkenError, match="already holds a model"):
        train(small_corpus, trained)
    (tmp_path / "dev.jsonl").write_text("mine")
    with pytest.raises(harken.HarkenError, match="would overwrite"):
        train(small_corpus, tmp_path)


@pytest.mark.parametrize("encoder", ["conformer", "macaron"])
def test_a_step_with_a_non_finite_loss_changes_nothing(encoder):
    model = tiny_model(encoder)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    features = Padded.of(random_features([40]))
    features.values[0, 3] = torch.nan
    assert Trainer(model, model.config.training).step([Batch(features, Padded.of_labels([[1]]))], 0.5) is None
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_timed_schedule_leaves_room_to_finish_and_rations_its_checks(monkeypatch):
    clock = SimpleNamespace(now=20.0)  # Setting up took 20 s of the 300.
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: clock.now))
    timed, steps, checks = schedule.Schedule(started=0, minutes=5, epochs=None), 0, 0
    while timed.progress(steps / 10) < 1:
        clock.now, steps = clock.now + 0.1, steps + 1
        if timed.wants_check(steps / 10):
            clock.now, checks = clock.now + 0.5, checks + 1
            timed.note_check(steps / 10, 0.5)
    assert 290 < clock.now < 296
    assert 10 < checks < 20


def test_a_timed_schedule_resumes_with_the_time_that_was_left(monkeypatch):
    clock = SimpleNamespace(now=20.0)
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: clock.now))
    first = schedule.Schedule(started=0, minutes=5, epochs=None)
    clock.now = 120
    state, progress = first.state(), first.progress(1)
    clock.now = 5030
    second = schedule.Schedule(started=5000, minutes=5, epochs=None)
    second.restore(state)
    assert (second.progress(1), second.seconds_left(1)) == pytest.approx((progress, 180))
