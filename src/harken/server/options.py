"""What a request may ask of the search. It can never name a file."""

from collections import OrderedDict
from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import ImmutableMultiDict

from harken.recognizer.languages import language_code
from harken.recognizer.recognizer import Recognizer
from harken.server.engine import Engine, Search
from harken.server.limits import MOST_BEAM, MOST_HOTWORDS, Refusal
from harken.server.prompts import extract_terms
from harken.text.word_lists import read_hotwords

_REMEMBERED_SEARCHES = 8
_OPENAI_NAMES = {"keywords": "hotwords", "languages": "language"}
_NO_DIARIZATION = "Harken does not identify speakers."
_UNSUPPORTED_FIELDS = {
    "include": "For each word's confidence, send timestamp_granularities[]=word.",
    "known_speaker_names": _NO_DIARIZATION,
    "known_speaker_references": _NO_DIARIZATION,
    "lexicon": "It is set when the server starts, with --lexicon.",
    "lm": "It is set when the server starts, with --lm.",
}


class Options(BaseModel):
    """The fields that determine the search. Requests for which these are equal can share a batch."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    language: str | None = Field(None, max_length=40)
    decode: str | None = None
    beam: int | None = Field(None, ge=1, le=MOST_BEAM)
    ctc_weight: float | None = None
    length_bonus: float | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None
    hotwords: tuple[str, ...] = Field((), max_length=MOST_HOTWORDS)  # Lines, as in a hotwords file.
    prompt: str = ""
    hotword_weight: float | None = None
    vad: bool | None = None

    @classmethod
    def of(cls, fields: ImmutableMultiDict[str, Any]) -> Self:
        """From a form or a query, where a list is a field that is repeated, with or without `[]`."""
        values: dict[str, Any] = {}
        for key, value in fields.multi_items():
            if value == "":
                continue
            field_name = key.partition("[")[0]
            name = _OPENAI_NAMES.get(field_name, field_name)
            _check_is_supported(name, value)
            if name not in cls.model_fields and (near := get_close_matches(name, cls.model_fields, 1, 0.85)):
                raise Refusal(
                    400, "unknown_parameter", f"There is no field {name!r}. Did you mean {near[0]!r}?", name
                )
            if field_name == "keywords" and isinstance(value, str):
                value = value.replace(": ", " ")  # The number of "Apollo: 13" is not a weight.
            if name in ("hotwords", "timestamp_granularities") and isinstance(value, str):
                values.setdefault(name, []).extend(filter(str.strip, value.splitlines()))
                if len(values[name]) > MOST_HOTWORDS:
                    break  # And be refused below.
            else:
                if name == "language" and name in values:
                    _check_same_language(values[name], value, field_name)
                values[name] = value
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            raise Refusal(400, "invalid_value", f"{name}: {problem['msg']}.", name) from None


def _check_is_supported(name: str, value: object) -> None:
    if name == "chunking_strategy" and value != "auto":
        message = 'chunking_strategy can only be "auto". The field vad turns the VAD on or off.'
        raise Refusal(400, "unsupported_value", message, name)
    if advice := _UNSUPPORTED_FIELDS.get(name):
        raise Refusal(400, "unsupported_parameter", f"A request cannot set {name}. {advice}", name)


def _check_same_language(first: object, second: object, field_name: str) -> None:
    if language_code(str(first)) != language_code(str(second)):
        raise Refusal(
            400,
            "unsupported_value",
            f"{field_name} cannot restrict detection to several languages."
            " Send one language, or none to leave the choice to the model.",
            field_name,
        )


class Searches:
    """Lays a request's options over the server's own."""

    def __init__(self, recognizer: Recognizer, engine: Engine, defaults: Mapping[str, Any]) -> None:
        self._recognizer, self._engine = recognizer, engine
        self._defaults = {name: value for name, value in defaults.items() if value is not None}
        self._hotwords = read_hotwords(self._defaults.pop("hotwords", ()))
        self._remembered: OrderedDict[tuple[Any, ...], Search] = OrderedDict()

    def merged(self, options: Options) -> dict[str, Any]:
        asked = options.model_dump(include={*Options.model_fields}, exclude_none=True)
        prompt_hotwords = dict.fromkeys(extract_terms(asked.pop("prompt")), 1.0)
        request_hotwords = read_hotwords(asked.pop("hotwords"))
        if len(prompt_hotwords | request_hotwords) > MOST_HOTWORDS:
            raise Refusal(400, "invalid_value", f"A request may have {MOST_HOTWORDS:,} hotwords.", "hotwords")
        hotwords = prompt_hotwords | self._hotwords | request_hotwords
        if not self._recognizer.model.config.languages:
            asked.pop("language", None)  # Clients send one by habit, and this model has no other to offer.
        merged = self._defaults | asked | {"hotwords": hotwords or None}
        if "decode" in asked and "ctc_weight" not in asked:
            merged.pop("ctc_weight", None)  # The server's goes with its own search.
        if not hotwords:
            merged.pop("hotword_weight", None)  # The server's is for the requests that bring some.
        return merged

    def settle(self, options: Options) -> Search:
        """For recordings, which are heard whole. It may load files, so it belongs on the engine's thread."""
        settings, aids, _ = self._recognizer.settle(self.merged(options) | {"chunk": None})  # type: ignore[arg-type]
        return Search(_key(options), settings, aids)

    async def find(self, options: Options) -> Search:
        search = self._remembered.pop(_key(options), None) or await self._engine.call(
            partial(self.settle, options)
        )
        self._remembered[_key(options)] = search
        if len(self._remembered) > _REMEMBERED_SEARCHES:
            self._remembered.popitem(last=False)
        return search


def _key(options: Options) -> tuple[Any, ...]:
    return tuple(getattr(options, name) for name in Options.model_fields)
