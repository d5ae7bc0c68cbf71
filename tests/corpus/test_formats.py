import csv
import io
import json
import random
import unicodedata

import numpy as np
import pytest
from helpers import write_sphere, write_wav

from harken import HarkenError
from harken.audio.samples import MIX
from harken.corpus.formats.pipes import parse_pipe
from harken.corpus.reading import Reader

WORDS = [
    "café",
    "naïve",
    '"quoted"',
    "a,b",
    "x;y",
    "да",
    "日本",
    "=1+1",
    "<NOISE>",
    "it's",
    "5",
    "a|b",
    "&amp;",
    '"',
]


def noise(seconds=1):
    return np.random.default_rng(0).uniform(-0.5, 0.5, int(16_000 * seconds))


def texts(path, split="test", **options):
    return [each.text for each in Reader(**options).read(path, split)]


def messy(lines, chance):
    """As an editor, Windows or macOS might save the same lines."""
    lines = [line + "\n" * (chance.random() < 0.2) for line in lines]
    text = unicodedata.normalize(
        chance.choice(["NFC", "NFD"]), "\n".join(lines) + chance.choice(["", "\n", "\n\n"])
    )
    return (chance.choice(["", "\ufeff"]) + text.replace("\n", chance.choice(["\n", "\r\n", "\r"]))).encode()


def as_table(rows, chance):
    header = chance.choice([["file_name", "transcription"], ["Audio File", "TEXT"], ["path", " Sentence"]])
    delimiter, order = chance.choice(",;\t"), chance.choice([1, -1])
    buffer = io.StringIO()
    writer = csv.writer(
        buffer, delimiter=delimiter, quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    )
    writer.writerows([*row[::order], ""] for row in [header, *rows, ["", ""]])
    title = chance.choice([[], ["Field recordings, 2021"], [f"sep={delimiter}"]])
    return {"list.csv": [*title, *buffer.getvalue().splitlines()]}


def as_manifest(rows, chance):
    lines = [json.dumps({"audio_filepath": name, "text": text}, ensure_ascii=False) for name, text in rows]
    return {"list.jsonl": lines}


def as_kaldi(rows, chance):
    return {
        "wav.scp": [f"u{place} {name}" for place, (name, _) in enumerate(rows)],
        "text": [f"u{place}{chance.choice([' ', chr(9)])}{text}" for place, (_, text) in enumerate(rows)],
    }


def as_sidecars(rows, chance):
    return {
        name.replace("\\", "/")[:-3] + chance.choice(["txt", "lab", "TXT"]): [text] for name, text in rows
    }


@pytest.mark.parametrize("save", [as_table, as_manifest, as_kaldi, as_sidecars])
@pytest.mark.parametrize("seed", range(25))
def test_a_corpus_reads_the_same_however_it_was_saved(tmp_path, save, seed):
    chance = random.Random(seed)
    expected = [
        (
            write_wav(tmp_path / "é 1" / f"{place}é.wav", noise(0.2)),
            " ".join(chance.choices(WORDS, k=chance.randint(1, 5))),
        )
        for place in range(4)
    ]
    separator = chance.choice("/\\")
    rows = [[f"é 1{separator}{audio.name}", text] for audio, text in expected]
    for name, lines in save(rows, chance).items():
        (tmp_path / name).write_bytes(messy(lines, chance))
    assert [(each.audio, each.text, each.seconds) for each in Reader().read(tmp_path)] == [
        (*pair, 0.2) for pair in expected
    ]


@pytest.mark.parametrize("save", [as_table, as_manifest, as_kaldi])
@pytest.mark.parametrize("seed", range(25))
def test_a_garbled_corpus_is_read_or_refused_by_name(tmp_path, save, seed):
    chance = random.Random(seed)
    write_wav(tmp_path / "a.wav", noise(0.2))
    for name, lines in save([["a.wav", "one two"]] * 3, chance).items():
        signs = [*"\n".join(lines)]
        for _ in range(3):
            signs[chance.randrange(len(signs))] = chance.choice(
                ['"', "\n", "|", "\0", "{", ",", "\\", "", "9" * 400]
            )
        (tmp_path / name).write_text("".join(signs))
    try:
        assert all(each.audio == tmp_path / "a.wav" for each in Reader().read(tmp_path))
    except HarkenError as error:
        assert str(tmp_path) in str(error)


