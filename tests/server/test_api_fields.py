"""Warnings, OpenAI's request fields, and forwarded requests."""

import http.client
import json
import socket
from dataclasses import replace
from typing import get_type_hints
from urllib.parse import unquote

import openai
import pytest
from helpers import sung, with_pauses, write_wav
from openai.types.audio.transcription_create_params import TranscriptionCreateParamsStreaming
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harken.recognizer.recognizer import Recognizer
from harken.server.answers import WARNING_HEADER, encode_header_value
from harken.server.prompts import extract_terms
from harken.server.recordings import Transcription
from harken.transcript.transcript import TimeSpan

FORMATS = ["json", "verbose_json", "text", "srt", "vtt"]
REFUSED_FIELDS = [
    ("languages", ["en", "fr"]),
    ("include", ["logprobs"]),
    ("known_speaker_names", ["agent"]),
    ("known_speaker_references", ["data:audio/wav;base64,AAAA"]),
    ("chunking_strategy", {"type": "server_vad", "threshold": 0.9}),
    ("response_format", "diarized_json"),
    ("temperature", -1),
]


@pytest.fixture
def clip(tmp_path):
    return write_wav(tmp_path / "clip.wav", sung("ab дc"))


def create_api(address):
    return openai.OpenAI(
        base_url=f"http://{address}/v1", api_key="unused", max_retries=0
    ).audio.transcriptions


def get_status(address, headers):
    connection = http.client.HTTPConnection(address, timeout=20)
    connection.request("GET", "/v1/models", headers=headers)
    return connection.getresponse().status


