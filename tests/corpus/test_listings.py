import gzip
import json
import zipfile

import numpy as np
import pytest
from helpers import write_lines, write_wav

from harken import HarkenError
from harken.audio.finding import find_audio
from harken.corpus.formats import durations
from harken.corpus.reading import Reader


def write_clip(path, seconds=4):
    return write_wav(path, np.full(int(16_000 * seconds), 0.1))


def read_spans(corpus):
    return [(utterance.offset, utterance.seconds) for utterance in Reader().read(corpus)]


def read_texts(corpus):
    return [utterance.text for utterance in Reader().read(corpus)]


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("start,finish", "1,2.5"),
        ("tmin,tmax", "1,2.5"),
        ("xmin,xmax", "1,2.5"),
        ("from,to", "1,2.5"),
        ("Start Time (s),End Time (s)", "1,2.5"),
        ("segment_start,segment_end", "1,2.5"),
        ("Onset [ms],Offset [ms]", "1000,2500"),
        ("Begin Time - msec,End Time - msec", "1000,2500"),
        ("Begin Time - ss.msec,End Time - ss.msec", "1.000,2.500"),
        ("Begin Time - hh:mm:ss.ms,End Time - hh:mm:ss.ms", "00:00:01.000,00:00:02.500"),
        ("start_ms,duration_ms", "1000,1500"),
        ("start,end", '"00:00:01,000","00:00:02,500"'),
        ("start,end", "1 s,2500ms"),
        ("start,end,from,to", "1,2.5,ann,bob"),
    ],
)
def test_time_columns_are_recognized_with_their_units(tmp_path, header, times):
    write_clip(tmp_path / "a.wav")
    (tmp_path / "list.csv").write_text(f"file,text,{header}\na.wav,hi,{times}\n")
    assert read_spans(tmp_path) == [(1, 1.5)]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("debut,fin", "line 2.*2 rows share a.wav.*'debut', 'fin'"),
        ("start,fin", "no end time.*'fin'"),
        ("start,speaker", "no end time"),
        ("start_sample,end_sample", "'start_sample' is not a time"),
    ],
)
def test_rows_that_share_a_file_without_usable_times_are_refused(tmp_path, header, cause):
    write_clip(tmp_path / "a.wav")
    (tmp_path / "list.csv").write_text(f"file,text,{header}\na.wav,hi,1,2\na.wav,ho,2,3\n")
    with pytest.raises(HarkenError, match=cause):
        read_spans(tmp_path)


def test_milliseconds_with_a_thousands_separator_are_refused(tmp_path):
    write_clip(tmp_path / "a.wav")
    (tmp_path / "list.csv").write_text("file;text;start_ms;end_ms\na.wav;hi;0;1.500\n")
    with pytest.raises(HarkenError, match=r"line 2: '1.500' milliseconds"):
        read_spans(tmp_path)


@pytest.mark.parametrize(
    ("duration", "expected_offset"),
    [(1.5, 0), (2, 0), (3.2, 0), (3, None), (3.6, None), (3.7, None), (4, None)],
)
def test_short_duration_without_offset_is_honored_unless_rounded(tmp_path, duration, expected_offset):
    write_clip(tmp_path / "a.wav", 3.68)
    write_lines(tmp_path / "m.jsonl", [{"audio_filepath": "a.wav", "text": "x", "duration": duration}])
    (utterance,) = Reader().read(tmp_path)
    assert utterance.offset == expected_offset
    assert len(utterance.read()) / 16_000 == pytest.approx(3.68 if expected_offset is None else duration)


