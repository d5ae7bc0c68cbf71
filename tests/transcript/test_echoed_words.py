from dataclasses import replace
from types import SimpleNamespace

import pytest

from harken.transcript.channels import combine
from harken.transcript.echoed_words import remove_echoed_words
from harken.transcript.transcript import Alternative, TimeSpan, Transcript, Word


def build_channel(*phrases, echo_gain=None):
    """Return the transcript and the level meter of phrases given as (text, start, level in dB)."""
    words = []
    levels = {}
    for text, start, level in phrases:
        for index, word in enumerate(text.split()):
            words.append(Word(word, start + 0.3 * index, start + 0.3 * (index + 1), 1))
            levels[words[-1]] = level
    text = " ".join(word.word for word in words)

    def get_level(start, end):
        return max((levels[word] for word in words if word.start < end and start < word.end), default=-90)

    meter = SimpleNamespace(get_level=get_level, echo_gain=echo_gain)
    return Transcript((Alternative(text, 0),), 20, words=tuple(words)), meter


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        pytest.param(
            [("How can I help?", 0, -20), ("a new card", 5.2, -26)],
            [("how can I help", 0.3, -40), ("A new card.", 5, -20)],
            ["How can I help?", "A new card."],
            id="echo in both directions",
        ),
        pytest.param(
            [("okay", 0, -20)],
            [("okay", 0.1, -45), ("thanks", 3, -20)],
            ["okay", "thanks"],
            id="faint single word",
        ),
        pytest.param(
            [("thank you", 0, -20)],
            [("thank you", 0.1, -24)],
            ["thank you", "thank you"],
            id="two people together",
        ),
        pytest.param(
            [("okay", 0, -20)],
            [("okay", 0.1, -70), ("see you", 3, -70)],
            ["okay", "okay see you"],
            id="quiet channel at its usual level",
        ),
        pytest.param(
            [("four two seven", 0, -20)],
            [("four two seven", 1.2, -45)],
            ["four two seven", "four two seven"],
            id="number read back",
        ),
    ],
)
def test_only_simultaneous_fainter_copies_are_removed(first, second, expected):
    transcripts, levels = zip(build_channel(*first), build_channel(*second), strict=True)
    actual = remove_echoed_words(dict(enumerate(transcripts, 1)), dict(enumerate(levels, 1)))
    assert [transcript.text for transcript in actual.values()] == expected
    assert [" ".join(word.word for word in transcript.words) for transcript in actual.values()] == expected


@pytest.mark.parametrize(
    ("start", "level", "own_level", "echo_gain", "is_kept"),
    [
        pytest.param(1, -50, -20, -30, False, id="at the echo's level"),
        pytest.param(1, -40, -20, -30, True, id="faint backchannel above the echo"),
        pytest.param(1, -50, -45, -30, True, id="quiet speaker"),
        pytest.param(1, -50, -20, None, True, id="no echo detected"),
        pytest.param(5, -50, -20, -30, True, id="other channel silent"),
        pytest.param(1, -30, -10, -3, True, id="echo as loud as a voice"),
    ],
)
def test_words_and_spans_are_removed_only_at_the_level_of_a_detected_echo(
    start, level, own_level, echo_gain, is_kept
):
    first, first_meter = build_channel(("how can I help you today", 0, -20))
    second, second_meter = build_channel(
        ("right", start, level), ("a new card", 9, own_level), echo_gain=echo_gain
    )
    spans = (TimeSpan(start, start + 0.3), TimeSpan(9, 10))
    second = replace(second, untranscribed=spans)
    actual = remove_echoed_words({1: first, 2: second}, {1: first_meter, 2: second_meter})
    assert actual[1] == first
    assert actual[2].text == ("right a new card" if is_kept else "a new card")
    assert actual[2].untranscribed == (spans if is_kept else spans[1:])


def test_a_word_whose_time_is_too_early_for_its_voice_is_kept():
    first, first_meter = build_channel(("how can I help you today", 0, -20))
    _, second_meter = build_channel(("echo", 1, -50), ("hi my name", 2, -20), echo_gain=-30)
    second, _ = build_channel(("hi", 1, -50), ("my name", 2.6, -20))
    assert remove_echoed_words({1: first, 2: second}, {1: first_meter, 2: second_meter})[2] == second


def test_untranscribed_spans_of_a_channel_without_words_survive_combining():
    first, first_meter = build_channel(("hello", 0, -20))
    second, second_meter = build_channel(echo_gain=-30)
    third, third_meter = build_channel(("goodbye", 9, -20))
    channels = {1: first, 2: replace(second, untranscribed=(TimeSpan(3, 5),))}
    levels = {1: first_meter, 2: second_meter, 3: third_meter}
    for transcripts in (channels, channels | {3: third}):
        assert combine(remove_echoed_words(transcripts, levels)).untranscribed == (TimeSpan(3, 5),)
