import json
import random
import runpy
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import write_wav

from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.fixture(autouse=True)
def run(monkeypatch):
    def script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXPERIMENTS / name), run_name="__main__")

    monkeypatch.syspath_prepend(EXPERIMENTS)
    return script


def test_monotonicity_is_kendalls_tau_over_every_draw():
    from monotonicity import monotonicity

    weights = np.random.default_rng(0).dirichlet([0.3] * 4, size=3)
    signs = [
        weights[first, early] * weights[second, late] * np.sign(late - early)
        for first, second in ((0, 1), (0, 2), (1, 2))
        for early, late in product(range(4), repeat=2)
    ]
    assert monotonicity(weights) == pytest.approx(sum(signs) / 3)
    assert [monotonicity(each) for each in (np.eye(5), np.eye(5)[::-1], np.full((5, 4), 0.25))] == [1, -1, 0]


def test_the_bootstrap_pairs_utterances_and_allows_for_seeds():
    from paper_report import paired_bootstrap

    errors = np.random.default_rng(0).integers(0, 40, 50)
    base, worse, much_worse = ({"errors": errors + more, "characters": [100] * 50} for more in (0, 1, 3))
    assert paired_bootstrap([base], [worse]) == pytest.approx([-1, -1, -1])
    assert paired_bootstrap([base, much_worse], [worse]) == pytest.approx([0.5, -1, 2])


def test_noise_is_mixed_in_at_0_to_15_decibels(small_corpus, tmp_path):
    from noise import with_noise

    write_wav(tmp_path / "noise/hiss.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 8000))
    noisy = Reader().read(with_noise(small_corpus, tmp_path / "noise", tmp_path / "noisy"))
    pairs = [
        (clean.read(), each.read()) for clean, each in zip(Reader().read(small_corpus), noisy, strict=True)
    ]
    ratios = [20 * np.log10(clean.std() / (mixed - clean).std()) for clean, mixed in pairs]
    assert -0.1 < min(ratios) < 4 and 11 < max(ratios) < 15.1


def test_the_papers_table_takes_kaldi_folders_and_resumes(run, small_corpus, tmp_path, capsys):
    (kaldi := tmp_path / "kaldi").mkdir()
    utterances = Reader().read(small_corpus)[:6]
    (kaldi / "wav.scp").write_text("".join(f"u{n} {each.audio}\n" for n, each in enumerate(utterances)))
    (kaldi / "text").write_text("".join(f"u{n} {each.text}\n" for n, each in enumerate(utterances)), "utf-8")
    (config := tmp_path / "tiny.toml").write_text(
        "encoder.width = 8\nattention = {width = 8, scoring_width = 8}"
    )
    options = ["--corpus", "tones", *[kaldi] * 3, "--epochs", 2, "--config", config]
    options += ["--results", results := tmp_path / "results", "--work", tmp_path / "work"]
    for only in ("*-joint_0.2-0", "*-[lj]*[n2]-0"):
        run("paper.py", *options, "--only", only)
    assert capsys.readouterr().out == "Run tones-joint_0.2-0\nRun tones-location-0\n"
    joint = json.loads((results / "tones-joint_0.2-0.json").read_text())
    report = (results / "README.md").read_text("utf-8")
    assert f"| Joint, λ = 0.2 | 1 | {joint['dev']['cer']:.1f} |" in report
    assert "beats *Location attention* on test" in report
    assert (results / "tones-alignments.png").exists()


def test_the_heads_and_search_learn_to_pronounce(run, tmp_path, capsys):
    sounds, chance = {"a": "AA1", "b": "B", "x": "K S", "t": "T"}, random.Random(0)
    words = ["".join(chance.choices([*sounds], k=5)) for _ in range(300)]
    (lexicon := tmp_path / "words.dic").write_text(
        "".join(f"{word} {' '.join(map(sounds.get, word))}\n" for word in words)
    )
    run("letters_to_phones.py", lexicon, "--steps", 100)
    assert "joint: 0.0% of phones" in capsys.readouterr().out


def test_a_timed_table_shows_what_has_run_and_what_has_not(run, small_corpus, tmp_path):
    utterances = Reader().read(small_corpus)[:4]
    for split in ("train", "dev", "test"):
        write_manifest(tmp_path / f"an4/{split}.jsonl", utterances)
    options = ["--speech", tmp_path, "--results", tmp_path, "--work", tmp_path / "work", "--share", 0.002]
    run("timed.py", "lecture", *options, "--only", "ctc-0")
    report, result = (tmp_path / "lecture.md").read_text(), json.loads((tmp_path / "ctc-0.json").read_text())
    assert f"| CTC | 0.006 | 1 | {result['dev']['wer']:.1f} |" in report
    assert "| Transducer |  | 0 | not run |" in report