def test_large_manifest_opens_few_files_and_still_finds_one_short_duration(tmp_path, monkeypatch, capsys):
    write_clip(tmp_path / "a.wav", 1.5)
    write_clip(tmp_path / "b.wav", 2)
    opened_paths = []
    read_header = durations.read_header
    monkeypatch.setattr(durations, "read_header", lambda path: opened_paths.append(path) or read_header(path))
    lines = [{"audio_filepath": "a.wav", "text": "x", "duration": 1.5} for _ in range(1000)]
    assert set(read_spans(write_lines(tmp_path / "m.jsonl", lines))) == {(None, 1.5)}
    assert len(opened_paths) <= 200
    lines[777]["audio_filepath"] = "b.wav"
    assert read_spans(write_lines(tmp_path / "m.jsonl", lines))[776:779] == [
        (None, 1.5),
        (0, 1.5),
        (None, 1.5),
    ]
    assert "its duration is 1.5 s and the file has 2.00 s" in capsys.readouterr().err


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"hello\nthere"', "b"], ["hello there", "b"]),
        (['"one\n\n""two""\nthree"', '"x\ty"'], ['one "two" three', "x y"]),
        (['"Stop, he said.', 'Six"'], ['"Stop, he said.', 'Six"']),
        (['"Stop," he said', '"open'], ['"Stop," he said', '"open']),
    ],
)
def test_quoted_cells_of_a_tsv_may_hold_line_breaks_and_tabs(tmp_path, delimiter, cells, expected):
    rows = [
        f"{write_clip(tmp_path / f'{index}.wav').name}{delimiter}{cell}\n" for index, cell in enumerate(cells)
    ]
    (tmp_path / "list.tsv").write_text(f"file{delimiter}text\n" + "".join(rows))
    assert read_texts(tmp_path) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (rb"{\rtf1\ansi \f0\fs24 hello there}", "RTF"),
        (b"%PDF-1.7\n%\xe2\xe3", "PDF"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><p>hello", "HTML"),
        (b"<p>hello</p>", "HTML"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", r"\.doc "),
        (b"1\n00:00:00,000 --> 00:00:01,000\nhello\n", "subtitles"),
        (None, "docx"),
    ],
)
def test_document_saved_as_txt_is_refused_with_its_format(tmp_path, content, cause):
    path = write_clip(tmp_path / "a.wav").with_suffix(".txt")
    if content is None:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("word/document.xml", "hello")
    else:
        path.write_bytes(content)
    with pytest.raises(HarkenError, match=f"a.txt .*{cause}"):
        read_texts(tmp_path)


def test_full_table_outranks_a_stray_text_file(tmp_path):
    for name in "abc":
        write_clip(tmp_path / f"{name}.wav")
    (tmp_path / "a.txt").write_text("record this again")
    (tmp_path / "speakers.csv").write_text("name,age\nann,30\n")
    (tmp_path / "list.csv").write_text("file,text\na.wav,one\nb.wav,two\nc.wav,three\n")
    assert read_texts(tmp_path) == ["one", "two", "three"]
    (tmp_path / "list.csv").write_bytes(b"file,text\na.wav,caf\xe9\n")
    with pytest.raises(HarkenError, match=r"list.csv, line 2: this is not UTF-8"):
        read_texts(tmp_path)


@pytest.mark.parametrize("corpus_name", ["", "train"])
def test_text_files_outrank_a_partial_table(tmp_path, corpus_name):
    for name in "ab":
        write_clip(tmp_path / "train" / f"{name}.wav").with_suffix(".txt").write_text(name)
    (tmp_path / "train/doubts.csv").write_text("file,text\na.wav,maybe\n")
    assert read_texts(tmp_path / corpus_name) == ["a", "b"]


@pytest.mark.parametrize("text_name", ["A.txt", "a.TXT", "A.WAV.txt"])
def test_text_pairs_with_its_recording_in_any_letter_case(tmp_path, text_name):
    write_clip(tmp_path / "A.WAV")
    (tmp_path / text_name).write_text("hi")
    for name in ("", "A.WAV", text_name):
        assert read_texts(tmp_path / name) == ["hi"]


@pytest.mark.parametrize("name", ["clips/a.wav", "CLIPS\\A", "Clips/a.WAV"])
def test_listing_finds_audio_in_any_letter_case(tmp_path, name):
    audio = write_clip(tmp_path / "Clips/A.WAV")
    (tmp_path / "list.csv").write_text(f"file,text\n{name},hi\n")
    assert Reader().read(tmp_path)[0].audio.samefile(audio)


def test_find_audio_knows_broadcast_and_browser_extensions(tmp_path):
    for name in ("a.ts", "b.M2TS", "c.weba", "d.mxf", "e.pdf"):
        (tmp_path / name).touch()
    assert [path.stem for path in find_audio(tmp_path)] == ["a", "b", "c", "d"]


def test_gzipped_manifest_is_read_and_a_truncated_one_is_refused(tmp_path):
    write_clip(tmp_path / "a.wav")
    content = gzip.compress(json.dumps({"audio": {"path": "a.wav"}, "text": "hi"}).encode() + b"\n")
    (tmp_path / "m.jsonl.gz").write_bytes(content)
    assert read_texts(tmp_path) == ["hi"]
    (tmp_path / "m.jsonl.gz").write_bytes(content[:-12])
    with pytest.raises(HarkenError, match="truncated"):
        read_texts(tmp_path)
