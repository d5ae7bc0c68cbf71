import os
import threading
import time
from contextlib import ExitStack

import pytest
import torch
from gpus import a_gpu
from helpers import SMALL_ENOUGH, tone_corpus
from huggingface_hub import constants

import harken
from harken.pretrained.hub import LONGEST_TIMEOUT

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read when a kernel is defined.

# Some tests download without going through harken.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)


@pytest.fixture
def gpu():
    pytest.importorskip("triton")
    with a_gpu() as found:
        yield found


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARKEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def train_corpus(tmp_path_factory):
    return tone_corpus(tmp_path_factory.mktemp("train"), 200, seed=1)


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    """Unheard by `trained`."""
    return tone_corpus(tmp_path_factory.mktemp("small"), 20, seed=2)


@pytest.fixture(scope="session")
def trained(train_corpus, tmp_path_factory, private_cache):
    """The folder of a joint model that knows the tone language."""
    out = tmp_path_factory.mktemp("model")
    harken.train(train_corpus, out, preset="joint", epochs=25, settings=SMALL_ENOUGH, quiet=True)
    return out


@pytest.fixture(scope="session")
def live_model(train_corpus, tmp_path_factory, private_cache):
    """The folder of a streaming model with all three heads that knows the tone language."""
    out = tmp_path_factory.mktemp("live")
    settings = SMALL_ENOUGH | {"attention.kind": "transformer"}
    settings["transducer"] = {"width": 32, "joint_width": 48}
    harken.train(train_corpus, out, preset="streaming", epochs=25, settings=settings, quiet=True)
    return out


@pytest.fixture
def serve():
    """Starts servers on loopback, and gives each one's host and port."""
    from harken.server.limits import Limits
    from harken.server.running import create_server, listen

    def start(model, api_key=None, search=None, **limits):
        listener = cleanup.enter_context(listen("127.0.0.1", 0, api_key))
        server = create_server(harken.load(model, quiet=True), search or {}, Limits(**limits), api_key)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        return f"127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as cleanup:
        yield start
