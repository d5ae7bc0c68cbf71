"""The `harken` command. Commands import torch only when they run, so that help is instant."""

import gc
import io
import os
import sys
import tempfile
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from harken.cli.align import align
from harken.cli.check import check
from harken.cli.demo import demo
from harken.cli.evaluate import evaluate
from harken.cli.export import export
from harken.cli.lm import lm
from harken.cli.serve import serve
from harken.cli.train import train
from harken.cli.transcribe import transcribe
from harken.display import Display
from harken.errors import Echo, HarkenError


def _hide_switch_types(parameters: list[Any]) -> list[Any]:
    """typer's help shows `--json <bool>`, as if a switch took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_switch_types(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_switch_types(super().get_params(ctx))


app = typer.Typer(cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (train, transcribe, evaluate, align, check, lm, serve, export, demo):
    app.command(cls=_Command)(command)


def _show_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from importlib.metadata import version

        print(f"harken {version('harken')}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train and run end-to-end speech recognisers."""


def _ensure_temporary_directory() -> None:
    """Use /dev/shm in a container with a read-only root: matplotlib and torch need a temporary directory."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        if os.access("/dev/shm", os.W_OK):
            tempfile.tempdir = "/dev/shm"


def main() -> None:
    _ensure_temporary_directory()
    gc.set_threshold(100_000)  # By default, the libraries' objects are searched over and over as they load.
    # Transcripts may be in any script, whatever the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except Echo:
        sys.exit(2)
    except HarkenError as error:
        Display().warn(f"Error: {error}")
        sys.exit(2)
    except OSError as error:  # Any look at the disk can meet a name that is too long, or a closed door.
        Display().warn(
            f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        )
        sys.exit(2)
