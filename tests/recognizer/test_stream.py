import gc

import numpy as np
import pytest
import torch
from helpers import sing, tiny_model, with_pauses

import harken
from harken.audio.feature_stream import FeatureStream
from harken.audio.features import FeatureConfig, log_mel
from harken.audio.samples import resample
from harken.corpus.batches import Padded
from harken.display import Display
from harken.recognizer import stream as stream_module
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.recognizer.stream import Stream


@pytest.fixture(scope="module")
def recognizer(live_model):
    return harken.load(live_model)


def song(text, rate=16_000):
    return sing(text, np.random.default_rng(0), rate)


def hush(seconds):
    return 0.002 * np.random.default_rng(1).standard_normal(int(16_000 * seconds))


def stream_text(recognizer, samples, rate=16_000, seconds=0.1, **search):
    stream, size = recognizer.stream(rate, **search), round(seconds * rate)
    for start in range(0, len(samples), size):
        stream.feed(samples[start : start + size])
    return stream.finish().text


def whole_file_text(model, samples, chunk, **search):
    with torch.no_grad():
        encoded = model.encoder(model.front_end(Padded.of([log_mel(samples, model.config.features)])), chunk)
        return model.vocabulary.decode(
            decode(model, encoded, settle_search(model.config, **search))[0][0].labels
        )


@pytest.mark.parametrize("length", [0, 100, 700, 4599, 4600, 10_000])
@pytest.mark.parametrize("piece", [1, 777, 20_000])
def test_streamed_features_equal_those_of_the_whole(length, piece):
    samples, stream = hush(1)[:length].astype("f"), FeatureStream(FeatureConfig(), 28)
    blocks = [
        block for start in range(0, length, piece) for block in stream.feed(samples[start : start + piece])
    ]
    np.testing.assert_allclose(
        np.concatenate([*blocks, stream.finish()]), log_mel(samples, FeatureConfig()), atol=1e-4
    )


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("seconds", [0.01, 0.137, 1])
@pytest.mark.parametrize("search", ["transducer", "ctc", "rescore"])
def test_pieces_of_any_size_give_the_text_of_the_whole_file(recognizer, rate, seconds, search):
    samples = song("abc дb ca", rate)
    expected = whole_file_text(recognizer.model, resample(samples, rate), 7, decode=search)
    assert stream_text(recognizer, samples, rate, seconds, decode=search) == expected == "abc дb ca"


@pytest.mark.parametrize("encoder", ["causal_conformer", "causal_lstm", "causal_pyramid"])
@pytest.mark.parametrize("durations", [None, (1,), (0, 1, 2, 4)])
def test_any_causal_model_streams_what_it_gives_for_the_whole_file(encoder, durations, monkeypatch):
    monkeypatch.setattr(stream_module, "_PAUSE_SECONDS", 99)
    model = tiny_model(encoder, letters="abcde", transducer={"durations": durations}, features={"tail": 10})
    model.transducer.output.bias.data[:2] -= torch.tensor([1, 100])  # So that it spells letters.
    samples = song("abc дb")
    expected = whole_file_text(model, samples, 2, decode="transducer")
    live = harken.Recognizer(model, "", Display())
    assert (
        stream_text(live, samples, decode="transducer", chunk=2 * model.config.frame_seconds)
        == expected
        != ""
    )


def test_partial_text_grows_and_pauses_end_segments(recognizer):
    samples = np.concatenate([hush(0.3), song("abc дb"), hush(1.5), song("ca bд")])
    stream = recognizer.stream()
    updates = [stream.feed(piece) for piece in np.array_split(samples, 80)]
    assert len({update.partial for update in updates}) > 4
    assert [segment.text for update in updates for segment in update.segments] == ["abc дb"]
    transcript = stream.finish()
    assert transcript.text == stream.text == "abc дb ca bд"
    first, second = transcript.segments
    assert 0 < first.start < first.end < 2 < second.start < second.end <= transcript.seconds
    with pytest.raises(harken.HarkenError, match="finished"):
        stream.feed(samples)


def test_a_clip_cut_right_at_its_last_word_keeps_it(recognizer):
    for text in ("ab cд", "дa b", "cb a"):
        assert stream_text(recognizer, song(text)[:-1600]) == text


@pytest.mark.parametrize("samples", [np.zeros(0), hush(0.01), np.zeros(48_000)])
def test_no_speech_gives_no_text(recognizer, samples):
    assert stream_text(recognizer, samples) == ""


