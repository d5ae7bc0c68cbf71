import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import av
import numpy as np
import pytest
from helpers import with_pauses
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import harken
from harken.server.recordings import Transcription
from harken.transcript.transcript import TimeSpan

TEXTS = ["ab дc", "ca b", "дa bc"]


def pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


def mulaw(samples):
    """By FFmpeg's encoder."""
    codec = av.CodecContext.create("pcm_mulaw", "w")
    codec.rate, codec.layout, codec.format = 16_000, "mono", "s16"
    frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm(samples), "<i2")[None], "s16", "mono")
    frame.sample_rate = 16_000
    return b"".join(map(bytes, [*codec.encode(frame), *codec.encode(None)]))


def talk(address, content, query="sample_rate=16000", step=1001, **options):
    with connect(f"ws://{address}/v1/audio/live?{query}", proxy=None, max_queue=None, **options) as socket:
        events = [json.loads(socket.recv())]
        if events[0]["type"] == "ready":
            for start in range(0, len(content), step):
                socket.send(content[start : start + step])
            socket.send("end")
            events += map(json.loads, socket)
    return events


def of_type(events, name):
    return [event["text"] for event in events if event["type"] == name]


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_a_streaming_model_gives_partial_text_and_then_what_a_stream_does(serve, live_model, rate):
    content = pcm(with_pauses(*TEXTS, rate=rate))
    events = talk(serve(live_model), content, f"sample_rate={rate}")
    stream = harken.load(live_model).stream(rate)
    stream.feed(np.frombuffer(content, "<i2"))
    expected = stream.finish()
    assert of_type(events, "final") == [segment.text for segment in expected.segments] == TEXTS
    assert [tuple(word.values()) for word in events[-1]["words"]] == [*expected.words]
    assert any(text and text not in TEXTS for text in of_type(events, "partial"))


@pytest.mark.parametrize("step", [1001, 10**6])
def test_another_model_is_fed_piece_by_piece(serve, trained, step):
    events = talk(serve(trained), mulaw(with_pauses(*TEXTS)), "sample_rate=16000&encoding=mulaw", step)
    assert of_type(events, "final") == TEXTS
    assert events[-1]["words"][-1]["start"] == pytest.approx(5.1, abs=0.4)
    assert "дa bc" in events[-1]["srt"]


def test_done_reports_untranscribed_speech_in_stream_time(serve, trained, monkeypatch):
    get_transcript = Transcription.transcript.fget

    def with_first_word_untranscribed(self):
        transcript = get_transcript(self)
        spans = tuple(TimeSpan(word.start, word.end) for word in transcript.words[:1])
        return replace(transcript, untranscribed=spans)

    monkeypatch.setattr(Transcription, "transcript", property(with_first_word_untranscribed))
    done = talk(serve(trained), pcm(with_pauses(*TEXTS)))[-1]
    assert done["untranscribed"] == [
        {"start": word["start"], "end": word["end"]} for word in done["words"][::2]
    ]
    assert "No text was recognized" in done["warning"]


def test_many_streams_at_once_keep_their_own_words(serve, live_model, small_corpus):
    address = serve(live_model)
    texts = [path.read_text(encoding="utf-8").strip() for path in sorted(small_corpus.parent.glob("*.txt"))]
    contents = [pcm(with_pauses(*texts[place : place + 3])) for place in range(12)]
    with ThreadPoolExecutor(12) as pool:
        together = [*pool.map(lambda content: talk(address, content)[-1]["text"], contents)]
    assert together == [talk(address, content)[-1]["text"] for content in contents]
    assert len({*together}) == 12


def test_mistakes_and_limits_are_told(serve, live_model):
    address = serve(live_model, minutes=0.02, streams=1, idle_seconds=1, api_key="open sesame")
    key = {"additional_headers": {"Authorization": "Bearer open sesame"}}
    for options, status in (({}, 401), (key | {"origin": "http://a.invalid"}, 403)):
        with pytest.raises(InvalidStatus, match=str(status)):
            talk(address, b"", **options)
    with connect(f"ws://{address}/v1/audio/live?sample_rate=8000", proxy=None, **key) as socket:
        with pytest.raises(InvalidStatus, match="429"):
            talk(address, b"", **key)
        assert "No audio came" in json.loads([*socket][-1])["warning"]
    address = serve(live_model, minutes=0.02)
    assert talk(address, b"", "")[0]["error"]["param"] == "sample_rate"
    with connect(f"ws://{address}/v1/audio/live?sample_rate=8000", proxy=None) as socket:
        socket.send(bytes(64_000))
        assert "0.02 minutes" in json.loads([*socket][-1])["warning"]
