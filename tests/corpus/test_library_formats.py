"""Excel workbooks, Parquet files and lhotse manifests."""

import datetime
import gzip
import json
import stat
import sys

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import write_wav

from harken import HarkenError
from harken.corpus.reading import Reader

STEREO = np.random.default_rng(0).uniform(-0.5, 0.5, (64_000, 2))


@pytest.fixture
def audio(tmp_path):
    return write_wav(tmp_path / "a.wav", STEREO[:, 0])


def read_texts(corpus, split="test"):
    return [utterance.text for utterance in Reader().read(corpus, split)]


def write_workbook(path, rows_by_title):
    """A cell is a value, or a tuple of a value and its number format."""
    workbook = openpyxl.Workbook()
    for title, rows in rows_by_title.items():
        sheet = workbook.create_sheet(title)
        for row_number, row in enumerate(rows, 1):
            for column_number, cell in enumerate(row, 1):
                if isinstance(cell, tuple):
                    sheet.cell(row_number, column_number, cell[0]).number_format = cell[1]
                else:
                    sheet.cell(row_number, column_number, cell)
    workbook.save(path)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (5, "5"),
        (1868.0, "1868"),
        ((2.5, "0.00"), "2.50"),
        ((7, "000"), "007"),
        ((0.5, "0%"), "50%"),
        (True, "TRUE"),
        ((datetime.time(10, 30), "h:mm"), "10:30"),
        ((datetime.time(15, 5), "h:mm AM/PM"), "3:05 PM"),
        ("two\nlines", "two lines"),
    ],
)
def test_workbook_text_is_read_as_displayed(tmp_path, cell, expected):
    write_wav(tmp_path / "012.wav", STEREO[:, 0])
    rows = [["Field notes"], [], [None, "File", "TEXT", "Speaker"], [], [None, (12, "000"), cell, 3.0]]
    write_workbook(tmp_path / "list.XLSX", {"Clips": rows})
    (tmp_path / "~$list.xlsx").write_bytes(b"lock")
    (utterance,) = Reader().read(tmp_path)
    assert (utterance.audio.name, utterance.text, utterance.speaker) == ("012.wav", expected, "3")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ((1.25, "0"), 1.25),
        ("1,5", 1.5),
        ("0:02.5", 2.5),
        ((datetime.time(0, 1, 2, 500_000), "mm:ss.0"), 62.5),
        ((datetime.time(0, 2), "h:mm:ss"), 120),
        ((datetime.timedelta(hours=1, seconds=3), "[h]:mm:ss"), 3603),
        ((datetime.time(1, 30), "h:mm"), 90),
    ],
)
def test_workbook_times_are_seconds(tmp_path, audio, cell, expected):
    write_workbook(
        tmp_path / "list.xlsx", {"Clips": [["file", "text", "start", "end"], ["a.wav", "x", 0, cell]]}
    )
    assert Reader().read(tmp_path)[0].seconds == expected


@pytest.mark.parametrize(
    ("cell", "cause"),
    [(datetime.date(2020, 3, 1), "date"), ("#NAME?", "error #NAME"), ((5, '"$"0'), "number 5")],
)
def test_workbook_text_that_excel_converted_is_refused_by_cell(tmp_path, audio, cell, cause):
    write_workbook(tmp_path / "list.xlsx", {"Clips": [["file", "text"], ["a.wav", cell]]})
    with pytest.raises(HarkenError, match=f"B2.*{cause}"):
        read_texts(tmp_path)


def test_workbook_sheets_may_be_splits(tmp_path, audio):
    write_wav(tmp_path / "b.wav", STEREO[:, 1])
    sheets = {"Train": [["file", "text"], ["a", "Train"]], "Test": [["file", "text"], ["b", "Test"]]}
    write_workbook(tmp_path / "list.xlsx", sheets)
    assert (read_texts(tmp_path, "train"), read_texts(tmp_path, "test")) == (["Train"], ["Test"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.xlsx", "as an Excel workbook"), ("a.parquet", "as Parquet"), ("a.ods", "Save it as")],
)
def test_unreadable_file_is_refused_with_its_format(tmp_path, name, cause):
    (tmp_path / name).write_text("file,text\n")
    with pytest.raises(HarkenError, match=cause):
        read_texts(tmp_path)


def write_parquet(path, records):
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)


