"""Each corpus is built so that an utterance's text is the name of its split."""

import json

import numpy as np
import pytest
from helpers import write_wav

from harken import HarkenError
from harken.corpus.formats.split_names import parse_split
from harken.corpus.reading import Reader

SPLITS = ("train", "dev", "test")


def write_clip(path):
    return write_wav(path, np.full(1600, 0.1))


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def append_row(path, header, row):
    write_file(path, row if path.exists() else header + row)


def read_texts(corpus, split):
    return [utterance.text for utterance in Reader().read(corpus, split)]


def add_plain_text(root, name, text):
    write_file(write_clip(root / name / "a.wav").with_suffix(".txt"), text)


def add_subtitles(root, name, text):
    write_file(
        write_clip(root / name / "a.wav").with_suffix(".srt"), f"1\n00:00:00,000 --> 00:00:00,100\n{text}\n"
    )


def add_nested_text(root, name, text):
    add_plain_text(root, f"test-corpus/en/{name}/ann", text)


def add_librispeech(root, name, text):
    write_clip(root / name / "1/2/1-2-0.wav")
    write_file(root / name / "1/2/1-2.trans.txt", f"1-2-0 {text}\n")


def add_kaldi(root, name, text):
    write_clip(root / f"wav/{text}.wav")
    for directory in (root / "data" / name, root / "data" / name / "split1/1"):
        write_file(directory / "wav.scp", f"u wav/{text}.wav\n")
        write_file(directory / "text", f"u {text}\n")


def add_split_column(root, name, text):
    write_clip(root / f"audios/{text}.wav")
    header = "client_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit\n"
    append_row(root / "ss-corpus-en.tsv", header, f"c\t{text}.wav\t100\tWhy?\t{text}\t{name}\n")
    append_row(root / "ss-corpus-en.tsv", header, "c\tabsent.wav\t100\tWhy?\t\t\n")
    append_row(root / "ss-reported-audios-en.tsv", "client_id\taudio_file\treason\n", "c\tx.wav\tnoise\n")


def add_split_key(root, name, text):
    audio = write_clip(root / f"{text}.wav")
    write_file(audio.with_suffix(".txt"), text)
    write_file(root / "all.jsonl", json.dumps({"audio": audio.name, "text": text, "Split": name}) + "\n")


def add_root_metadata(root, name, text):
    write_clip(root / "data" / name / "a.wav")
    append_row(root / "metadata.csv", "file_name,text\n", f"data/{name}/a.wav,{text}\n")


def add_absolute_paths(root, name, text):
    audio = write_clip(root.parent / "val" / name / "a.wav")
    append_row(root / "list.csv", "file,text\n", f"{audio},{text}\n")


def add_split_metadata(root, name, text):
    write_clip(root / name / "a.wav")
    write_file(root / name / "metadata.csv", f"file_name,text\na.wav,{text}\n")


def add_listing_over_text_files(root, name, text):
    write_file(write_clip(root / f"clips/{text}.wav").with_suffix(".txt"), text)
    write_file(root / f"lists/corpus_{name}.csv", f"file,text\n../clips/{text}.wav,{text}\n")


@pytest.mark.parametrize(
    "names",
    [
        SPLITS,
        ("TRAIN", "Validation", "Testing"),
        ("train-clean-100", "dev-other", "test-clean"),
        ("training_set", "val", "eval"),
        ("train_si284", "eval", "test_eval92"),
    ],
)
@pytest.mark.parametrize(
    "add_split",
    [
        add_plain_text,
        add_subtitles,
        add_nested_text,
        add_librispeech,
        add_kaldi,
        add_split_column,
        add_split_key,
        add_root_metadata,
        add_absolute_paths,
        add_split_metadata,
        add_listing_over_text_files,
    ],
)
def test_only_the_requested_split_is_read_and_named(tmp_path, capsys, add_split, names):
    root = tmp_path / "corpus"
    for name, split in zip(names, SPLITS, strict=True):
        add_split(root, name, split)
    for split in SPLITS:
        assert read_texts(root, split) == [split]
        assert f"Reading the {split} split" in capsys.readouterr().err
    assert Reader().has_dev_split(root)


@pytest.mark.parametrize(
    "add_split", [add_plain_text, add_librispeech, add_kaldi, add_split_key, add_root_metadata]
)
@pytest.mark.parametrize("names", [["test"], ["dev", "test"]])
def test_training_refuses_a_corpus_with_a_test_split_and_no_train_split(tmp_path, add_split, names):
    for name in names:
        add_split(tmp_path, name, name)
    with pytest.raises(HarkenError, match="has no train split"):
        read_texts(tmp_path, "train")
    assert read_texts(tmp_path, "test") == ["test"]


def test_test_split_is_never_dev_unless_it_is_named(tmp_path):
    for name in ("train", "test"):
        add_plain_text(tmp_path, name, name)
    assert not Reader().has_dev_split(tmp_path)
    with pytest.raises(HarkenError, match="has no dev split"):
        read_texts(tmp_path, "dev")
    assert read_texts(tmp_path / "test", "train") == ["test"]


