"""Timed text from a file of any kind, and choosing among its tiers."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harken.errors import HarkenError
from harken.text.words import clean
from harken.transcript.channels import CHANNEL_TAG
from harken.transcript.subtitle_reading import read_subtitles
from harken.transcript.tier_reading import Tiers, elan_tiers, praat_tiers
from harken.transcript.transcript import Annotation

ANNOTATION_SUFFIXES = (".eaf", ".textgrid", ".srt", ".vtt")  # Likeliest to have been corrected first.


class TierChoice(HarkenError):
    """The user has to say which tiers hold the speech."""


def read_annotations(
    path: Path, tiers: Sequence[str] = (), audio: Path | None = None, seen: set[str] | None = None
) -> list[Annotation]:
    """Those that have text, in order of time. `seen` gains the names of the tiers that have any."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".srt", ".vtt"):
            found = [*read_subtitles(path)]
        else:
            available = elan_tiers(path, audio or path) if suffix == ".eaf" else praat_tiers(path)
            if seen is not None:
                seen.update(available)
            found = _choose(available, tiers, path)
    except HarkenError:
        raise
    except Exception as error:  # The library raises bare exceptions.
        cause = getattr(error, "strerror", None) or str(error) or "it ends too soon"
        cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
        raise HarkenError(
            f"Cannot read {path}: it is damaged or is not a {path.suffix} file ({cause})."
        ) from None
    return sorted((each for each in found if each.text), key=lambda each: each.start)


def is_tier(name: str, asked: str) -> bool:
    names = clean(name), clean(CHANNEL_TAG.sub("", name))
    return any(each == clean(asked) or fnmatchcase(each, clean(asked)) for each in names)


def _choose(tiers: Tiers, wanted: Sequence[str], path: Path) -> list[Annotation]:
    names = [name for name in tiers if not wanted or any(is_tier(name, asked) for asked in wanted)]
    if tiers and (not names or (len(names) > 1 and not wanted)):
        lack = f"has no tier {' or '.join(map(repr, wanted))} with text" if wanted else "has several tiers"
        raise TierChoice(
            f"{path} {lack}. Give --tier for each that holds the speech: {', '.join(map(repr, tiers))}."
        )
    found = []
    for name in names:
        label = CHANNEL_TAG.search(name)
        channel, speaker = int(label[1]) if label else None, name if len(names) > 1 else None
        found += [each._replace(channel=channel, speaker=each.speaker or speaker) for each in tiers[name]()]
    return found
