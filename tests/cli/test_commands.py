import json
import re
import subprocess
import sys

import jiwer
import numpy as np
import pytest
from helpers import SMALL_ENOUGH, write_lines, write_wav

from harken.audio.reading import read_audio
from harken.cli.main import main
from harken.settings import flatten
from harken.transcript.annotations import read_annotations


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["harken", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_help_imports_no_torch():
    code = (
        "import sys, harken.cli.main as cli; cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "transcribe" in words
    assert "torch" not in words


def test_the_version_is_shown_without_a_command(run):
    code, out, _ = run("--version")
    assert code == 0
    assert re.fullmatch(r"harken \d+\.\d+\S*\n", out)


def test_train_layers_its_settings_and_announces_its_length(run, small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("harken.training.beginning.epochs_for", lambda hours: 2)
    config = tmp_path / "changes.toml"
    config.write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in flatten(SMALL_ENOUGH).items())
    )
    changes = [
        "--config",
        config,
        "--set",
        "encoder.layers=1",
        "--set",
        "encoder.activation=gelu",
        "--ctc-weight",
        1,
    ]
    code, out, err = run("train", small_corpus, "--out", tmp_path / "m", *changes)
    assert (code, out) == (0, "")
    assert "Length: 2 epochs" in err
    assert re.search(r"epoch 1 .* left", err)
    saved = json.loads((tmp_path / "m/config.json").read_text())
    assert [saved["encoder"][name] for name in ("layers", "width", "activation")] == [1, 48, "gelu"]
    assert saved["ctc_weight"] == 1


def test_evaluate_prints_what_it_used_and_what_it_found(run, trained, small_corpus, tmp_path):
    code, out, _ = run("evaluate", small_corpus, "--model", trained, "--report", tmp_path / "page.html")
    assert code == 0
    assert all(
        word in out for word in (str(trained), "joint, beam", "WER", "CER", "95% interval", "insertion")
    )
    assert "Evaluation of" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_evaluate_as_json_agrees_with_jiwer(run, trained, small_corpus):
    result = json.loads(run("evaluate", small_corpus, "--model", trained, "--json", "--length-bonus", -9)[1])
    texts = [[row[name] for row in result["results"]] for name in ("reference", "hypothesis")]
    assert 0 < result["wer"] == pytest.approx(100 * jiwer.wer(*texts))
    assert result["cer"] == pytest.approx(100 * jiwer.cer(*texts))
    assert result["utterances"] == 20
    assert result["audio_seconds"] > result["seconds"] > 0


def test_transcribe_goes_on_past_an_unreadable_file(run, trained, small_corpus):
    first, second = small_corpus.parent / "000.wav", small_corpus.parent / "001.wav"
    code, out, err = run("transcribe", first, "[missing].wav", second, "--model", trained, "--format", "json")
    assert code == 2
    assert "[missing].wav" in err
    assert [(row["audio"], row["text"] + "\n") for row in map(json.loads, out.splitlines())] == [
        (str(path), path.with_suffix(".txt").read_text(encoding="utf-8")) for path in (first, second)
    ]


def test_transcribe_explains_an_empty_line_and_a_model_among_the_recordings(run, trained, tmp_path):
    write_wav(silence := tmp_path / "silence.wav", np.zeros(16_000))
    code, out, err = run("transcribe", silence, "--model", trained)
    assert (code, out) == (0, "\n")
    assert "No words were recognised" in err
    assert "given with --model" in run("transcribe", silence, trained)[2]


def test_check_names_a_text_whose_recording_is_gone(run, tmp_path):
    for name in ("a", "b"):
        write_wav(tmp_path / f"{name}.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 16_000))
    for name in ("a.txt", "b.wav.txt", "c.txt"):
        (tmp_path / name).write_text("some words")
    assert re.search(r"want of a recording: 1, such as\s+\S+c\.txt", run("check", tmp_path)[2])


def test_transcribe_writes_files_but_never_over_a_reference(run, trained, small_corpus, tmp_path):
    folder = small_corpus.parent
    assert run("transcribe", folder, "--model", trained, "--out", tmp_path)[0] == 0
    assert (tmp_path / "000.txt").read_bytes() == (folder / "000.txt").read_bytes()
    code, _, err = run("transcribe", folder, "--model", trained, "--out", folder)
    assert code == 2
    assert "000.txt exists" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train nowhere.jsonl --out m", "nowhere.jsonl"),
        ("train . --out m", "no transcribed recordings"),
        ("train . --out m --minutes 1 --epochs 1", "not both"),
        ("train . --out m --minutes 0", "more than 0"),
        ("train . --out m --preset huge", "Choose from"),
        ("train . --out m --set layers", "KEY=VALUE"),
        ("train . --out m --ctc-weight 2", "ctc_weight"),
        ("train . --out m --ctc-weight 1 --set search.decode=attention", "no attention head"),
        ("train . --out m --set search.chunk=0.2", "cannot stream"),
        ("train . --out m --set learning_rate=1", "training.learning_rate"),
        ("train . --out m --set encoder.layrs=1", "'layers'"),
        ("train . --out m --set encoder.layers=64 --set encoder.width=4096", "parameters"),
        ("train . --out m --channel 0", "from 1"),
        pytest.param("check " + "x" * 300, "too long", id="a long name"),
        pytest.param("transcribe a.wav --model " + "x" * 300, "too long", id="a model that cannot be seen"),
        ("transcribe a.wav --model m", "not a model"),
        ("evaluate . --model m --report a.jsonl", ".html"),
    ],
)
def test_a_mistake_exits_2_with_one_message(run, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    code, out, err = run(*arguments.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not list(tmp_path.iterdir())


def test_the_demo_compares_three_searches_and_names_its_report(run, tmp_path, monkeypatch):
    monkeypatch.setattr("harken.demo.corpus.make_corpus.__defaults__", (1,))
    code, out, _ = run("demo", "--out", tmp_path, "--minutes", 0.15)
    assert code == 0
    assert "Synthetic" in out
    assert re.findall(r"^(\w+),.*%$", out, re.MULTILINE) == ["ctc", "attention", "joint"]
    assert str(tmp_path / "model/report.html") in out
    assert (tmp_path / "model/report.html").is_file()


@pytest.mark.parametrize("output_format", ["json", "srt", "vtt", "ctm", "eaf", "TextGrid"])
def test_each_format_is_written_for_every_readable_recording(
    run, trained, small_corpus, tmp_path, output_format
):
    (tmp_path / "bad.wav").write_text("no sound")
    good = small_corpus.with_name("000.wav")
    code, _, said = run(
        "transcribe",
        tmp_path / "bad.wav",
        good,
        "--model",
        trained,
        "--format",
        output_format,
        "--out",
        tmp_path / "out",
    )
    assert code == 2 and "bad.wav" in said and str(trained) in said
    (written,) = (tmp_path / "out").iterdir()
    assert all(word in written.read_text() for word in good.with_suffix(".txt").read_text().split())


def test_evaluate_ignores_case_and_punctuation_unless_exact(run, trained, small_corpus, tmp_path):
    audio = small_corpus.with_name("000.wav")
    text = audio.with_suffix(".txt").read_text().strip().upper() + "! <NOISE>"
    corpus = write_lines(tmp_path / "one.jsonl", [{"audio_filepath": str(audio), "text": text}])
    assert re.search(r"ignoring case.*WER +0.00%", run("evaluate", corpus, "--model", trained)[1], re.DOTALL)
    assert json.loads(run("evaluate", corpus, "--model", trained, "--exact", "--json")[1])["wer"] == 100


def test_training_sends_a_long_recording_to_align_whose_manifest_it_then_takes(
    run, trained, small_corpus, tmp_path
):
    clips = sorted(small_corpus.parent.glob("*.wav")) * 3
    pause = 0.002 * np.random.default_rng(0).standard_normal(8000)
    write_wav(
        tmp_path / "long" / "a.wav",
        np.concatenate([part for clip in clips for part in (read_audio(clip), pause)]),
    )
    (tmp_path / "long" / "a.txt").write_text("".join(clip.with_suffix(".txt").read_text() for clip in clips))
    code, _, said = run("train", tmp_path / "long", "--out", tmp_path / "model")
    assert code == 2 and "harken align" in said

    assert run("align", tmp_path / "long", "--model", trained, "--out", tmp_path / "cut")[0] == 0
    timed = json.loads((tmp_path / "cut" / "a.json").read_text())
    assert [word["word"] for word in timed["words"]] == (tmp_path / "long" / "a.txt").read_text().split()
    scored = json.loads(run("evaluate", tmp_path / "cut" / "manifest.jsonl", "--model", trained, "--json")[1])
    assert scored["utterances"] > 5 and scored["audio_seconds"] > 80 and scored["cer"] < 15


def test_check_describes_a_corpus_and_its_status_tells_of_problems(run, trained, small_corpus, tmp_path):
    code, out, _ = run("check", small_corpus, "--model", trained)
    assert code == 0 and re.search(r"20 utterances.*Problems +none.*Suspects", out, re.DOTALL)
    corpus = write_lines(tmp_path / "m.jsonl", [{"audio_filepath": "\x1b[2J.wav", "text": "x"}])
    code, out, _ = run("check", corpus)
    assert code == 2 and "m.jsonl, line 1: there is no file" in out and "\x1b" not in out


def test_a_draft_for_elan_is_a_corpus_that_can_be_aligned(run, trained, small_corpus, tmp_path):
    clips = [read_audio(small_corpus.with_name(f"00{number}.wav")) for number in range(3)]
    audio = write_wav(tmp_path / "a.wav", np.concatenate([np.pad(clip, 16_000) for clip in clips]))
    assert run("transcribe", audio, "--model", trained, "--format", "eaf", "--out", tmp_path)[0] == 0
    code, _, said = run("check", tmp_path)
    assert code == 2 and "'text', 'words'" in said
    options = ["--tier", "text", "--model", trained, "--format", "textgrid"]
    assert run("align", tmp_path, *options, "--out", tmp_path / "timed")[0] == 0
    words = [read_annotations(tmp_path / name, ["words"]) for name in ("a.eaf", "timed/a.TextGrid")]
    assert [each.text for each in words[0]] == [each.text for each in words[1]] != []


@pytest.mark.parametrize(
    ("arguments", "package", "extra"),
    [("serve", "fastapi", "serve"), ("export m --out x", "sherpa_onnx", "export")],
)
def test_a_missing_extra_names_the_install_command(run, monkeypatch, arguments, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    importers = ("harken.server.app", "harken.server.running", "harken.export.")
    for name in [name for name in sys.modules if name.startswith(importers)]:
        monkeypatch.delitem(sys.modules, name)
    code, _, said = run(*arguments.split())
    assert code == 2 and f'pip install ".[{extra}]"' in said
