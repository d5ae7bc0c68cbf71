"""The base of every typed config, and how users' changes are laid over one."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from inspect import get_annotations
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from harken.errors import HarkenError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_setting(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                nearest = get_close_matches(str(name), cls.model_fields, n=1)
                nearest = nearest or _in_sections(cls, str(name))
                hint = (
                    f"did you mean {' or '.join(map(repr, nearest))}?"
                    if nearest
                    else f"use {', '.join(cls.model_fields)}"
                )
                raise ValueError(f"there is no setting {name!r}; {hint}")
        return values

    @classmethod
    def parse(cls, values: Any, source: str = "Bad setting") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            if not isinstance(problem["input"], dict):
                message += f", not {problem['input']!r}"
            place = _setting_name(problem["loc"], values)
            raise HarkenError(": ".join(filter(None, [source, place, message]))) from None

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Copy with some settings replaced. Keys are dotted paths, or the values are nested tables."""
        values = self.model_dump()
        # A section of another kind has other settings, so it starts afresh before they are applied.
        for path, value in sorted(flatten(changes).items(), key=lambda item: not item[0].endswith(".kind")):
            *sections, name = path.split(".")
            table = values
            for section in sections:
                if not isinstance(table.get(section), dict):
                    table[section] = {}
                table = table[section]
            if name == "kind" and table.get(name) != value:
                table.clear()
            table[name] = value
        return self.parse(values)


class Part(Settings):
    """The settings of something that comes in kinds. Declaring a subclass with its own `kind` adds one.

    A file can only name a kind that the program has already imported, so it cannot run code.
    """

    kind: str

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(values, dict) or not cls.model_fields["kind"].is_required():
            return validate(values)
        kinds, kind = cls._kinds(), values.get("kind")
        named = [each for name, each in kinds if name == kind]
        if len({each.__module__ for each in named}) > 1:
            raise ValueError(
                f"{named[0].__module__} and {named[-1].__module__} both declare the kind {kind!r}"
            )
        if named:
            return named[-1].model_validate(values)
        known = ", ".join(name for name, _ in kinds) or "none yet"
        if kind is None:
            raise ValueError(f"the preset has no such part, so give its kind too, from: {known}")
        raise ValueError(f"there is no kind {kind!r}; use {known}, or import the file that declares it")

    @classmethod
    def _kinds(cls) -> list[tuple[str, type[Self]]]:
        name = cls.model_fields["kind"].default
        own = [(name, cls)] if "kind" in get_annotations(cls) and isinstance(name, str) else []
        return [*own, *(pair for subclass in cls.__subclasses__() for pair in subclass._kinds())]


def _in_sections(settings: type[Settings], name: str) -> list[str]:
    """For a name that was given without its section."""
    return [
        f"{section}.{found}"
        for section, field in settings.model_fields.items()
        if isinstance(kind := field.default_factory, type) and issubclass(kind, Settings)
        for found in get_close_matches(name, kind.model_fields, n=1, cutoff=0.8)
    ]


def flatten(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested tables into dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in tables.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def _setting_name(location: tuple[int | str, ...], values: Any) -> str:
    """Pydantic's location without the places in lists, which the user never typed."""
    names = []
    for step in location:
        if isinstance(values, dict):
            names.append(str(step))
            values = values.get(step)
    return ".".join(names)
