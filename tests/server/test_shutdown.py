"""What clients receive when a busy server is told to stop."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from helpers import sung, write_wav
from websockets.sync.client import connect

import harken
from harken.server.limits import Limits
from harken.server.running import create_server, listen
from harken.server.shutdown import Shutdown


@contextmanager
def run_server(model_directory, shutdown_seconds):
    recognizer = harken.load(model_directory, quiet=True)
    server = create_server(recognizer, {}, Limits(shutdown_seconds=shutdown_seconds), None)
    with listen("127.0.0.1", 0, None) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield server, recognizer.model, address
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def block_encoder(model):
    """Yield an event that is set once a batch is blocked in the encoder, where it stays until exit."""
    is_blocked, is_released = threading.Event(), threading.Event()

    def block(*arguments):
        is_blocked.set()
        is_released.wait()

    model.encoder.register_forward_pre_hook(block)
    try:
        yield is_blocked
    finally:
        is_released.set()


def create_api(address):
    return openai.OpenAI(
        base_url=f"http://{address}/v1", api_key="unused", max_retries=0
    ).audio.transcriptions


@contextmanager
def start_stream(address, text):
    """Send the audio of `text` without `end`."""
    with connect(f"ws://{address}/v1/audio/live?sample_rate=16000", proxy=None, max_queue=None) as socket:
        socket.recv()
        socket.send((sung(text) * 32767).astype("<i2").tobytes())
        yield socket


@pytest.fixture
def clip(tmp_path):
    return write_wav(tmp_path / "clip.wav", sung("ab дc"))


def test_work_in_progress_finishes_within_the_grace_period(trained, clip, monkeypatch):
    has_begun, begin = threading.Event(), Shutdown.begin
    monkeypatch.setattr(Shutdown, "begin", lambda *arguments: (begin(*arguments), has_begun.set()))
    with (
        run_server(trained, 60) as (server, model, address),
        start_stream(address, "ca b") as socket,
        ThreadPoolExecutor() as pool,
    ):
        socket.recv()
        with block_encoder(model) as is_blocked:
            request = pool.submit(create_api(address).create, model="m", file=clip)
            assert is_blocked.wait(60)
            server.handle_exit(signal.SIGTERM, None)
            assert has_begun.wait(60)
        assert request.result().text == "ab дc"
        done = json.loads([*socket][-1])
        assert (done["type"], done["text"], socket.close_code) == ("done", "ca b", 1001)
        assert "shutting down" in done["warning"]


@pytest.mark.parametrize(
    ("signals", "shutdown_seconds"), [([signal.SIGTERM], 0), ([signal.SIGINT, signal.SIGINT], 600)]
)
def test_unfinished_work_gets_an_api_error_and_no_traceback(trained, clip, capfd, signals, shutdown_seconds):
    with (
        run_server(trained, shutdown_seconds) as (server, model, address),
        start_stream(address, "ca b") as socket,
        ThreadPoolExecutor() as pool,
    ):
        api = create_api(address)
        with block_encoder(model) as is_blocked:
            request = pool.submit(api.create, model="m", file=clip)
            assert is_blocked.wait(60)
            events = api.create(model="m", file=clip, stream=True)
            for signal_number in signals:
                server.handle_exit(signal_number, None)
            error = request.exception()
            assert (error.status_code, error.code) == (503, "shutting_down")
            with pytest.raises(openai.APIError, match="shutting down"):
                list(events)
            done = json.loads([*socket][-1])
            assert done["type"] == "done" and "shutting down" in done["warning"]
    assert capfd.readouterr().err == ""
