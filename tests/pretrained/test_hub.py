"""Names, revisions, partial caches and failures, against a mock hub on loopback."""

import hashlib
import json
import re
import shutil
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import transformers
from huggingface_hub import constants
from huggingface_hub.utils import _http
from tiny_checkpoints import save_tiny

import harken
from harken.display import Display
from harken.pretrained.loading import open_model
from harken.recognizer.language_models import open_lm

NAME = "acme/whisper"
OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        if hub.failure:
            return self.send(hub.failure[0], {"X-Error-Code": hub.failure[1]})
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(tree|resolve)/([^/]+)/?(.*)", path)
        if not match or match[1] != NAME:
            return self.send(401, {"X-Error-Code": "RepoNotFound"})
        commit = hub.refs.get(unquote(match[3]), match[3])
        if commit not in hub.commits:
            return self.send(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if match[2] == "tree":
            entries = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            return self.send(200, {}, json.dumps(entries).encode())
        if match[4] not in files:
            return self.send(404, {"X-Error-Code": "EntryNotFound"})
        content = files[match[4]]
        return self.send(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}, content)

    do_HEAD = do_GET

    def send(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def set_endpoint(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)


@pytest.fixture(scope="module")
def whisper_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whisper")
    save_tiny("whisper", directory)
    return read_files(directory)


@pytest.fixture
def hub(whisper_files, tmp_path, monkeypatch):
    """Serves NAME, whose default language is en at the tag v1 and ru on main."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler)
    server.requests, server.failure, server.commits = [], None, {}
    server.refs = {"v1": OLD_COMMIT, "refs/pr/1": OLD_COMMIT, "main": NEW_COMMIT}
    for commit, language in ((OLD_COMMIT, "en"), (NEW_COMMIT, "ru")):
        generation = json.loads(whisper_files["generation_config.json"]) | {"language": language}
        server.commits[commit] = whisper_files | {"generation_config.json": json.dumps(generation).encode()}
    set_endpoint(monkeypatch, server.server_port)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def load_language(name):
    return open_model(name, Display()).config.search.language


@pytest.mark.parametrize("revision", ["v1", OLD_COMMIT, "refs/pr/1"])
def test_revision_is_pinned_and_then_loads_without_requests(hub, revision, capsys):
    names = [f"{NAME}@{revision}", NAME]
    assert [*map(load_language, names)] == ["en", "ru"]
    assert f"There is no directory {NAME}. Downloading" in capsys.readouterr().err
    hub.requests.clear()
    assert [*map(load_language, names)] == ["en", "ru"]
    assert not hub.requests


def test_language_model_takes_a_revision(hub, whisper_files, tmp_path):
    config = transformers.GPT2Config(vocab_size=263, n_embd=8, n_layer=1, n_head=1, eos_token_id=256)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "gpt2")
    hub.commits[OLD_COMMIT] = read_files(tmp_path / "gpt2") | {
        "tokenizer.json": whisper_files["tokenizer.json"]
    }
    assert open_lm(f"{NAME}@v1", None, harken.load(NAME).model.device, Display()).log_probs(["ab"])[0] < 0


@pytest.mark.parametrize(
    "missing", ["tokenizer.json", "generation_config.json", "model.safetensors", "config.json"]
)
def test_partial_cache_is_completed(hub, missing):
    for filename in hub.commits[NEW_COMMIT].keys() - {missing}:
        huggingface_hub.hf_hub_download(NAME, filename)
    assert load_language(NAME) == "ru"


def test_partial_cache_is_completed_from_its_own_commit(hub):
    for filename in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, filename)
    hub.refs["main"] = OLD_COMMIT
    assert load_language(NAME) == "ru"


def test_file_that_the_repository_lacks_is_requested_once(hub):
    del hub.commits[NEW_COMMIT]["generation_config.json"]
    assert load_language(NAME) is None
    hub.requests.clear()
    assert load_language(NAME) is None
    assert not hub.requests


def test_partial_cache_without_the_hub_loads_only_if_the_missing_file_is_optional(hub, capsys):
    load_language(NAME)
    hub.failure = (503, "")
    snapshot = Path(huggingface_hub.try_to_load_from_cache(NAME, "config.json")).parent
    (snapshot / "preprocessor_config.json").unlink()
    shutil.rmtree(snapshot.parents[1] / ".no_exist", ignore_errors=True)
    assert load_language(NAME) == "ru"
    assert "lacks preprocessor_config.json" in capsys.readouterr().err
    (snapshot / "generation_config.json").unlink()
    with pytest.raises(harken.HarkenError, match=r"lacks generation_config\.json.*503"):
        load_language(NAME)


@pytest.mark.parametrize(
    ("name", "failure", "cause"),
    [
        ("acme/other", None, "no public repository of that name"),
        (f"{NAME}@v9", None, "no revision v9"),
        (NAME, (401, "GatedRepo"), "gated: request access"),
        (NAME, (403, "GatedRepo"), "gated: request access"),
        (NAME, (403, ""), "Access was denied"),
        (NAME, (429, ""), "rate limit"),
        (NAME, (503, ""), "unavailable .status 503"),
        (NAME, (404, "EntryNotFound"), "has no config.json"),
    ],
)
def test_hub_error_names_its_cause(hub, name, failure, cause):
    hub.failure = failure
    with pytest.raises(harken.HarkenError, match=f"no directory {name}, so Hugging Face was asked.*{cause}"):
        load_language(name)


def test_unreachable_hub_and_offline_mode_are_named(hub, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        set_endpoint(monkeypatch, unused.getsockname()[1])
        with pytest.raises(harken.HarkenError, match=r"Cannot reach .* Check the connection"):
            load_language(NAME)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(harken.HarkenError, match="HF_HUB_OFFLINE is set"):
            load_language(NAME)


@pytest.mark.parametrize(
    "name",
    [
        "runs/patient-smith",
        "Checkpoints/patient-smith@v1",
        "clinic/patient-jones",
        "clinc/patient-smith",
        "./acme/whisper",
        "acme/whisper/",
        "acme/whisper/best",
        "acme/words.txt",
        "patient-smith",
    ],
)
def test_path_like_name_is_not_sent_to_the_hub(hub, name):
    Path("clinic/patient-smith").mkdir(parents=True)
    with pytest.raises(harken.HarkenError, match="no such directory"):
        harken.load(name)
    with pytest.raises(harken.HarkenError, match=r"(?i)no such file"):
        open_lm(name, None, None, Display())
    assert not hub.requests


def test_hub_scheme_overrides_a_local_directory(hub):
    Path("acme").mkdir()
    with pytest.raises(harken.HarkenError, match=f"give hf://{NAME}"):
        load_language(NAME)
    assert load_language(f"hf://{NAME}@v1") == "en"