def test_every_format_warns_of_a_truncated_upload(serve, trained, tmp_path):
    api = create_api(serve(trained))
    content = write_wav(tmp_path / "a.wav", with_pauses("ab дc", "ca b", "ab")).read_bytes()
    filename = "звонок 100%.wav"
    upload = (filename, content[: len(content) // 2])
    warning = api.create(model="m", file=upload).warning
    assert warning.startswith(filename)
    assert [*api.create(model="m", file=upload, stream=True)][-1].warning == warning
    for response_format in FORMATS:
        response = api.with_raw_response.create(model="m", file=upload, response_format=response_format)
        assert unquote(response.headers[WARNING_HEADER]) == warning
    assert WARNING_HEADER not in api.with_raw_response.create(model="m", file=("a.wav", content)).headers


@pytest.mark.parametrize("filename", ["a\r\nSet-Cookie: b", " \x00\x7f\ud800", "🎤" * 1000])
def test_header_value_is_short_printable_ascii_for_any_filename(filename):
    value = encode_header_value(f"{filename} is truncated.")
    assert value.isascii() and value.isprintable() and value == value.strip() and len(value) <= 3000
    assert unquote(value, errors="strict").endswith(" is truncated.")


def test_every_format_reports_untranscribed_speech(serve, trained, clip, monkeypatch):
    get_transcript = Transcription.transcript.fget
    with_span = property(lambda self: replace(get_transcript(self), untranscribed=(TimeSpan(61, 63.5),)))
    monkeypatch.setattr(Transcription, "transcript", with_span)
    api = create_api(serve(trained))
    for response_format in FORMATS:
        response = api.with_raw_response.create(model="m", file=clip, response_format=response_format)
        assert "1:01.0 to 1:03.5" in response.headers[WARNING_HEADER]
    verbose = api.create(model="m", file=clip, response_format="verbose_json")
    *_, done = api.create(model="m", file=clip, stream=True)
    for result in (verbose, done):
        assert result.untranscribed == [{"start": 61, "end": 63.5}] and "1:01.0 to 1:03.5" in result.warning


def test_unsupported_openai_fields_are_refused_by_name(serve, trained, clip):
    api = create_api(serve(trained))
    for name, value in REFUSED_FIELDS:
        with pytest.raises(openai.BadRequestError) as error:
            api.create(model="m", file=clip, **{name: value})
        assert error.value.param == name
    with pytest.raises(openai.BadRequestError, match="several languages"):
        api.create(model="m", file=clip, language="en", languages=["fr"])
    with pytest.raises(openai.BadRequestError, match="cannot hold word timestamps"):
        api.create(model="m", file=clip, response_format="srt", timestamp_granularities=["word"])


def test_every_field_of_the_openai_client_is_accounted_for():
    accepted = {"file", "model", "keywords", "language", "prompt", "stream", "timestamp_granularities"}
    assert get_type_hints(TranscriptionCreateParamsStreaming).keys() == accepted | dict(REFUSED_FIELDS).keys()


def test_supported_openai_fields_apply_or_warn(serve, trained, clip):
    api = create_api(serve(trained))
    options = {"chunking_strategy": "auto", "languages": ["en", "EN-gb"], "temperature": 0}
    assert api.create(model="m", file=clip, **options).to_dict() == {"text": "ab дc"}
    words = api.create(model="m", file=clip, timestamp_granularities=["word"]).words
    assert [word["word"] for word in words] == ["ab", "дc"]
    *_, done = api.create(model="m", file=clip, stream=True, response_format="verbose_json")
    assert [segment["text"] for segment in done.segments] == ["ab дc"]
    warning = api.create(model="m", file=clip, temperature=0.5, prompt="Please be brief.").warning
    assert "temperature has no effect" in warning and "prompt had no effect" in warning


def test_keywords_and_prompt_become_hotwords(serve, trained, clip, monkeypatch):
    api = create_api(serve(trained))
    settle, received = Recognizer.settle, []

    def record_hotwords(self, search):
        received.append(search["hotwords"])
        return settle(self, search)

    monkeypatch.setattr(Recognizer, "settle", record_hotwords)
    keywords = ["Cyberpunk: 2077", "Route: 6", "ab:2"]
    assert api.create(model="m", file=clip, keywords=keywords, prompt="A call with Abba.").text == "ab дc"
    assert received == [{"Cyberpunk 2077": 1, "Route 6": 1, "ab": 2, "Abba": 1}]
    phrases = [f"ab {index}c" for index in range(60)]
    api.create(model="m", file=clip, extra_body={"hotwords": ", ".join([*phrases, "Cyberpunk: 2077"])})
    assert [*received[-1]] == [*phrases, "Cyberpunk: 2077"]
    with pytest.raises(openai.BadRequestError, match="5,000 hotwords"):
        api.create(model="m", file=clip, keywords=[",".join(f"a{index}" for index in range(5001))])


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("etcd, kubectl, Digique Plus.", ["etcd", "kubectl", "Digique Plus"]),
        ("Siobhan", ["Siobhan"]),
        ("NASA hired Siobhan. She uses an iPhone, and I'm glad.", ["NASA", "Siobhan", "iPhone"]),
        ("Hello, welcome to my lecture.", []),
        ("以下是普通话的句子。", []),
        ("", []),
    ],
)
def test_extract_terms(prompt, expected):
    assert extract_terms(prompt) == expected


def test_server_without_a_key_refuses_forwarded_requests(serve, trained):
    address = serve(trained)
    assert get_status(address, {}) == 200
    for name in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via", "CF-Connecting-IP"):
        headers = {name: "192.0.2.1"}
        assert get_status(address, headers) == 403
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://{address}/v1/audio/live?sample_rate=8000", proxy=None, additional_headers=headers)
    host, port = address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"GET /v1/models HTTP/1.0\r\nHost: {address}\r\n\r\n".encode())
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert json.load(response)["error"]["code"] == "forwarded_request"


def test_forwarded_request_with_the_key_is_accepted_from_the_public_origin_only(serve, trained):
    address = serve(trained, api_key="open sesame")
    headers = {"X-Forwarded-Host": "speech.invalid", "Origin": "https://speech.invalid"}
    assert get_status(address, headers) == 401
    headers["Authorization"] = "Bearer open sesame"
    assert get_status(address, headers) == 200
    assert get_status(address, headers | {"Origin": "https://other.invalid"}) == 403
