import json
import shutil

import numpy as np
import pytest
from helpers import SMALL_ENOUGH, write_lines, write_wav

import harken


@pytest.fixture
def folder(small_corpus, tmp_path):
    return shutil.copytree(small_corpus.parent, tmp_path / "corpus")


def lines_of(folder):
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text(encoding="utf-8").splitlines()]


def test_a_clean_corpus_has_no_problems(small_corpus):
    facts = harken.check(small_corpus).to_dict()
    assert (facts["utterances"], facts["characters"], facts["problems"]) == (20, 5, [])


def test_every_problem_is_found_at_its_line(folder):
    lines = lines_of(folder)
    (folder / "000.wav").unlink()
    (folder / "001.wav").write_bytes((folder / "001.wav").read_bytes()[:8000])
    write_wav(folder / "002.wav", np.zeros(16_000))
    (folder / "003.wav").write_text("no sound")
    lines[4]["text"], lines[5]["text"], lines[6], lines[9]["text"] = " ", "ab " * 100, [], "a§"
    shutil.copy(folder / "007.wav", folder / "008.wav")
    corpus = write_lines(folder / "train.jsonl", [*lines, lines[10]])
    found = harken.check(corpus, dev=write_lines(folder / "dev.jsonl", [lines[11]]))
    expected = {
        1: "no file",
        2: "truncated",
        3: "silent",
        4: "not audio",
        5: "empty",
        6: "too long",
        7: "object",
    }
    expected = [
        (f"train.jsonl, line {line}", cause)
        for line, cause in (expected | {9: "duplicate", 21: "duplicate"}).items()
    ]
    for place, cause in [*expected, ("dev.jsonl, line 1", "overlaps")]:
        assert any(
            each.place.split(" (")[0].endswith(place) and cause in each.cause for each in found.problems
        ), place
    assert len(found.problems) == 10
    assert [each[:2] for each in found.rare_characters] == [("§", 1)]


def test_a_model_ranks_swapped_transcripts_first(folder, trained):
    lines = lines_of(folder)
    lines[3]["text"], lines[12]["text"] = lines[12]["text"], lines[3]["text"]
    suspects = harken.check(write_lines(folder / "m.jsonl", lines), model=trained).suspects
    assert {each.place.rpartition(" ")[2] for each in suspects[:2]} == {"(003.wav)", "(012.wav)"}


def test_training_skips_a_few_and_stops_at_many(folder, tmp_path, capsys):
    def train(out, **settings):
        harken.train(folder / "manifest.jsonl", tmp_path / out, epochs=1, settings=SMALL_ENOUGH | settings)

    (folder / "000.wav").unlink()
    train("a")
    assert "manifest.jsonl, line 1: there is no file 000.wav" in capsys.readouterr().err
    for number in range(1, 5):
        (folder / f"00{number}.wav").unlink()
    with pytest.raises(harken.HarkenError, match="5 of 20 utterances cannot be used"):
        train("b")
    train("b", **{"training.most_left_out": 1})
