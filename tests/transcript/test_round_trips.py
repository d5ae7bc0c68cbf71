import random
from xml.etree import ElementTree

import pytest

from harken.transcript.annotations import read_annotations
from harken.transcript.channels import combine
from harken.transcript.formats import Format, render
from harken.transcript.transcript import Alternative, Transcript, Word

WORDS = [
    "<i>",
    "</b>",
    "{\\an8}",
    "-->",
    '"',
    '""',
    "&amp;",
    "a&b",
    "]]>",
    "xmin",
    "=",
    "да.",
    "3",
    "tʰa⁵⁵",
    "[x]",
]


def random_transcript(chance, vocabulary):
    words, now = [], 0
    for word in ["so", *chance.choices(vocabulary, k=chance.randint(0, 40))]:
        start = round(now + chance.choice([0, 0, 0.2, 2]), 3)
        words.append(Word(word, start, now := round(start + chance.choice([0.04, 0.3]), 3), 1))
    return Transcript((Alternative(" ".join(word.word for word in words), 0),), now + 1, words=(*words,))


@pytest.mark.parametrize("output_format", [Format.SRT, Format.VTT, Format.EAF, Format.TEXTGRID])
@pytest.mark.parametrize("seed", range(20))
def test_what_is_written_reads_back_as_the_same_text_on_the_same_channels(tmp_path, output_format, seed):
    chance = random.Random(seed)
    sides = {channel: random_transcript(chance, WORDS) for channel in (1, 2)[: 1 + seed % 2]}
    (path := tmp_path / f"a.{output_format}").write_text(
        render(combine(sides), "a.wav", output_format), encoding="utf-8"
    )
    for channel, side in sides.items():
        label = channel if len(sides) > 1 or output_format in (Format.EAF, Format.TEXTGRID) else None
        phrases = [each for each in read_annotations(path, ["text"]) if each.channel == label]
        assert " ".join(each.text for each in phrases) == side.text
        assert phrases[0].start == side.words[0].start
        if output_format in (Format.EAF, Format.TEXTGRID):
            words = [each[:3] for each in read_annotations(path, ["words"]) if each.channel == label]
            assert words == [word[:3] for word in side.words]


def test_an_elan_file_finds_its_recording_and_may_be_empty(tmp_path):
    content = render(
        Transcript((Alternative("", 0),), 1), str(tmp_path / "a b.wav"), Format.EAF, tmp_path / "out"
    )
    media = ElementTree.fromstring(content).find("HEADER/MEDIA_DESCRIPTOR")
    assert media.get("RELATIVE_MEDIA_URL") == "./../a b.wav"
