"""Reading the tiers of ELAN and Praat."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pympi

from harken.errors import HarkenError
from harken.text.words import clean
from harken.transcript.textgrid_parsing import parse_interval_tiers
from harken.transcript.transcript import Annotation

_SCHEMA_LOCATION = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"

Tiers = dict[str, Callable[[], list[Annotation]]]  # Those that have text, by name.


def elan_tiers(path: Path, audio: Path) -> Tiers:
    document = pympi.Eaf()
    document.adocument[_SCHEMA_LOCATION] = ""  # The attribute is optional, but the parser requires it.
    pympi.Elan.parse_eaf(path, document, suppress_version_warning=True)
    # Each linked recording has its own time at the tiers' 0.
    origins = {
        clean(unquote(each.get("MEDIA_URL") or "").rpartition("/")[2]): int(each.get("TIME_ORIGIN") or 0)
        for each in document.media_descriptors
    }
    if len({*origins.values()}) > 1 and clean(audio.name) not in origins:
        raise HarkenError(
            f"{path} shifts its recordings by different times, and none is called {audio.name}."
        )
    origin = origins.get(clean(audio.name), max(origins.values(), default=0))

    positions = _number_subdivisions(document)

    def locate_annotation(identifier: str) -> tuple[tuple[str, str], list[int]]:
        """Return the time slots of the timed ancestor, and the position at each level below it."""
        sort_key: list[int] = []
        for _ in document.tiers:
            timed, dependent, *_ = document.tiers[document.annotations[identifier]]
            if identifier in timed:
                return timed[identifier][:2], sort_key
            if identifier not in positions:
                break
            sort_key.insert(0, positions[identifier])
            identifier = dependent[identifier][0]
        raise ValueError("its annotations refer to each other in a circle")

    def read(name: str) -> list[Annotation]:
        """Annotations that share their parent's times, such as its words, become one."""
        timed, dependent, attributes, _ = document.tiers[name]
        entries = [
            (*locate_annotation(identifier), entry[2 if timed else 1])
            for identifier, entry in (timed | dependent).items()
        ]
        texts: dict[tuple[str, str], list[str]] = {}
        for slots, _, text in sorted(entries, key=lambda entry: entry[1]):
            texts.setdefault(slots, []).append(text)
        found = []
        for slots, parts in texts.items():
            start, end = (document.timeslots[slot] for slot in slots)
            if start is None or end is None:
                raise HarkenError(
                    f"{path}: {parts[0]!r} in tier {name!r} has no times. Choose its parent tier."
                )
            speaker = attributes.get("PARTICIPANT") or None
            found.append(
                Annotation(clean(" ".join(parts)), (origin + start) / 1000, (origin + end) / 1000, speaker)
            )
        return found

    return {
        name: partial(read, name)
        for name, (timed, dependent, *_) in document.tiers.items()
        if any(entry[2].strip() for entry in timed.values())
        or any(entry[1].strip() for entry in dependent.values())
    }


def _number_subdivisions(document: pympi.Eaf) -> dict[str, int]:
    """Return the position of each dependent annotation among its siblings, by PREVIOUS_ANNOTATION."""
    positions: dict[str, int] = {}
    for _, dependent, *_ in document.tiers.values():
        successors = defaultdict(list)
        for identifier, (_, _, previous, _) in dependent.items():
            successors[previous if previous in dependent else None].append(identifier)
        stack = successors[None][::-1]
        while stack:
            identifier = stack.pop()
            positions[identifier] = len(positions)
            stack += successors[identifier][::-1]
    return positions


def praat_tiers(path: Path) -> Tiers:
    tiers = [tier for tier in parse_interval_tiers(path) if any(clean(text) for *_, text in tier.intervals)]

    def read_tier(name: str) -> list[Annotation]:
        """Tiers may share a name. A grid may start before its recording does."""
        return [
            Annotation(clean(text), max(start, 0), max(end, 0))
            for tier in tiers
            if tier.name == name
            for start, end, text in tier.intervals
        ]

    return {tier.name: partial(read_tier, tier.name) for tier in tiers}
