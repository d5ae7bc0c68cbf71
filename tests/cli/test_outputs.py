"""The names of output files and CTM recordings, and continuing an interrupted `transcribe --out`."""

import errno
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import typer
from helpers import sung, write_wav

import harken
from harken.cli.main import app, main
from harken.cli.outputs import name_ctm_recordings
from harken.cli.transcript_directory import JOURNAL

RELEASED = Path(__file__).parents[1] / "model"
COMMAND = (
    "transcribe",
    "audio",
    "--model",
    "model",
    "--hotwords",
    "names.txt",
    "--out",
    "out",
    "--decode",
    "ctc",
)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Runs commands in a directory with a model and three recordings, and returns the status and output."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / "format_2", "model")
    Path("names.txt").write_text("ab\n")
    for name in ("spk1/001", "spk2/001", "spk2/my talk"):
        write_wav(Path(f"audio/{name}.wav"), sung("ab дc"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["harken", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run


def run_with_hook(run_command, hook):
    """Run `COMMAND`, and call `hook` after the first transcript has been written."""
    try_each = harken.Recognizer.try_each

    def try_each_with_hook(*arguments, **options):
        results = try_each(*arguments, **options)
        yield next(results)
        hook()
        yield from results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harken.Recognizer, "try_each", try_each_with_hook)
        return run_command(*COMMAND)


def raise_interrupt():
    raise KeyboardInterrupt


def read_outputs():
    return {path.as_posix(): path.read_text("utf-8") for path in Path("out").rglob("*.txt")}


def replace_keeping_size_and_time(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_an_interrupted_run_continues_with_the_remaining_recordings(run_command, monkeypatch):
    assert run_with_hook(run_command, raise_interrupt)[0] == 130
    assert read_outputs() == {"out/spk1/001.txt": "ab дc\n"}
    inode = Path("out/spk1/001.txt").stat().st_ino
    with Path("out", JOURNAL).open("a") as journal:
        journal.write('\n{"name": "spk2/0')  # As a crash leaves it.
    Path("audio/spk1/001.wav").touch()

    status, _, errors = run_command(*COMMAND, "--quiet", "--batch-size", "1")
    assert (status, errors) == (0, "")
    assert [*read_outputs().values()] == ["ab дc\n"] * 3
    assert Path("out/spk1/001.txt").stat().st_ino == inode
    monkeypatch.delattr(harken.Recognizer, "__init__")  # A finished run loads no model.
    status, _, errors = run_command(*COMMAND)
    assert status == 0
    assert "Skipping 3 recordings" in errors


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda: Path("out/spk1/001.txt").write_text("corrected"), [], "has changed since"),
        (lambda: Path("out/spk2/001.txt").write_text("ab дc\n", "utf-8"), [], "may be a reference"),
        (lambda: Path("out/spk2/001.txt").symlink_to("missing/file"), [], "may be a reference"),
        (lambda: replace_keeping_size_and_time(Path("audio/spk1/001.wav")), [], "other audio"),
        (lambda: replace_keeping_size_and_time(Path("model/model.safetensors")), [], "another model"),
        (lambda: Path("names.txt").write_text("c\n"), [], "other options"),
        (lambda: None, ["--beam", "3"], "other options"),
        (lambda: None, ["--channel", "1"], "other options"),
    ],
)
def test_a_file_that_is_not_this_commands_result_is_neither_used_nor_replaced(
    run_command, change, options, cause
):
    run_with_hook(run_command, raise_interrupt)
    Path("out/spk2").mkdir()
    change()
    expected_content = Path("out/spk1/001.txt").read_bytes()
    status, _, errors = run_command(*COMMAND, *options)
    assert status == 2
    assert cause in errors
    assert Path("out/spk1/001.txt").read_bytes() == expected_content
    assert not Path("out/spk2/my talk.txt").exists()


def test_a_file_that_appears_during_the_run_is_not_replaced(run_command):
    Path("out/spk2").mkdir(parents=True)
    status, _, errors = run_with_hook(run_command, lambda: Path("out/spk2/001.txt").write_text("reference"))
    assert status == 2
    assert "created by another program" in errors
    assert read_outputs()["out/spk2/001.txt"] == "reference"


def test_the_result_for_a_recording_that_changed_during_the_run_is_not_reused(run_command):
    run_with_hook(run_command, lambda: write_wav(Path("audio/spk2/001.wav"), sung("c")))
    assert "other audio" in run_command(*COMMAND)[2]


@pytest.mark.parametrize(
    "arguments",
    [("transcribe", "--out", "out"), ("align", "--out", "out"), ("evaluate", "--report", "page.html")],
)
def test_an_unwritable_output_is_reported_before_the_model_loads(run_command, monkeypatch, arguments):
    def raise_read_only(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    for path in [*Path("audio").rglob("*.wav")]:
        path.with_suffix(".txt").write_text("ab")
    monkeypatch.setattr("tempfile.TemporaryFile", raise_read_only)  # Permission bits do not stop root.
    status, _, errors = run_command(*arguments, "audio", "--model", "missing")
    assert status == 2
    assert "Cannot write" in errors and "Read-only file system" in errors


@pytest.mark.parametrize("inputs", [["audio"], ["audio/spk1", "audio/spk2"]])
def test_ctm_ids_are_distinct_and_the_same_when_printed_or_written(run_command, inputs):
    command = ["transcribe", *inputs, "--model", "model", "--format", "ctm"]
    printed = run_command(*command)[1]
    assert [line.split()[0] for line in printed.splitlines()[::2]] == ["spk1/001", "spk2/001", "spk2/my_talk"]
    assert run_command(*command, "--out", "out")[0] == 0
    assert "".join(path.read_text("utf-8") for path in sorted(Path("out").glob("spk?/*.ctm"))) == printed


@pytest.mark.parametrize(
    ("paths", "expected_ids"),
    [
        (["a/1.wav", "b/2.wav"], ["1", "2"]),
        (["a/1.wav", "b/../a/1.wav"], ["1", "1"]),
        (["x/my calls/1.wav", "x/1.wav"], ["my_calls/1", "1"]),
        (["a b.wav", "a_b.wav", "a_b-2.wav", "A_B.flac"], ["a_b", "a_b-3", "a_b-2", "A_B-4"]),
        ([";;a.wav"], ["__a"]),
    ],
)
def test_each_file_gets_one_ctm_id_of_its_own(paths, expected_ids):
    recording_ids = name_ctm_recordings([*map(Path, paths)])
    assert [recording_ids[Path(path)] for path in paths] == expected_ids


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="only Linux has /dev/shm")
def test_libraries_get_a_temporary_directory_if_the_usual_ones_are_unwritable(run_command, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [os.devnull])
    assert run_command("--version")[0] == 0
    assert tempfile.gettempdir() == "/dev/shm"


def test_help_shows_switches_without_a_value(run_command):
    for command in ([], *([name] for name in typer.main.get_command(app).commands)):
        help_text = run_command(*command, "--help")[1]
        assert "--help" in help_text
        assert "<bool>" not in help_text
    assert "<path>" in run_command("transcribe", "--help")[1]
