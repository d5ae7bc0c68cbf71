"""`export`: from a model to a new directory in one of the export formats."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harken.display import Display, counted
from harken.errors import HarkenError, needing_extra
from harken.files import CannotWrite, PathLike, check_unused
from harken.model.folder import CONFIG, LEXICON, TOKENIZER, WEIGHTS, save_model
from harken.pretrained.loading import open_model
from harken.text.phones import PhoneVocabulary
from harken.text.vocabulary import Vocabulary

_SHAREABLE_FILES = (CONFIG, WEIGHTS, TOKENIZER, LEXICON)


def export(
    model: PathLike,
    out: PathLike,
    *,
    format: str = "onnx",
    int8: bool = False,
    head: str | None = None,
    offline: bool = False,
    chunk: float | None = None,
    check: PathLike | None = None,
    quiet: bool = False,
) -> None:
    """Write `model` to the new or empty directory `out`, whose files appear only if all are complete.

    The `format` "harken" is a model directory with only the files that `harken.load` reads. "onnx" is for
    sherpa-onnx, and is tested on the corpus `check` or else on the dev set in the model's directory.
    `int8`, `head`, `offline`, `chunk` and `check` apply only to "onnx".
    """
    output_directory = Path(out)
    model_name = os.fspath(model)
    display = Display(quiet)
    if format == "onnx":
        with needing_extra("export", "Exporting to ONNX"):
            from harken.export.onnx_export import write_onnx_files

        with _stage_directory(output_directory) as directory:
            summary = write_onnx_files(
                model_name,
                directory,
                display,
                int8=int8,
                head=head,
                offline=offline,
                chunk=chunk,
                check=check,
            )
    elif format == "harken":
        onnx_options = {"int8": int8, "head": head, "offline": offline, "chunk": chunk, "check": check}
        flags = [
            f"--{name}" for name, value in onnx_options.items() if value is not None and value is not False
        ]
        if flags:
            raise HarkenError(
                f"Only --format onnx takes {', '.join(flags)}; --format harken exports the whole model."
            )
        with _stage_directory(output_directory) as directory:
            summary = _write_model_files(model_name, directory, display)
    else:
        raise HarkenError(f"There is no export format {format!r}. Choose from: onnx, harken.")
    display.say(f"Exported to {output_directory}. {summary}")


def _write_model_files(model_name: str, directory: Path, display: Display) -> str:
    """Save the loaded model again, which drops links, metadata and anything else that loading ignores."""
    model = open_model(model_name, display)
    save_model(model, directory)
    for path in directory.iterdir():
        if path.name not in _SHAREABLE_FILES:
            path.unlink()
    file_names = ", ".join(sorted(path.name for path in directory.iterdir()))
    return (
        f"Its files ({file_names}) hold no audio, transcripts, speaker ids or paths."
        f" {_describe_vocabulary(model.vocabulary)} The weights may have memorized some training phrases."
    )


def _describe_vocabulary(vocabulary: Vocabulary) -> str:
    if isinstance(vocabulary, PhoneVocabulary):
        entry_count = counted(len(vocabulary.lexicon), "pronunciation")
        return f"{LEXICON} reveals the whole lexicon ({entry_count}), including any names in it."
    return (
        f"{TOKENIZER} reveals {counted(len(vocabulary), 'token')}: the characters, tags and any word pieces"
        " of the training text. A frequent word or name can be one piece."
    )


@contextmanager
def _stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files become those of `output_directory` if the block succeeds."""
    check_unused(output_directory, "An export")
    # An existing directory is filled, not replaced: it may be a mount point or the working directory.
    exists = output_directory.is_dir()
    parent = output_directory if exists else output_directory.parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(".partial", ".harken-", parent)
    except OSError as error:
        raise CannotWrite(output_directory, error.strerror) from None
    with temporary_directory:
        staging_directory = Path(temporary_directory.name, "export")  # Its mode follows the umask.
        staging_directory.mkdir()
        yield staging_directory
        if not exists:
            staging_directory.rename(output_directory)
            return
        for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == CONFIG):
            path.rename(output_directory / path.name)