def test_common_voice_keeps_stray_quotes_and_has_a_list_for_each_split(tmp_path):
    sentences = ['"Stop, he said.', 'Six" long', '"Wholly quoted."', "Plain"]
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\n"
    for place in range(4):
        write_wav(tmp_path / "clips" / f"{place}.wav", noise())
    rows = [f"c{place}\t{place}.wav\tabc\t{text}\t2\n" for place, text in enumerate(sentences)]
    for name, part in (("validated", rows), ("train", rows[:3]), ("test", rows[3:])):
        (tmp_path / f"{name}.tsv").write_text(header + "".join(part))
    (tmp_path / "clip_durations.tsv").write_text("clip\tduration[ms]\n0.wav\t990\n")
    first, second, *_ = Reader().read(tmp_path / "validated.tsv")
    assert (first.speaker, first.seconds, second.seconds) == ("c0", 0.99, 1)
    assert (texts(tmp_path, "train"), texts(tmp_path, "test")) == (sentences[:3], sentences[3:])
    with pytest.raises(HarkenError, match=r"no dev split.*train.tsv"):
        texts(tmp_path, "dev")


def test_a_table_can_name_stretches_and_channels(tmp_path):
    write_wav(tmp_path / "a.wav", np.stack([noise(4), noise(4)[::-1]], axis=1))
    (tmp_path / "t.csv").write_text("File;Start;End;Channel;Text\na;1,5;0:02;right;yes\n")
    (utterance,) = Reader().read(tmp_path / "t.csv")
    np.testing.assert_allclose(utterance.read(), noise(4)[::-1][24_000:32_000], atol=1e-4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,text\na.wav,yes\na.wav,well, no\n", "line 3: it has more cells"),
        ('path,text\na.wav,"yes\na.wav,no\n', "line 2: a quote opens"),
        ('path,text\na.wav,"yes\na.wav,no"\n', "line 2: a quote opens"),
        ("path,text\na.wav\n", "line 2: it has only 1"),
        ("path,sentence,transcript\na.wav,a,b\n", "line 1: .* could both be the text"),
        ("a.wav,yes\n", "no header"),
        ("path,text,channel\na.wav,yes,0\n", "line 2: A channel is a number from 1"),
        ("path,text\nhttp://example.invalid/a.wav,yes\n", "line 2: .* is an address"),
        pytest.param("path,text\na.wav," + "x" * 2_000_000, "line 2: a line may have", id="long"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, cause):
    write_wav(tmp_path / "a.wav", noise())
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(HarkenError, match=cause):
        texts(tmp_path / "t.csv")


def test_a_librispeech_tree(tmp_path):
    chapter = tmp_path / "dev-clean" / "84" / "121123"
    for number in range(2):
        write_wav(chapter / f"84-121123-000{number}.wav", noise())
    (chapter / "84-121123.trans.txt").write_text("84-121123-0000 GO DO\n84-121123-0001 BUT IN\n")
    assert [(each.id, each.speaker, each.text, each.seconds) for each in Reader().read(tmp_path)] == [
        ("84-121123-0000", "84", "GO DO", 1),
        ("84-121123-0001", "84", "BUT IN", 1),
    ]


def test_a_kaldi_folder_over_sphere_with_segments(tmp_path):
    both = np.stack([noise(4), noise(4)[::-1]], axis=1)
    write_sphere(tmp_path / "sw.sph", both)
    (folder := tmp_path / "data" / "train").mkdir(parents=True)
    (folder / "wav.scp").write_text("sw-B /kaldi/tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 sw.sph |\n")
    (folder / "segments").write_text("u1 sw-B 0.50 1.25\nu2 sw-B 3 -1\n")
    (folder / "text").write_text("u1 one\nu2 two\n")
    (folder / "utt2spk").write_text("u1 ann\nu2 ann\n")
    first, second = Reader().read(folder)
    assert (first.id, first.speaker, first.text, second.seconds) == ("u1", "ann", "one", 1)
    np.testing.assert_allclose(first.read(), both[8000:20_000, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("command", "file", "channel"),
    [
        ("sph2pipe -f wav /wsj/a.wv1", "/wsj/a.wv1", None),
        ("flac -c -d -s 'a b.flac'", "a b.flac", None),
        ("flac -cds a.flac 2>/dev/null", "a.flac", None),
        ("sox a.wav -t wav - remix 2", "a.wav", 2),
        ("sox -t sph a.sph -r 16000 -b 16 -c 1 -t wav -", "a.sph", MIX),
        ("sph2pipe -f wav -p -c 1 a.sph | sox -R -t wav - -t wav - rate 16000 dither", "a.sph", 1),
        ("ffmpeg -v 8 -i a.m4a -f wav -acodec pcm_s16le -", "a.m4a", None),
        ("ffmpeg -i a.mp3 -f wav -ar 16000 -ab 16 -ac 1 -", "a.mp3", MIX),
        ("ffmpeg -i a.mp3 -af 'pan=mono|c0=c1' -f wav pipe:1", "a.mp3", 2),
        ("ffmpeg -i a.mp3 -map_channel 0.0.0 -f wav -", "a.mp3", 1),
    ],
)
def test_a_command_that_only_converts_names_a_file_and_a_channel(command, file, channel):
    assert parse_pipe(command) == (file, channel)


@pytest.mark.parametrize(
    "command",
    [
        "touch ran",
        "cat a.wav; touch ran",
        "cat $(touch ran)",
        "cat a.wav | tee ran",
        "sox a.wav -t wav - speed 0.9",
        "sox -v 0.5 a.wav -t wav -",
        "sox -r 8000 a.wav -t wav -",
        "sox a.wav a.wav -t wav -",
        "sph2pipe -t 1:2 a.wav",
        "ffmpeg -ss 3 -i a.wav -f wav -",
        "ffmpeg -i a.wav -af atempo=2 -f wav -",
        "cat 'a.wav",
        "",
    ],
)
def test_any_other_command_is_refused_by_line_and_not_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "a.wav", noise())
    (tmp_path / "wav.scp").write_text(f"u1 a.wav\nu2 {command} |\n")
    (tmp_path / "text").write_text("u1 one\nu2 two\n")
    with pytest.raises(HarkenError, match=r"wav.scp, line 2: harken never runs"):
        texts(tmp_path)
    assert not (tmp_path / "ran").exists()


SUBTITLES = {
    "a.srt": "1\n00:00:00,500 --> 00:00:02,000\n<i>Fish</i> &\n{\\an8}chips\n\n"
    "2\n00:00:02,500 --> 00:00:04,200\n- 12\n",
    "a.en.vtt": "WEBVTT\n\nNOTE a remark\n\nfirst\n00:00.500 --> 00:02.000 align:start\n"
    "<v Ann>Fish &amp;\n<c.red>chips</c>\n\n"
    "NOTE another\n\nsecond\n00:02.500 --> 00:04.200\n- 12\n",
}


@pytest.mark.parametrize("name", SUBTITLES)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_subtitles_lose_their_markup_and_end_with_the_recording(tmp_path, name, newline):
    write_wav(tmp_path / "a.wav", noise(4))
    (tmp_path / name).write_text("\ufeff" + SUBTITLES[name], newline=newline)
    for corpus in (tmp_path, tmp_path / name, tmp_path / "a.wav"):
        found = [(each.text, each.offset, each.seconds) for each in Reader().read(corpus)]
        assert found == [("Fish & chips", 0.5, 1.5), ("12", 2.5, 1.5)]


@pytest.mark.parametrize("name", SUBTITLES)
def test_a_cue_with_bad_times_is_not_passed_over(tmp_path, name):
    write_wav(tmp_path / "a.wav", noise(4))
    (tmp_path / name).write_text(SUBTITLES[name].replace(":02,500", "x02,500").replace(":02.500", "x02.500"))
    with pytest.raises(HarkenError, match=r"line \d+: cannot read the times"):
        texts(tmp_path)


SHORT_GRID = """File type = "ooTextFile"
Object class = "TextGrid"

0
4
<exists>
3
"IntervalTier"
"orthography"
0
4
3
0
1e-05
""
1e-05
2.5
"tʰa ""ka""
mi"
2.5
4
""
"IntervalTier"
"gloss"
0
4
1
0
4
"the dog"
"TextTier"
"tones"
0
4
1
1
"H"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_grid_with_several_tiers_asks_for_one(tmp_path, encoding):
    write_wav(tmp_path / "a.wav", noise(4))
    (tmp_path / "a.TextGrid").write_text(SHORT_GRID, encoding=encoding, newline="\r\n")
    with pytest.raises(HarkenError, match=r"--tier .*'orthography', 'gloss'\."):
        texts(tmp_path)
    with pytest.raises(HarkenError, match="No file has a tier 'glos'"):
        texts(tmp_path, tier=["orthography", "glos"])
    (utterance,) = Reader(tier="ortho*").read(tmp_path)
    assert (utterance.text, utterance.offset, utterance.seconds) == ('tʰa "ka" mi', 1e-05, 2.49999)


ELAN = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT AUTHOR="" DATE="2020-01-01T00:00:00+01:00" FORMAT="3.0" VERSION="3.0"
 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="EAFv3.0.xsd">
<HEADER TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field/a.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="250"/><TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="2000"/>
</TIME_ORDER>
<TIER LINGUISTIC_TYPE_REF="ref" TIER_ID="ref@A"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2">
<ANNOTATION_VALUE>001</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER LINGUISTIC_TYPE_REF="tx" PARENT_REF="ref@A" PARTICIPANT="Ann" TIER_ID="tx@A">
<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a2" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>ŋa &amp;</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>
<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a3" ANNOTATION_REF="a1" PREVIOUS_ANNOTATION="a2">
<ANNOTATION_VALUE>mi</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""


def test_a_dependent_elan_tier_takes_its_parents_times(tmp_path):
    write_wav(tmp_path / "a.wav", noise(4))
    write_wav(tmp_path / "a.mp4", noise(1))
    (tmp_path / "a.eaf").write_text(ELAN, encoding="utf-8")
    (each,) = Reader(tier=["tx@A"]).read(tmp_path)
    assert (each.audio.name, each.text, each.offset, each.seconds, each.speaker) == (
        "a.wav",
        "ŋa & mi",
        0.75,
        1.75,
        "Ann",
    )


@pytest.mark.parametrize(
    ("name", "content"), [("a.eaf", ELAN), ("a.TextGrid", SHORT_GRID)], ids=["eaf", "grid"]
)
def test_a_truncated_annotation_file_is_refused(tmp_path, name, content):
    write_wav(tmp_path / "a.wav", noise(4))
    for length in range(0, len(content) - 5, 17):
        (tmp_path / name).write_text(content[:length], encoding="utf-8")
        with pytest.raises(HarkenError, match=f"{name}: it is damaged"):
            texts(tmp_path, tier="*")


def test_rolling_captions_are_not_read_twice(tmp_path):
    write_wav(tmp_path / "a.wav", noise(4))
    cues = [
        "00:00.000 --> 00:01.990\n \none<00:00:00.500><c> two</c>",
        "00:01.990 --> 00:02.000\none two\n ",
        "00:02.000 --> 00:03.000\none two\nthree",
    ]
    (tmp_path / "a.vtt").write_text("\n\n".join(["WEBVTT", *cues]))
    assert texts(tmp_path) == ["one two", "three"]


def test_times_in_a_plain_text_are_never_taken_for_words(tmp_path):
    audio = write_wav(tmp_path / "a.wav", noise())
    audio.with_suffix(".txt").write_text("0 16000 She had")
    assert texts(tmp_path) == ["She had"]
    audio.with_suffix(".txt").write_text("0.000000\t0.900000\tShe had\n")
    with pytest.raises(HarkenError, match="timed labels"):
        texts(tmp_path)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"start": 1, "end": 2.5}, (1, 1.5)),
        ({"start_ms": 0, "end_ms": 500}, (0, 0.5)),
        ({"start": 60, "end": 64}, (None, 4)),
    ],
)
def test_a_start_and_an_end_name_a_stretch_unless_the_file_is_that_stretch(tmp_path, times, expected):
    write_wav(tmp_path / "a.wav", noise(4))
    (tmp_path / "m.jsonl").write_text(json.dumps({"audio": "a.wav", "text": "x"} | times))
    assert [(each.offset, each.seconds) for each in Reader().read(tmp_path)] == [expected]


def test_ljspeech_has_no_header(tmp_path):
    write_wav(tmp_path / "wavs" / "LJ1.wav", noise())
    (tmp_path / "metadata.csv").write_text('LJ1|"In 1912."|"In nineteen twelve."\n')
    assert texts(tmp_path) == ['"In nineteen twelve."']


def test_a_mistyped_arrow_does_not_become_text(tmp_path):
    write_wav(tmp_path / "a.wav", noise(4))
    (tmp_path / "a.srt").write_text(SUBTITLES["a.srt"].replace("02,500 -->", "02,500 =>"))
    with pytest.raises(HarkenError, match="line 7: cannot read the times"):
        texts(tmp_path)
