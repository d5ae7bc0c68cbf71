"""A transcript as the content of a file."""

import html
import json
import re
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

from harken.transcript.channels import channel_tag, cues_in_turn, sides
from harken.transcript.transcript import Transcript, Word


class Format(StrEnum):
    TXT = "txt"
    JSON = "json"
    SRT = "srt"
    VTT = "vtt"
    CTM = "ctm"
    EAF = "eaf"
    TEXTGRID = "TextGrid"

    @property
    def can_be_joined(self) -> bool:
        """Whether several recordings fit in one file."""
        return self in (Format.TXT, Format.JSON, Format.CTM)


def render(
    transcript: Transcript,
    audio: str,
    output_format: Format,
    folder: Path = Path(),
    recording_id: str | None = None,
) -> str:
    """Whole lines, each with its line feed, for a file in `folder`.

    `recording_id` is the first field of CTM, by default the stem of `audio`.
    """
    if output_format == Format.TXT:
        return transcript.text + "\n"
    if output_format == Format.JSON:
        return json.dumps({"audio": audio, **_fields(transcript)}, ensure_ascii=False) + "\n"
    if output_format == Format.CTM:
        name = recording_id or escape_ctm_id(Path(audio).stem)
        return "".join(
            f"{name} {channel or transcript.channel or 1}"
            f" {start:.3f} {end - start:.3f} {_one_field(word)} {confidence:.3f}\n"
            for channel, side in sides(transcript).items()
            for word, start, end, confidence in side.words
        )
    if output_format in (Format.EAF, Format.TEXTGRID):
        from harken.transcript.tiers import elan_document, praat_text_grid

        is_elan = output_format == Format.EAF
        return elan_document(transcript, Path(audio), folder) if is_elan else praat_text_grid(transcript)
    cues = [
        (channel_tag(channel) + text, start, end)
        for channel, (text, start, end) in cues_in_turn(sides(transcript))
    ]
    if output_format == Format.VTT:
        return "WEBVTT\n\n" + "".join(
            f"{_time(start, '.')} --> {_time(end, '.')}\n{html.escape(text, quote=False)}\n\n"
            for text, start, end in cues
        )
    return "".join(
        f"{number}\n{_time(start, ',')} --> {_time(end, ',')}\n{_without_markup(text)}\n\n"
        for number, (text, start, end) in enumerate(cues, 1)
    )


def word_fields(words: Iterable[Word], channel: int | None = None) -> list[dict[str, Any]]:
    return [word._asdict() | ({"channel": channel} if channel else {}) for word in words]


def all_words(transcript: Transcript) -> list[dict[str, Any]]:
    words = [word for channel, side in sides(transcript).items() for word in word_fields(side.words, channel)]
    return sorted(words, key=lambda word: word["start"])


def _fields(transcript: Transcript) -> dict[str, Any]:
    channels = [{"channel": channel, **_fields(side)} for channel, side in transcript.channels.items()]
    return {
        "text": transcript.text,
        "language": transcript.language,
        "words": all_words(transcript),
        "alternatives": [alternative._asdict() for alternative in transcript.alternatives],
        "untranscribed": [span._asdict() for span in transcript.untranscribed],
        **({"channels": channels} if channels else {}),
    }


def escape_ctm_id(recording_id: str) -> str:
    """Replace white space, which separates fields, and a leading ";;", which starts a comment."""
    return re.sub("^;;", "__", _one_field(recording_id))


def _one_field(text: str) -> str:
    return re.sub(r"\s", "_", text)


def _without_markup(text: str) -> str:
    """SubRip has no escapes, so an invisible word joiner breaks up whatever a player might obey."""
    return re.sub(r"[<{\\]|--(?=>)|&(?=#?\w+;)", "\\g<0>\u2060", text)


def _time(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