def test_embedded_parquet_audio_is_extracted_once_to_a_private_cache(tmp_path, audio, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    for name in ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"):
        embedded = {"bytes": audio.read_bytes(), "path": f"../../{name}.wav"}
        write_parquet(
            tmp_path / f"data/{name}.parquet", [{"file": "/gone.wav", "audio": embedded, "text": name}]
        )
    first, second = Reader().read(tmp_path / "data", "train")
    assert (first.text, second.text) == ("train-00000-of-00002", "train-00001-of-00002")
    np.testing.assert_allclose(first.read(), STEREO[:, 0], atol=1e-4)
    assert {*tmp_path.glob("cache/audio/*/train-*")} == {first.audio, second.audio}
    assert stat.S_IMODE((tmp_path / "cache/audio").stat().st_mode) == 0o700
    inode = first.audio.stat().st_ino
    assert Reader().read(tmp_path / "data", "train")[0].audio.stat().st_ino == inode


@pytest.mark.parametrize("cell", ["a.wav", {"bytes": None, "path": "a.wav"}])
def test_parquet_audio_by_path_with_a_split_column(tmp_path, audio, cell):
    records = [
        {"audio": cell, "sentence": split, "split": split, "start": start, "end": start + 1.5}
        for start, split in enumerate(("train", "test"))
    ]
    write_parquet(tmp_path / "train-00000-of-00001.parquet", records)
    (utterance,) = Reader().read(tmp_path, "test")
    assert (utterance.audio, utterance.text, utterance.offset, utterance.seconds) == (audio, "test", 1, 1.5)
    assert read_texts(tmp_path, "train") == ["train"]


def test_parquet_of_decoded_samples_is_refused(tmp_path):
    write_parquet(tmp_path / "a.parquet", [{"audio": {"array": [0.0], "sampling_rate": 8000}, "text": "x"}])
    with pytest.raises(HarkenError, match="decoded samples"):
        read_texts(tmp_path)


def test_parquet_without_pyarrow_names_the_extra(tmp_path, monkeypatch):
    write_parquet(tmp_path / "a.parquet", [{"audio": "a.wav", "text": "x"}])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(HarkenError, match=r"needs pyarrow.*\[parquet\]"):
        read_texts(tmp_path)


def write_lhotse(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress("".join(json.dumps(record) + "\n" for record in records).encode()))


def make_recording(source="a.wav", source_type="file", **fields):
    sources = [{"type": source_type, "channels": [0, 1], "source": source}]
    return {"id": "r", "sources": sources, "sampling_rate": 16_000, "duration": 4.0} | fields


def make_supervision(text, start):
    return {"id": text, "recording_id": "r", "start": start, "duration": 1.0, "channel": 1, "text": text}


def make_cut(recording, start=0.5, **fields):
    supervisions = [make_supervision("test", 2 - start)]
    return {"start": start, "supervisions": supervisions, "recording": recording, "type": "MonoCut"} | fields


@pytest.mark.parametrize(
    "name", ["", "x_recordings_test.jsonl.gz", "x_supervisions_test.jsonl.gz", "cuts.jsonl.gz"]
)
def test_lhotse_manifests_give_the_right_samples(tmp_path, name):
    write_wav(tmp_path / "a.wav", STEREO)
    directory = tmp_path / "manifests"
    for start, split in enumerate(("train", "dev", "test")):
        write_lhotse(directory / f"x_recordings_{split}.jsonl.gz", [make_recording()])
        write_lhotse(directory / f"x_supervisions_{split}.jsonl.gz", [make_supervision(split, start)])
    write_lhotse(directory / "cuts.jsonl.gz", [make_cut(make_recording()), make_cut(make_recording(), 2.5)])
    (utterance,) = Reader().read(directory / name, "test")
    assert utterance.text == "test"
    np.testing.assert_allclose(utterance.read(), STEREO[32_000:48_000, 1], atol=1e-4)


def test_lhotse_command_that_only_converts_is_read_without_running(tmp_path, audio):
    write_lhotse(tmp_path / "cuts.jsonl.gz", [make_cut(make_recording("sox a.wav -t wav -", "command"))])
    assert Reader().read(tmp_path)[0].audio == audio


@pytest.mark.parametrize(
    ("cut", "cause"),
    [
        (make_cut(make_recording("touch ran", "command")), "never runs a command"),
        (make_cut(make_recording("a.wav", "url")), "reads only files"),
        (make_cut(make_recording(transforms=[{"name": "Speed"}])), "transform Speed"),
        (make_cut(make_recording(), type="MixedCut"), "MixedCut is mixed"),
        (make_cut(make_recording(sources=None)), "wrong type"),
    ],
)
def test_lhotse_audio_that_is_no_plain_file_is_refused_by_line(tmp_path, audio, monkeypatch, cut, cause):
    monkeypatch.chdir(tmp_path)
    write_lhotse(tmp_path / "cuts.jsonl.gz", [cut])
    with pytest.raises(HarkenError, match=f"line 1: .*{cause}"):
        read_texts(tmp_path)
    assert not (tmp_path / "ran").exists()