def test_the_attention_head_rescores_each_final_segment(recognizer, monkeypatch):
    lists = []

    def prefer_the_second(encoded, texts):
        lists.append(
            [
                recognizer.model.vocabulary.decode(row[:length].tolist())
                for row, length in zip(*texts, strict=True)
            ]
        )
        return 1000.0 * (torch.arange(len(texts.lengths)) == 1)

    monkeypatch.setattr(recognizer.model.attention, "log_likelihood", prefer_the_second)
    stream = recognizer.stream()
    stream.feed(np.concatenate([song("abc дb"), hush(1.5), song("ca bд")]))
    assert [segment.text for segment in stream.finish().segments] == [texts[1] for texts in lists]
    assert len(lists) == 2


def test_speech_without_a_pause_is_cut_between_words(recognizer, monkeypatch):
    samples = song("abc дb ca bдa cb aд")
    expected = stream_text(recognizer, samples, decode="transducer", beam=1)
    monkeypatch.setattr(stream_module, "_LONGEST_SEGMENT_SECONDS", 0.8)
    transcript = recognizer.transcribe(samples, sample_rate=16_000, chunk=0.28, decode="transducer", beam=1)
    assert len(transcript.segments) > 2
    assert transcript.text == expected


def test_a_stream_holds_no_more_after_a_minute_than_after_a_moment(recognizer):
    def tensor_values():
        gc.collect()
        return sum(item.numel() for item in gc.get_objects() if type(item) is torch.Tensor)

    stream, samples, held = recognizer.stream(), np.concatenate([song("abc дb"), hush(2)]), []
    for repeats in (2, 20):
        stream.feed(np.tile(samples, repeats))
        held.append(tensor_values())
    assert held[1] - held[0] < 10_000


@pytest.mark.parametrize(
    ("model", "search", "cause"),
    [
        ({}, {}, "cannot stream: its encoder"),
        ({"encoder": "causal_lstm", "ctc_weight": 0}, {}, "cannot stream: it has no CTC or transducer"),
        ({"encoder": "causal_lstm"}, {"decode": "joint"}, "needs the whole utterance"),
    ],
)
def test_a_model_that_cannot_stream_says_so(model, search, cause):
    with pytest.raises(harken.HarkenError, match=cause):
        harken.Recognizer(tiny_model(**model), "", Display()).stream(**search)


@pytest.mark.parametrize("decode", ["ctc", "transducer", "rescore"])
def test_aids_work_live_and_a_long_word_is_not_taken_for_a_pause(recognizer, tmp_path, decode):
    (tmp_path / "words.txt").write_text("ab\nabcдabcдabc\nдa\n", encoding="utf-8")
    harken.estimate_lm(tmp_path / "words.txt", tmp_path / "lm.arpa", quiet=True)
    stream = recognizer.stream(
        decode=decode, lexicon=tmp_path / "words.txt", lm=tmp_path / "lm.arpa", hotwords=["дc"]
    )
    stream.feed(sing("ab abcдabcдabc дc", np.random.default_rng(0)))
    transcript = stream.finish()
    assert [word.word for word in transcript.words] == transcript.text.split() == ["ab", "abcдabcдabc", "дc"]
    times = [time for word in transcript.words for time in (word.start, word.end)]
    assert times == sorted(times) and times[0] < 0.6 and 1.9 < times[-2] <= transcript.seconds


@pytest.mark.parametrize("options", [{}, {"decode": "ctc"}, {"beam": 1}, {"hotwords": ["ab"]}])
def test_streams_of_different_ages_share_batches_and_give_what_each_does_alone(live_model, options):
    recognizer = harken.load(live_model)
    recordings = [with_pauses(*texts) for texts in (["ab дc", "ca b"], ["b", "aa cд b", "c"], ["дд bc"] * 3)]
    streams, step = [recognizer.stream(**options) for _ in recordings], 4480
    for now in range(-step, max(map(len, recordings)) + 9 * step, step):
        starts = [now - 3 * step * place for place in range(3)]
        pieces = [
            samples[max(0, start) : max(0, start + step)]
            for samples, start in zip(recordings, starts, strict=True)
        ]
        Stream.feed_together(streams, pieces)
    for stream, samples in zip(streams, recordings, strict=True):
        alone = recognizer.transcribe(samples, sample_rate=16_000, chunk=0.28, **options)
        assert [word[:3] for word in stream.finish().words] == [word[:3] for word in alone.words] != []
        assert stream.finish().alternatives[0].score == pytest.approx(alone.alternatives[0].score, abs=1e-3)
