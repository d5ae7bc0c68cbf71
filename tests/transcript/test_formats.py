import io
import random

import av
import pytest

from harken.text.words import join_texts
from harken.transcript.formats import Format, render
from harken.transcript.subtitles import cues
from harken.transcript.transcript import Alternative, Transcript, Word


def spoken(words, gaps=None, start=0.0):
    timed = []
    for word, gap in zip(words, gaps or [0] * len(words), strict=True):
        timed.append(Word(word, round(start + gap, 3), round(start := start + gap + 0.3, 3), 0.5))
    return Transcript((Alternative(join_texts(*words), 0),), start + 1, words=tuple(timed))


def test_subtitles_break_where_sentences_and_clauses_end():
    text = (
        "We asked Mr. Smith to come to the meeting on Tuesday. He said that he would gladly be there with us,"
        " but that his train does not arrive until the late afternoon."
    )
    assert [cue.text.replace("\n", " ") for cue in cues(spoken(text.split()))] == [
        "We asked Mr. Smith to come to the meeting on Tuesday.",
        "He said that he would gladly be there with us,",
        "but that his train does not arrive until the late afternoon.",
    ]


@pytest.mark.parametrize("seed", range(10))
def test_subtitles_keep_every_word_and_stay_within_their_limits(seed):
    chance = random.Random(seed)
    words = chance.choices([["a", "word,", "extraordinary", "end.", "ёж"], [*"你好世界。"]][seed % 2], k=200)
    transcript = spoken(words, chance.choices([0, 0.3, 4], [20, 4, 1], k=200))
    found = cues(transcript)
    assert "".join("".join(cue.text.split()) for cue in found) == "".join(words)
    times = [time for cue in found for time in (cue.start, cue.end)]
    assert times == sorted(times) and all(0 < cue.end - cue.start <= 7.001 for cue in found)
    assert all(len(lines := cue.text.split("\n")) <= 2 and max(map(len, lines)) <= 42 for cue in found)


@pytest.mark.parametrize(("output_format", "container"), [(Format.SRT, "srt"), (Format.VTT, "webvtt")])
def test_ffmpeg_reads_subtitles_back_with_no_markup_obeyed(output_format, container):
    transcript = spoken(["<b>AT&T</b>", "-->", "<NOISE>"], start=3601.5)
    with av.open(io.BytesIO(render(transcript, "a.wav", output_format).encode()), format=container) as file:
        (packet,) = (packet for packet in file.demux() if packet.size)
        (subtitle,) = packet.decode()
        assert float(packet.pts * packet.time_base) == 3601.5
        assert subtitle.dialogue.decode().replace("\u2060", "") == transcript.text


def test_ctm_has_six_fields_a_line():
    assert (
        render(spoken(["[door slams]"], start=2), "x/my talk.wav", Format.CTM)
        == "my_talk 1 2.000 0.300 [door_slams] 0.500\n"
    )
