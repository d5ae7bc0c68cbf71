"""Each kind of part can be added in one file."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import SMALL_ENOUGH, all_texts, padded_with_junk, random_features, sung, tiny_model

import harken
from harken.corpus.batches import Padded
from harken.model.folder import save_model
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.training.presets import preset_recipe

EXAMPLES = Path(__file__).parents[1] / "examples"
PARTS = {path.stem: runpy.run_path(str(path)) for path in EXAMPLES.glob("*.py")}
ALL_NEW = {
    "encoder": {"kind": "stacked", "layers": 2, "width": 32},
    "attention": {"kind": "dot", "width": 32, "scoring_width": 16, "heads": 2},
    "extra.kind": "bag",
}


def test_a_model_of_new_parts_learns_and_opens_again(train_corpus, small_corpus, tmp_path):
    trained = harken.train(
        train_corpus, tmp_path, preset="joint", epochs=6, settings=SMALL_ENOUGH | ALL_NEW, quiet=True
    )
    first, *_, last = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert all(last[head]["dev_loss"] < first[head]["dev_loss"] for head in ("ctc", "attention", "extra"))
    opened = harken.load(tmp_path, quiet=True)
    for search in ("joint", "rescore", "extra"):
        found = opened.evaluate(small_corpus, decode=search)
        assert found.hypotheses == trained.evaluate(small_corpus, decode=search).hypotheses
        assert search == "extra" or found.cer < 30


@torch.no_grad()
def test_joint_search_finds_the_best_text_by_all_three_heads():
    model = tiny_model(
        **{f"{name}.kind": ALL_NEW[name]["kind"] for name in ("encoder", "attention")}, extra={"kind": "bag"}
    )
    encoded = model.encode(padded_with_junk(random_features([13])))
    search = settle_search(model.config, beam=64, nbest=3, length_bonus=0)
    texts = all_texts([1, 2, 3], 3)
    weights = {"ctc": 0.5, "attention": 0.25, "extra": 0.25}
    scores = sum(
        weights[name] * head.log_likelihood(encoded, Padded.of_labels(texts))
        for name, head in model.heads.items()
    )
    found = decode(model, encoded, search)[0]
    assert [each.score for each in found] == pytest.approx(scores.topk(3).values.tolist(), abs=1e-4)
    marks = model.extra.marks(encoded, [1, 2])
    assert [marks[0].start, marks[0].end, marks[1].end] == [0, marks[1].start, 3]


def test_a_scorer_has_its_say(trained):
    recognizer = harken.load(trained, quiet=True)
    scorers = [(1, partial(PARTS["length_scorer"]["ExactLength"], recognizer.model.vocabulary, 2))]
    clips = [sung("abc"), sung("ca"), sung("b")]
    texts = [each.text for each in recognizer.transcribe(clips, sample_rate=16_000, scorers=scorers)]
    assert len(texts[0]) == 2 and texts[1] == "ca"
    assert recognizer.transcribe(clips[0], sample_rate=16_000).text == "abc"
    with pytest.raises(harken.HarkenError, match="search by label"):
        recognizer.transcribe(clips, sample_rate=16_000, scorers=scorers, decode="ctc")


def test_a_file_in_the_package_needs_no_other_change(tmp_path):
    package = shutil.copytree(Path(harken.__file__).parent, tmp_path / "harken")
    shutil.copy(EXAMPLES / "stacked_encoder.py", package / "model" / "encoders")
    program = (
        "from harken.model.config import ModelConfig as C; print(C.parse({'encoder': {'kind': 'stacked'}}))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert b"StackedConfig(" in subprocess.check_output([sys.executable, "-c", program], env=environment)


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("small", {"encoder.kind": "os.system"}, "encoder: there is no kind 'os.system'.*conformer, lstm"),
        ("transducer", {"attention.width": 8}, "attention: .*give its kind too.*transformer"),
        ("small", {"encoder.layers": 0}, "encoder.layers: .*not 0"),
    ],
)
def test_a_bad_part_is_named(preset, changes, message):
    with pytest.raises(harken.HarkenError, match=message):
        preset_recipe(preset).changed(changes)


def test_new_signs_and_a_new_head_can_be_added_to_a_trained_model(small_corpus, tmp_path):
    save_model(tiny_model(decoder="location", letters="abc"), tmp_path / "lstm")
    save_model(tiny_model(letters="abc", ctc_weight=1), tmp_path / "ctc")
    for name, heads in (("lstm", {"ctc", "attention", "extra"}), ("ctc", {"ctc", "extra"})):
        seen = []
        harken.train(
            small_corpus, tmp_path / f"from-{name}", start_from=tmp_path / name, epochs=1, quiet=True,
            settings={"extra.kind": "bag", "adaptation.vocabulary": "keep"},
            on_check=lambda _, model, seen=seen: seen.append(model),
        )  # fmt: skip
        assert seen[0].heads.keys() == heads and "д" in seen[0].vocabulary.tokens
