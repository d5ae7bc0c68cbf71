"""Audio that is in two splits, the tracks of a corpus's files, and the disk reserve."""

import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import sung, write_lines, write_wav
from media import write_media

from harken import HarkenError
from harken.corpus import file_identity
from harken.corpus.checks import find_shared_audio
from harken.corpus.reading import Reader
from harken.corpus.split import split_off_dev
from harken.corpus.utterance import Utterance
from harken.display import Display


def write_noise(path, seed, seconds=1):
    return write_wav(path, np.random.default_rng(seed).uniform(-0.5, 0.5, int(seconds * 16_000)))


def read_train_texts(corpus):
    return [utterance.text for utterance in Reader(Display(quiet=True)).read(corpus, "train")]


@pytest.mark.parametrize(
    "listings",
    [
        {"train.csv": "audio,text\na.wav,a\nb.wav,b\n", "test.csv": "audio,text\nb.wav,b\n"},
        {"all.csv": "audio,text\na.wav,a\nb.wav,b\n", "test.csv": "audio,text\nb.wav,b\n"},
        {"all.csv": "audio,text,split\na.wav,a,train\nb.wav,b,train\n./b.wav,b,test\n"},
    ],
)
def test_train_excludes_a_clip_that_test_lists_too(tmp_path, capsys, listings):
    write_noise(tmp_path / "a.wav", 0)
    write_noise(tmp_path / "b.wav", 1)
    for name, content in listings.items():
        (tmp_path / name).write_text(content)
    assert read_train_texts(tmp_path) == ["a"]
    assert "Excluded 1 utterance whose audio is in a dev or test split" in capsys.readouterr().err
    assert [utterance.text for utterance in Reader().read(tmp_path, "test")] == ["b"]


def test_train_keeps_the_other_spans_of_a_test_recording(tmp_path):
    write_noise(tmp_path / "a.wav", 0, seconds=6)
    (tmp_path / "train.csv").write_text("audio,start,end,text\na.wav,0,2,a\na.wav,2.1,4,b\na.wav,4,6,c\n")
    (tmp_path / "test.csv").write_text("audio,start,end,text\na.wav,1.9,4,b\n")
    assert read_train_texts(tmp_path) == ["a", "c"]


def test_train_directory_excludes_a_renamed_copy_of_a_test_clip(tmp_path):
    for name, seed in (("train/a", 0), ("train/b", 1), ("test/c", 1)):
        write_noise(tmp_path / f"{name}.wav", seed).with_suffix(".txt").write_text(name[-1])
    assert read_train_texts(tmp_path) == ["a"]


def test_a_train_split_that_test_lists_whole_is_refused(tmp_path):
    write_noise(tmp_path / "a.wav", 0)
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("audio,text\na.wav,a\n")
    with pytest.raises(HarkenError, match="lists all of train's audio"):
        read_train_texts(tmp_path)
    assert read_train_texts(tmp_path / "train.csv") == ["a"]


def test_a_test_listing_without_transcripts_does_not_prevent_training(tmp_path, capsys):
    write_noise(tmp_path / "a.wav", 0)
    (tmp_path / "train.csv").write_text("audio,text\na.wav,a\n")
    (tmp_path / "test.csv").write_text("audio\nb.wav\n")
    assert read_train_texts(tmp_path) == ["a"]
    assert "not compared with the test split" in capsys.readouterr().err


def test_automatic_dev_has_no_copy_of_a_train_file(tmp_path):
    utterances = [
        Utterance(str(index), write_noise(tmp_path / f"{index}.wav", index, 0.2), 0.2, str(index))
        for index in range(100)
    ]
    train, dev = split_off_dev(utterances)
    shutil.copy(dev[0].file, train[0].file)
    assert split_off_dev(utterances)[1] == dev[1:]


def test_files_of_one_size_that_differ_in_one_byte_are_not_copies(tmp_path):
    first = write_noise(tmp_path / "a.wav", 0)
    content = bytearray(first.read_bytes())
    content[-1] ^= 1
    second = tmp_path / "b.wav"
    second.write_bytes(content)
    assert not list(find_shared_audio([Utterance("a", first, 1, "a")], [Utterance("b", second, 1, "a")]))


def test_links_and_files_of_other_sizes_are_not_opened(tmp_path, monkeypatch):
    first = write_noise(tmp_path / "a.wav", 0)
    second = write_noise(tmp_path / "b.wav", 0, seconds=2)
    link = tmp_path / "link.wav"
    link.symlink_to(first)
    monkeypatch.setattr(file_identity, "hash_file_blocks", lambda path, *_: pytest.fail(f"opened {path}"))
    content_ids = file_identity.identify_contents([first], [second, link])
    assert content_ids[first] == content_ids[link] != content_ids.get(second)


def test_the_default_track_is_named_once_for_each_of_the_first_files(tmp_path, capsys):
    path = write_media(tmp_path / "00.mkv", "matroska", "flac", sung("ab ca"), sung("bc b"), default_track=2)
    paths = [path, *(shutil.copy(path, tmp_path / f"{index:02}.mkv") for index in range(1, 12))]
    paths.append(write_media(tmp_path / "single.mkv", "matroska", "flac", sung("ab ca")))
    lines = [
        {"audio_filepath": str(path), "offset": offset, "duration": 0.2, "text": "a"}
        for path in paths
        for offset in (0, 0.2)
    ]
    reader = Reader(Display(quiet=True))
    for _ in range(2):
        reader.read(write_lines(tmp_path / "manifest.jsonl", lines))
    *named, summary = capsys.readouterr().err.splitlines()
    assert named == [f"{path} has 2 audio tracks. Reading track 2, its default." for path in paths[:10]]
    assert "2 other files" in summary


def test_parquet_extraction_leaves_the_disk_reserve(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("HARKEN_CACHE", str(cache))
    clips = [write_noise(tmp_path / f"{index}.wav", index).read_bytes() for index in range(3)]
    table = pyarrow.Table.from_pylist([{"audio": {"bytes": clip}, "text": "a"} for clip in clips])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")

    def get_disk_usage(_):
        used_bytes = sum(path.stat().st_size for path in cache.glob("audio/*/*"))
        return SimpleNamespace(free=5e9 + 1.5 * len(clips[0]) - used_bytes)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    with pytest.raises(HarkenError, match=r"under 5 GB of the disk free\. Set HARKEN_CACHE"):
        Reader().read(tmp_path / "a.parquet")
    assert len(list(cache.glob("audio/*/*"))) == 1
