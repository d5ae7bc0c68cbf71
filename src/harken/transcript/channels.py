"""Transcripts of a recording whose channels carry different speech."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from harken.text.words import join_texts
from harken.transcript.subtitles import cues
from harken.transcript.transcript import Alternative, Segment, Transcript

CHANNEL_TAG = re.compile(r"\[channel ([1-9]\d?)\] ?")


def channel_tag(channel: int | None) -> str:
    return f"[channel {channel}] " if channel else ""


def sides(transcript: Transcript) -> Mapping[int | None, Transcript]:
    """The transcript of each channel, or else the whole under None."""
    return dict(transcript.channels.items()) or {None: transcript}


def cues_in_turn(channels: Mapping[int | None, Transcript]) -> list[tuple[int | None, Segment]]:
    labelled = [(channel, cue) for channel, transcript in channels.items() for cue in cues(transcript)]
    return sorted(labelled, key=lambda pair: pair[1].start)


def on_one_line(cue: Segment) -> str:
    return join_texts(*cue.text.split("\n"))


def combine(channels: Mapping[int, Transcript]) -> Transcript:
    """One text with a label on each turn, unless only one channel turns out to have words."""
    spoken = {channel: transcript for channel, transcript in channels.items() if transcript.text}
    number, first = next(iter((spoken or channels).items()))
    untranscribed = tuple(sorted(span for side in channels.values() for span in side.untranscribed))
    if len(spoken) < 2:
        return replace(first, channel=number or None, untranscribed=untranscribed)
    turns = groupby(cues_in_turn(dict(spoken.items())), key=lambda pair: pair[0])
    text = " ".join(
        channel_tag(channel) + join_texts(*(on_one_line(cue) for _, cue in turn)) for channel, turn in turns
    )
    return Transcript(
        (Alternative(text, sum(each.alternatives[0].score for each in spoken.values())),),
        first.seconds,
        words=(
            *sorted((word for each in spoken.values() for word in each.words), key=lambda word: word.start),
        ),
        language=first.language,
        channels=spoken,
        untranscribed=untranscribed,
    )
