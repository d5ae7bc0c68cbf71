import json

import numpy as np
import pytest
from helpers import SMALL_ENOUGH, SPEECH, call, needs_speech, say, sing, write_lines, write_wav

import harken
from harken.audio.channels import find_tracks
from harken.audio.reading import Block, read_audio
from harken.audio.samples import MIX
from harken.transcript.formats import Format, render


def channels_of(*columns):
    return [
        track.channel for track in find_tracks(lambda: [Block(np.column_stack(columns).astype("f"), 16_000)])
    ]


def check_layouts(one, other):
    one, other = one[: len(other)], other[: len(one)]
    hiss = one.std() * np.random.default_rng(0).standard_normal((2, len(one)))
    room = np.convolve(one, hiss[0, :4000] * np.exp(-np.arange(4000) / 800))[: len(one)]
    assert channels_of(one, one) == [MIX]
    assert channels_of(one + 0.2 * hiss[0], 0.3 * np.roll(one, 40) + 0.2 * hiss[1]) == [MIX]
    assert channels_of(one, room * one.std() / room.std()) == [MIX]
    assert channels_of(one, 0.1 * room * one.std() / room.std()) == [MIX]
    assert channels_of(0 * one, one) == [2]
    assert channels_of(one, 3 * hiss[0]) == [1]
    assert channels_of(one, -one) in ([1], [2])
    assert channels_of(call(one, other)) == [1, 2]
    assert channels_of(call(one, 0.2 * other, echo=0.003)) == [1, 2]
    assert channels_of(call(one, other, echo=0.3)) == [MIX]  # Two microphones in one room.
    assert channels_of(one, other) == [1, 2]
    assert channels_of(0 * one, one, 0 * one, other) == [2, 4]


def test_channels_are_mixed_picked_or_kept_apart():
    check_layouts(
        say("The kettle is on. Would you like some tea, or coffee? We have both."),
        say("Nobody answered when I rang, so I left a message, and then I went home."),
    )


@needs_speech
@pytest.mark.parametrize("place", [0, 60, 120, 180])
def test_so_is_real_speech(place):
    clips = [
        path for path in sorted((SPEECH / "librispeech/dev").rglob("*.opus")) if path.stat().st_size > 20_000
    ]
    check_layouts(read_audio(clips[place // 2]), read_audio(clips[-1 - place // 4]))


@pytest.fixture
def conversation(tmp_path):
    random = np.random.default_rng(0)
    return write_wav(tmp_path / "call.wav", call(sing("ab ca b", random), sing("дc bд", random), echo=0.02))


def test_a_call_is_transcribed_by_channel_and_labelled(trained, conversation):
    recognizer = harken.load(trained)
    transcript = recognizer.transcribe(conversation)
    assert transcript.text == "[channel 1] ab ca b [channel 2] дc bд"
    assert [word["channel"] for word in json.loads(render(transcript, "a", Format.JSON))["words"]] == [
        1,
        1,
        1,
        2,
        2,
    ]
    assert [line.split()[1] for line in render(transcript, "a", Format.CTM).splitlines()] == [*"11122"]
    assert "[channel 2] дc bд" in render(transcript, "a", Format.SRT)
    assert recognizer.transcribe(conversation, channel="right").text.endswith("дc bд")
    with pytest.raises(harken.HarkenError, match="no channel 3"):
        recognizer.transcribe(conversation, channel=3)


def test_an_array_with_speech_on_one_side_gives_the_text_in_any_layout(trained):
    samples = sing("ab ca b", np.random.default_rng(0))
    stereo = np.stack([0 * samples, samples])
    arrays = [stereo, stereo.T, (stereo.T * 32767).astype(np.int16), np.stack([samples, -samples])]
    assert {each.text for each in harken.load(trained).transcribe(arrays, sample_rate=16_000)} == {"ab ca b"}


def test_training_on_a_call_needs_its_channel_named(conversation, small_corpus, tmp_path):
    line = {"audio_filepath": conversation.name, "text": "ab ca b"}
    options = {"dev": small_corpus, "epochs": 1, "settings": SMALL_ENOUGH}
    with pytest.raises(harken.HarkenError, match=r"line 1.*different speech"):
        harken.train(write_lines(tmp_path / "m.jsonl", [line]), tmp_path / "a", **options)
    model = harken.train(
        write_lines(tmp_path / "m.jsonl", [line | {"channel": 1}]), tmp_path / "a", **options
    ).model
    assert "д" not in model.vocabulary.tokens
