import http.client
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from helpers import call, sung, with_pauses, write_wav
from openai.types.audio import TranscriptionVerbose

import harken
from harken.server.running import listen


def client(address, key="unused"):
    return openai.OpenAI(base_url=f"http://{address}/v1", api_key=key, max_retries=0)


def transcribe(address, path, key="unused", **options):
    return client(address, key).audio.transcriptions.create(model="whisper-1", file=path, **options)


def connect(address, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(address, timeout=20)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    return connection


def health(address):
    return json.load(connect(address, "GET", "/health").getresponse())


def post(address, content, **headers):
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
    body = head + content + b"\r\n--x--\r\n" if isinstance(content, bytes) else content
    kind = "multipart/form-data; boundary=x"
    return connect(address, "POST", "/v1/audio/transcriptions", body, Content_Type=kind, **headers)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def clip(tmp_path):
    return write_wav(tmp_path / "clip.wav", sung("ab дc"))


@pytest.fixture
def long_clip(tmp_path):
    return write_wav(tmp_path / "long.wav", with_pauses(*["ab дc", "ca b"] * 30))


def test_the_openai_client_gets_every_format(serve, trained, clip):
    address = serve(trained)
    assert [model.id for model in client(address).models.list()] == [trained.name]
    assert transcribe(address, clip, language="en", prompt="Hello.", temperature=0.2).text == "ab дc"
    assert transcribe(address, clip, response_format="text").strip() == "ab дc"
    assert transcribe(address, clip, response_format="srt").startswith("1\n00:00:00,")
    assert transcribe(address, clip, response_format="vtt").startswith("WEBVTT\n\n00:00:00.")
    verbose = transcribe(
        address, clip, response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    TranscriptionVerbose.model_validate(verbose.to_dict())
    expected = harken.load(trained).transcribe(clip)
    assert [(each.word, each.start, each.end) for each in verbose.words] == [
        word[:3] for word in expected.words
    ]
    assert (verbose.duration, [each.text for each in verbose.segments]) == (expected.seconds, ["ab дc"])


def test_a_long_recording_streams_its_words_and_equals_the_command(serve, trained, long_clip):
    *deltas, done = transcribe(serve(trained), long_clip, stream=True)
    assert len(deltas) > 5
    assert (
        "".join(each.delta for each in deltas) == done.text == harken.load(trained).transcribe(long_clip).text
    )


def test_a_call_is_labelled_unless_a_channel_is_named(serve, trained, tmp_path):
    address, path = serve(trained), write_wav(tmp_path / "a.wav", call(sung("ab ca b"), sung("дc bд")))
    assert transcribe(address, path).text == "[channel 1] ab ca b [channel 2] дc bд"
    assert transcribe(address, path, extra_body={"channel": 2}).text == "дc bд"


def test_concurrent_requests_share_batches_and_keep_their_own_results_and_hotwords(
    serve, trained, small_corpus
):
    address, recognizer = serve(trained), harken.load(trained)
    paths = sorted(small_corpus.parent.glob("*.wav"))
    options = [
        {"hotwords": ["ab:-10", "a:-10", "b:-10"], "hotword_weight": 10} if place < 4 else {}
        for place in range(20)
    ]
    api = client(address).audio.transcriptions
    with ThreadPoolExecutor(20) as pool:
        texts = [
            *pool.map(
                lambda path, extra: api.create(model="m", file=path, extra_body=extra).text, paths, options
            )
        ]
    assert texts == [
        recognizer.transcribe(path, **extra).text for path, extra in zip(paths, options, strict=True)
    ]
    assert texts != [each.text for each in recognizer.transcribe(paths)]
    assert health(address)["batches"] < 20


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"response_format": "xml"}, "response_format"),
        ({"beam": 1000}, "beam"),
        ({"decode": "transducer"}, "no transducer head"),
        ({"hotword": "ab"}, "Did you mean"),
        ({"lm": "model.arpa"}, "when the server starts"),
        ({"channel": 2}, "clip.wav has no channel 2"),
        ({"track": 2}, "no audio track 2"),
    ],
)
def test_a_bad_option_is_an_error_in_openais_shape(serve, trained, clip, extra, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as error:
        transcribe(serve(trained), clip, extra_body=extra)
    assert error.value.type == "invalid_request_error"


def test_a_bad_file_is_named_as_its_sender_knows_it(serve, trained):
    address = serve(trained)
    with pytest.raises(openai.BadRequestError, match=r"read \.\./notes.wav: it is damaged") as error:
        transcribe(address, ("../notes.wav", b"no sound " * 99))
    assert tempfile.gettempdir() not in str(error.value)
    for path, status in (("/v1/audio/transcriptions", 400), ("/v1/other", 404)):
        response = connect(address, "POST", path, b"{}").getresponse()
        assert (response.status, [*json.load(response)]) == (status, ["error"])


def test_an_address_that_others_can_reach_needs_a_key(serve, trained, clip):
    with pytest.raises(harken.HarkenError, match="needs a key"):
        listen("0.0.0.0", 0, None)
    address = serve(trained, api_key="open sesame")
    with pytest.raises(openai.AuthenticationError):
        transcribe(address, clip, "open barley")
    assert transcribe(address, clip, "open sesame").text == "ab дc"
    assert health(address)["status"] == "ok"


def test_pages_from_other_origins_are_refused(serve, trained, clip):
    address, content = serve(trained), clip.read_bytes()
    assert post(address, content, Origin=f"http://{address}").getresponse().status == 200
    for headers in (
        {"Origin": "http://a.invalid"},
        {"Origin": "null"},
        {"Origin": "http://a.invalid", "Host": "a.invalid"},
    ):
        assert post(address, content, **headers).getresponse().status == 403


def test_each_limit_refuses_at_once(serve, trained, clip, tmp_path):
    address = serve(trained, megabytes=0.2, minutes=0.05, requests=1, idle_seconds=1)
    assert post(address, None, Content_Length="1000000000").getresponse().status == 413
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    assert post(address, iter([head, bytes(210_000)])).getresponse().status == 413
    with pytest.raises(openai.APIStatusError, match=r"0.05 minutes"):
        transcribe(address, write_wav(tmp_path / "a.wav", np.zeros(64_000)))
    until(lambda: health(address)["requests"] == 0)
    stalled = post(address, None, Content_Length="1000")
    until(lambda: health(address)["requests"] == 1)
    with pytest.raises(openai.RateLimitError):
        transcribe(address, clip)
    assert stalled.getresponse().status == 408


def test_a_client_that_leaves_frees_its_work_and_its_file(serve, trained, long_clip, tmp_path, monkeypatch):
    (uploads := tmp_path / "uploads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(uploads))
    address = serve(trained, search={"batch_size": 1})
    transcribe(address, long_clip)
    whole = health(address)["batches"]
    connection = post(address, long_clip.read_bytes())
    until(lambda: health(address)["batches"] > whole)
    connection.close()
    until(lambda: health(address)["requests"] == 0)
    time.sleep(0.5)
    assert health(address)["batches"] < 1.5 * whole
    assert not [*Path(uploads).iterdir()]
