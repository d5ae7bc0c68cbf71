"""The manual's examples, run on the tone language. A model of that stands in for each public one."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer
from helpers import sung, write_wav

import harken
from harken.cli.main import app
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.model.folder import load_model
from harken.training.presets import preset_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        )
    ]


@pytest.fixture
def workshop(small_corpus, trained, live_model, tmp_path, monkeypatch):
    """Makes the files that an example expects, in the current folder."""
    monkeypatch.chdir(tmp_path)
    train = harken.train

    def public_model(name, display):
        model = load_model(Path(name) if Path(name).is_dir() else trained)
        model.config = model.config.changed({"languages": ["de", "ja"]})
        return model

    def briefly(corpus, out, **options):
        settings = {"search.beam": 2} | options.get("settings", {})
        return train(corpus, out, **options | {"minutes": None, "epochs": 1, "settings": settings})

    monkeypatch.setattr(harken, "train", briefly)
    for module in ("recognizer.recognizer", "training.beginning"):
        monkeypatch.setattr(f"harken.{module}.open_model", public_model)

    def furnish(example):
        for name in ("corpus", "my-corpus", "my-recordings", "other-recordings"):
            Path(name).mkdir()
            for file in small_corpus.parent.glob("00[0-5].*"):
                shutil.copy(file, name)
        for name, model in (("my-model", trained), ("live-model", live_model)):
            if not re.search(rf'out[ =]"?{name}', example):
                shutil.copytree(model, name)
        write_manifest(Path("dev.jsonl"), Reader().read(small_corpus)[:3])
        for name in ("talk.mp3", "street-noise/noise.wav"):
            write_wav(Path(name), sung("ab c"))
        for name in ("names.txt", "words.txt", "my-text.txt"):
            Path(name).write_text("ab\nc\ncab\n")

    return furnish


@pytest.mark.parametrize("block", blocks("sh"))
def test_commands_run_and_synopses_name_real_options(block, workshop):
    workshop(block)
    for line in re.findall(r"^(?:torchrun .* -m )?harken .*(?:\n +\[.*)*", block, re.M):
        name, *arguments = shlex.split(line.partition("harken ")[2], comments=True)
        known = {option for each in COMMANDS[name].params for option in (*each.opts, *each.secondary_opts)}
        assert {*re.findall(r"--[a-z0-9-]+", " ".join(arguments))} <= known
        is_synopsis = "[" in line or "CORPUS" in line
        if not is_synopsis and name not in (
            "serve",
            "export",
        ):  # Those are slow, and have tests of their own.
            assert not app([name, *arguments], standalone_mode=False)


@pytest.mark.parametrize("block", [each for each in blocks("python") if "harken." in each.values[0]])
def test_python_runs(block, workshop, capsys):
    workshop(block)
    exec(block, {"harken": harken, "microphone": np.array_split(sung("ab c", rate=44_100), 3)})
    assert "print(" not in block or capsys.readouterr().out.endswith("ab c\n")


@pytest.mark.parametrize("block", blocks("toml"))
def test_configs_change_the_default_preset(block):
    assert preset_recipe("small").changed(tomllib.loads(block)) != preset_recipe("small")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
