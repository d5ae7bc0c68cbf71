"""`harken export`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from harken.cli.options import Device, Quiet, Threads

_ONNX = "For --format onnx"


def export(
    model: Annotated[str, Argument(help="A model folder, or a Hugging Face name.")],
    out: Annotated[Path, Option(help="A new or empty directory for the files.")],
    output_format: Annotated[
        Literal["onnx", "harken"],
        Option(
            "--format",
            case_sensitive=False,
            help="onnx is for sherpa-onnx. harken is the model without its training data, for sharing.",
        ),
    ] = "onnx",
    int8: Annotated[
        bool,
        Option("--int8", help="Round the large matrices, to a quarter of the size.", rich_help_panel=_ONNX),
    ] = False,
    head: Annotated[
        str | None,
        Option(help="transducer or ctc. Default: the first that can be exported.", rich_help_panel=_ONNX),
    ] = None,
    offline: Annotated[
        bool,
        Option("--offline", help="Export a streaming model for whole recordings.", rich_help_panel=_ONNX),
    ] = False,
    chunk: Annotated[
        float | None,
        Option(help="The seconds that a streaming export hears at a time.", rich_help_panel=_ONNX),
    ] = None,
    check: Annotated[
        Path | None,
        Option(help="A corpus to try it on. Default: the model's dev.jsonl.", rich_help_panel=_ONNX),
    ] = None,
    device: Device = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Write a model as ONNX files for phones, browsers and C++, or as a directory to share."""
    from harken.export.run import export as export_model
    from harken.kernels.device import choose_device

    choose_device(
        device or "cpu", threads
    )  # The files are the same for every device, and are made on the CPU.
    export_model(
        model,
        out,
        format=output_format,
        int8=int8,
        head=head,
        offline=offline,
        chunk=chunk,
        check=check,
        quiet=quiet,
    )
