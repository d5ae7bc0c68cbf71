"""A transcript as ELAN's and Praat's tiers: one of phrases and one of words, for each channel."""

import mimetypes
import os
import re
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pympi

from harken.transcript.channels import channel_tag, on_one_line, sides
from harken.transcript.subtitles import cues
from harken.transcript.transcript import Transcript

_NOT_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

Interval = tuple[int, int, str]  # In milliseconds.


def elan_document(transcript: Transcript, audio: Path, folder: Path) -> str:
    """For a file in `folder`, from which ELAN finds the recording."""
    document = pympi.Eaf(author="harken")
    document.remove_tier("default")
    relative = (
        Path(os.path.relpath(audio, folder)) if audio.absolute().drive == folder.absolute().drive else audio
    )
    kind = mimetypes.guess_type(audio.name)[0] or "audio/*"
    document.add_linked_file(audio.absolute().as_uri(), _NOT_XML.sub("_", f"./{relative.as_posix()}"), kind)
    for name, intervals in _tiers(transcript).items():
        document.add_tier(name)
        for start, end, text in intervals:
            document.add_annotation(name, start, end, _NOT_XML.sub("", text))
    # ELAN numbers new annotations from this.
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    content = ElementTree.tostring(pympi.Elan.to_adocument(document), encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{content.strip()}\n'


def praat_text_grid(transcript: Transcript) -> str:
    tiers = _tiers(transcript)
    ends = [intervals[-1][1] / 1000 for intervals in tiers.values() if intervals]
    grid = pympi.TextGrid(xmax=max(transcript.seconds, 0.001, *ends))
    for name, intervals in tiers.items():
        tier = grid.add_tier(name)
        for start, end, text in intervals:
            tier.add_interval(start / 1000, end / 1000, text, check=False)
    with tempfile.TemporaryDirectory() as scratch:  # The library writes only to a file.
        grid.to_file(path := Path(scratch, "grid"))
        return path.read_text(encoding="utf-8")


def _tiers(transcript: Transcript) -> dict[str, list[Interval]]:
    tiers = {}
    for channel, side in sides(transcript).items():
        phrases = [(cue.start, cue.end, on_one_line(cue)) for cue in cues(side)]
        words = [(word.start, word.end, word.word) for word in side.words]
        for name, spans in (("text", phrases), ("words", words)):
            tiers[f"{name} {channel_tag(channel or transcript.channel)}".strip()] = _in_a_row(spans)
    return tiers


def _in_a_row(spans: list[tuple[float, float, str]]) -> list[Interval]:
    """Neither program allows intervals that are empty or overlap."""
    intervals, now = [], 0
    for start, end, text in spans:
        begins = max(now, round(start * 1000))
        now = max(begins + 1, round(end * 1000))
        intervals.append((begins, now, text))
    return intervals
