"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import harken

_SEARCH, _MACHINE = "Search (the defaults are the model's own)", "Machine"

Device = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if any.", rich_help_panel=_MACHINE)
]
Threads = Annotated[int | None, Option(help="CPU threads. Default: one per core.", rich_help_panel=_MACHINE)]
Quiet = Annotated[bool, Option("--quiet", help="Show only results and problems.", rich_help_panel=_MACHINE)]

CORPUS_HELP = "A manifest, a CSV or TSV file, a Kaldi folder, or a folder of audio with text beside it."
Tier = Annotated[
    list[str] | None, Option(help="The ELAN or Praat tier with the speech. Repeat it, or use *, for several.")
]
Channel = Annotated[str | None, Option(help="1, 2, ... or mix. Default: whichever has the speech.")]
Track = Annotated[
    int | None, Option(min=1, help="The audio track, from 1. Default: the file's default track.")
]


def _search(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel=_SEARCH, show_default=False)


def _aid(text: str) -> Any:
    return Option(help=text, rich_help_panel="Knowledge of the language", show_default=False)


@dataclass(frozen=True)
class Recognition:
    """The options of every command that runs a model."""

    model: Annotated[
        str | None,
        Option(
            help="A folder, or a Hugging Face name. Default: Parakeet v3, or Whisper for other languages."
        ),
    ] = None
    language: Annotated[str | None, Option(help="A code such as en. Default: left to the model.")] = None
    decode: Annotated[str | None, _search("joint, attention, ctc, transducer, rescore or extra.")] = None
    beam: Annotated[int | None, _search("Hypotheses kept per utterance.")] = None
    ctc_weight: Annotated[float | None, _search("CTC's share of the score, 0 to 1.")] = None
    length_bonus: Annotated[float | None, _search("Log score added per label.")] = None
    batch_size: Annotated[int | None, _search("Utterances searched at once.")] = None
    chunk: Annotated[float | None, _search("Recognise as if live, this many seconds at a time.")] = None
    vad: Annotated[bool | None, _search("Leave out what does not sound like speech.", "--vad/--no-vad")] = (
        None
    )
    lm: Annotated[
        str | None, _aid("An ARPA n-gram model, or a Hugging Face causal model to rescore with.")
    ] = None
    lm_weight: Annotated[float | None, _aid("Of its log probabilities.")] = None
    word_bonus: Annotated[float | None, _aid("Log score added per word that it scores.")] = None
    lexicon: Annotated[Path | None, _aid("The only words that may be written, one a line.")] = None
    hotwords: Annotated[Path | None, _aid("Words or phrases to favour, one a line.")] = None
    hotword_weight: Annotated[float | None, _aid("Log score added per letter of one.")] = None
    precision: Annotated[str, Option(help="auto, float32, bfloat16 or int8.", rich_help_panel=_MACHINE)] = (
        "auto"
    )
    device: Device = None
    threads: Threads = None
    quiet: Quiet = False

    def load(self) -> harken.Recognizer:
        return harken.load(**{name: getattr(self, name) for name in _FOR_LOADING})

    @property
    def search(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in _FOR_LOADING}


_FOR_LOADING = ("model", "language", "precision", "device", "threads", "quiet")


def with_recognition(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of a command's `recognition` parameter as options of the command itself."""

    @wraps(command)
    def spread(**values: Any) -> None:
        shared = {field.name: values.pop(field.name) for field in fields(Recognition)}
        command(**values, recognition=Recognition(**shared))

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "recognition"]
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for each in (*own, *inspect.signature(Recognition).parameters.values())
    ]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread
