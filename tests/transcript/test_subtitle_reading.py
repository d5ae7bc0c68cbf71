import pytest

from harken.errors import HarkenError
from harken.transcript.annotations import read_annotations


@pytest.fixture
def read(tmp_path):
    def read_content(content, suffix=".srt"):
        path = tmp_path / f"a{suffix}"
        path.write_bytes(content.encode())
        return read_annotations(path)

    return read_content


def format_srt(texts, times=None):
    times = times or [(index, index + 1) for index in range(len(texts))]
    return "".join(
        f"{number}\n00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n\n"
        for number, (text, (start, end)) in enumerate(zip(texts, times, strict=True), 1)
    )


@pytest.mark.parametrize(
    "timing",
    [
        "00:00:00,5 --> 00:00:02,25",
        "0:0:0.500-->0:0:2.250000",
        "00:00.500 --> 00:02.250 align:start",
        "00:00:00:500 -> 00:00:02:250",
        "\u200f00:00:00,500 —> 00:00:02,250  X1:1 X2:2",
    ],
)
def test_timestamps_are_decimal_fractions(read, timing):
    assert [cue[:3] for cue in read(f"1\n{timing}\nHello\n")] == [("Hello", 0.5, 2.25)]


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace("\n\n", "\n \n\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace("\n", " \r\n"),
        lambda text: text.replace("enter\n", "enter\n\n"),
        lambda text: text.replace("\n1\n", "\n").replace("\n2\n", "\n").replace("\n3\n", "\n"),
        lambda text: text.replace("\n\n1\n", "\n").replace("\n\n2\n", "\n").replace("\n\n3\n", "\n"),
        lambda text: f"Exported captions\n\n{text}".strip(),
    ],
)
def test_blank_lines_numbers_and_titles_make_no_difference(read, rewrite, suffix):
    header = "WEBVTT" if suffix == ".vtt" else "Title"
    content = rewrite(f"{header}\n\n" + format_srt(["enter\nsix", "12", "NOTE two"]))
    assert [cue[:3] for cue in read(content, suffix)] == [
        ("enter six", 0, 1),
        ("12", 1, 2),
        ("NOTE two", 2, 3),
    ]


@pytest.mark.parametrize("blank_line", ["\n\n", "\n"])
@pytest.mark.parametrize("index", [0, 1])
def test_a_cue_without_times_is_refused_by_line(read, index, blank_line):
    content = format_srt(["one", "two", "three"]).replace(
        f"00:00:0{index}.000 --> 00:00:0{index + 1}.000\n", ""
    )
    content = content.replace("\n\n", blank_line)
    line_number = content.split("\n").index(str(index + 1)) + 1
    with pytest.raises(HarkenError, match=f"line {line_number}: .* has no times"):
        read(content)


@pytest.mark.parametrize(
    ("content", "suffix", "cause"),
    [
        (format_srt(["one"]) + "2\ntwo\n", ".srt", "line 5: .* has no times"),
        ("WEBVTT\n\n00:00.000 --> 00:01.000\none\n\ntwo\n", ".vtt", "line 6: .* has no times"),
        ("only text\n", ".srt", "line 1: .* has no times"),
        (format_srt(["one"]) + "2\n00:00:01,000\ntwo\n", ".srt", "line 6: cannot read the times"),
        ("1\n00:00:01:12 --> 00:00:02:03\nframes\n", ".srt", "line 2: cannot read the times"),
    ],
)
def test_unreadable_cues_are_refused_by_line(read, content, suffix, cause):
    with pytest.raises(HarkenError, match=cause):
        read(content, suffix)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fish &amp; chips, it&#39;s R&D &notes", "Fish & chips, it's R&D &notes"),
        (r"{\an8\pos(1,2)}one\Ntwo\hthree<br>{i}four{/i}", "one two three four"),
        (r"open C:\new", r"open C:\new"),
        ("&gt;&gt; Yes\n\u202b- No\u202c", "Yes No"),
        ("&lt;i&gt; is a tag", "<i> is a tag"),
    ],
)
def test_subrip_markup_is_removed(read, text, expected):
    assert [cue.text for cue in read(format_srt([text]))] == [expected]


@pytest.mark.parametrize(
    ("texts", "times"),
    [
        (["\na", "a\n ", "a\nb", "b\n ", "b\nb"], [(0, 1), (1, 1.01), (1.01, 2), (2, 2.01), (2.01, 3)]),
        (["a", "a\nb", "a\nb\nb"], None),
        (["a", "a\nb", "b\nb"], None),
    ],
)
def test_roll_up_captions_give_each_row_once(read, texts, times):
    cues = read(format_srt(texts, times))
    assert [(cue.text, round(cue.start), cue.end) for cue in cues] == [("a", 0, 1), ("b", 1, 2), ("b", 2, 3)]


def test_rows_that_stay_on_screen_end_where_the_next_starts(read):
    cues = read(format_srt("abcd", [(0, 2), (1, 3), (2, 4), (3, 4)]))
    assert [cue[1:3] for cue in cues] == [(0, 1), (1, 2), (2, 3), (3, 4)]


def test_repeated_speech_is_kept(read):
    texts = ["No.", "No.", "No.", "No.\nStop."]
    assert [cue.text for cue in read(format_srt(texts))] == ["No.", "No.", "No.", "No. Stop."]


@pytest.mark.parametrize(
    ("texts", "speakers"),
    [
        (["Jane Doe: yes"], ["Jane Doe"]),
        (["Jane Doe: yes", "Dr. Li:\nyes"], ["Jane Doe", "Dr. Li"]),
        (["Ann: yes", "yes", "yes", "yes", "Ann: yes"], ["Ann", None, None, None, "Ann"]),
        (["yes", "yes", "yes", "- MAN 2: yes"], [None, None, None, "MAN 2"]),
        (["张三：yes", "李四：yes"] * 2, ["张三", "李四"] * 2),
        (["<v Ann &amp; Bob>yes", "<v.loud Cy>yes</v>"], ["Ann & Bob", "Cy"]),
    ],
)
def test_speaker_labels_become_speakers(read, texts, speakers):
    assert [(cue.text, cue.speaker) for cue in read(format_srt(texts))] == [
        ("yes", name) for name in speakers
    ]


@pytest.mark.parametrize("text", ["<v Ann>yes</v><v Bob>no</v>", "Ann: yes\nBob: no"])
def test_a_cue_with_two_speakers_belongs_to_neither(read, text):
    assert [(cue.text, cue.speaker) for cue in read(format_srt([text]))] == [("yes no", None)]


@pytest.mark.parametrize(
    "texts",
    [
        ["Note: it is hot", "Remember: drink", "Note: it is cold"],
        ["He said: go", "Here is the thing: no", "He said: stay"],
        ["Achtung: heiß", "ja"],
        ["Step 1: open it", "Step 2: close it"],
        ["At 10:30 we saw", "a film called", "Star Wars: A New Hope"],
        ["Ka: ce:mo'o", "Ha: 'o", "ka:", "'i", "'o"],
    ],
)
def test_sentences_with_a_colon_stay_whole(read, texts):
    assert [(cue.text, cue.speaker) for cue in read(format_srt(texts))] == [(text, None) for text in texts]