def test_named_listing_of_one_split_is_read_whole(tmp_path):
    add_split_key(tmp_path, "test", "test")
    assert read_texts(tmp_path / "all.jsonl", "train") == ["test"]


def test_evaluation_falls_back_to_dev_with_a_warning(tmp_path, capsys):
    for name in ("train", "dev"):
        add_split_column(tmp_path, name, name)
    assert read_texts(tmp_path, "test") == ["dev"]
    assert "has no test split. Reading its dev split" in capsys.readouterr().err


def test_lone_dev_split_is_the_corpus_and_not_its_dev_split(tmp_path):
    add_librispeech(tmp_path, "dev-clean", "dev")
    assert read_texts(tmp_path, "train") == ["dev"]
    assert not Reader().has_dev_split(tmp_path)


def test_files_beside_a_test_directory_are_the_train_split_until_there_is_one(tmp_path, capsys):
    add_plain_text(tmp_path, "", "loose")
    add_plain_text(tmp_path, "test", "test")
    assert (read_texts(tmp_path, "train"), read_texts(tmp_path, "test")) == (["loose"], ["test"])
    add_plain_text(tmp_path, "train", "train")
    assert read_texts(tmp_path, "train") == ["train"]
    assert "Skipped 1 recording in no split" in capsys.readouterr().err


@pytest.mark.parametrize("has_full_listing", [False, True])
def test_audio_of_a_test_listing_is_excluded_from_unassigned_data(tmp_path, has_full_listing):
    for name in ("a", "b"):
        write_clip(tmp_path / f"{name}.wav")
        if has_full_listing:
            append_row(tmp_path / "all.csv", "file,text\n", f"{name}.wav,{name}\n")
        else:
            write_file(tmp_path / f"{name}.txt", name)
    write_file(tmp_path / "test.csv", "file,text\nb.wav,b\n")
    assert (read_texts(tmp_path, "train"), read_texts(tmp_path, "test")) == (["a"], ["b"])


def test_splits_under_speakers_are_merged_and_are_not_speakers(tmp_path):
    for speaker in ("ann", "bob"):
        for name in ("train", "test"):
            add_plain_text(tmp_path, f"{speaker}/{name}", name)
    utterances = Reader().read(tmp_path, "train")
    assert [(utterance.speaker, utterance.text) for utterance in utterances] == [
        ("ann", "train"),
        ("bob", "train"),
    ]


@pytest.mark.parametrize("name", ["Val", "Dev", "train_station", "devon", "contest", "Valérie"])
def test_speaker_directory_is_not_mistaken_for_a_split(tmp_path, name):
    for speaker in ("ann", name):
        add_plain_text(tmp_path, speaker, speaker)
    for split in SPLITS:
        assert sorted(read_texts(tmp_path, split)) == sorted(["ann", name])


def test_listing_named_train_outranks_its_variants(tmp_path):
    for name in ("train", "train-1h", "test"):
        write_clip(tmp_path / f"{name}.wav")
        write_file(tmp_path / f"{name}.csv", f"file,text\n{name}.wav,{name}\n")
    assert read_texts(tmp_path, "train") == ["train"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("train-00000-of-00004", "train"),
        ("librispeech_cuts_dev-clean", "dev"),
        ("cv-valid-train", "train"),
        ("train_nodev", "train"),
        ("train_dev", "dev"),
        ("MyTestSet", "test"),
        ("test2", "test"),
        ("validated", None),
        ("latest", None),
    ],
)
def test_parse_split_matches_whole_words(name, expected):
    assert parse_split(name) == expected


def test_split_column_may_be_fullwidth_and_unknown_values_are_reported(tmp_path, capsys):
    for name, text in (("ｔｒａｉｎ", "train"), ("trian", "typo"), ("test", "test")):
        add_split_column(tmp_path, name, text)
    assert read_texts(tmp_path, "train") == ["train"]
    assert "Skipped 1 row in no split" in capsys.readouterr().err


def test_dev_manifest_of_a_model_inside_the_corpus_is_not_a_split(tmp_path):
    add_plain_text(tmp_path, "", "loose")
    write_file(tmp_path / "model/run.json", "{}")
    write_file(tmp_path / "model/dev.jsonl", json.dumps({"audio": "../a.wav", "text": "loose"}))
    assert read_texts(tmp_path, "train") == ["loose"]
    assert not Reader().has_dev_split(tmp_path)


@pytest.mark.parametrize("name", ["held-out", "Hold_Out", "HELDOUT", "speakersHeldOut"])
def test_a_held_out_directory_is_never_trained_on(tmp_path, name):
    for directory, text in (("recordings", "train"), (name, "test")):
        write_clip(tmp_path / directory / f"{text}.wav").with_suffix(".txt").write_text(text)
    assert [utterance.text for utterance in Reader().read(tmp_path, "train")] == ["train"]
    assert parse_split("household-outings") is None
