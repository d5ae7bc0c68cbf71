"""Transcripts in the shapes of OpenAI's transcription API."""

import math
import string
import zlib
from bisect import bisect_left
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import quote

from harken.transcript.channels import channel_tag, cues_in_turn, on_one_line, sides
from harken.transcript.formats import Format, all_words, render
from harken.transcript.transcript import Transcript

WARNING_HEADER = "X-Harken-Warning"

_MAX_HEADER_BYTES = 3000  # Proxies commonly allow 4 kB for all of a response's headers.
_UNESCAPED_HEADER_CHARACTERS = " " + string.punctuation.replace("%", "")


def verbose(transcript: Transcript, granularities: Collection[str], language: str | None) -> dict[str, Any]:
    return {
        "task": "transcribe",
        "language": transcript.language or language or "und",  # ISO 639's code for undetermined.
        "duration": transcript.seconds,
        "text": transcript.text,
        "untranscribed": _list_untranscribed(transcript),
        **build_timestamp_fields(transcript, granularities),
    }


def build_timestamp_fields(transcript: Transcript, granularities: Collection[str]) -> dict[str, Any]:
    return {
        **({"words": all_words(transcript)} if "word" in granularities else {}),
        **({"segments": _segments(transcript)} if "segment" in granularities else {}),
    }


def last_event(transcript: Transcript) -> dict[str, Any]:
    subtitles = {str(each): render(transcript, "", each) for each in (Format.SRT, Format.VTT)}
    return {
        "text": transcript.text,
        "words": all_words(transcript),
        "untranscribed": _list_untranscribed(transcript),
        **subtitles,
    }


def build_warning_field(transcript: Transcript, warnings: Iterable[str]) -> dict[str, str]:
    """Return `warning`, which joins `warnings` and the times of untranscribed speech, if there are any."""
    sentences = dict.fromkeys(filter(None, (*warnings, transcript.describe_untranscribed())))
    return {"warning": " ".join(sentences)} if sentences else {}


def encode_header_value(text: str) -> str:
    """Percent-encode `%` and all but printable ASCII. If that is too long, omit characters from the start."""
    escapes = [quote(character, _UNESCAPED_HEADER_CHARACTERS, errors="replace") for character in text]
    # The start is the file's name, which matters less than the cause that follows it.
    byte_count = sum(map(len, escapes))
    start_index = 0
    while byte_count > _MAX_HEADER_BYTES:
        byte_count -= len(escapes[start_index])
        start_index += 1
    return "".join(escapes[start_index:]).strip()


def _list_untranscribed(transcript: Transcript) -> list[dict[str, float]]:
    return [span._asdict() for span in transcript.untranscribed]


def _segments(transcript: Transcript) -> list[dict[str, Any]]:
    segments, by_channel = [], sides(transcript)
    for number, (channel, cue) in enumerate(cues_in_turn(by_channel)):
        text, words = channel_tag(channel) + on_one_line(cue), by_channel[channel].words
        first, last = (bisect_left(words, time, key=lambda word: word.start) for time in (cue.start, cue.end))
        log_probs = [math.log(max(word.confidence, 1e-3)) for word in words[first:last]]
        segments.append(
            {
                "id": number,
                "start": cue.start,
                "end": cue.end,
                "text": text,
                "avg_logprob": sum(log_probs) / max(len(log_probs), 1),
                "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
                # Typed clients need these, which describe Whisper's own windows.
                "seek": 0,
                "tokens": [],
                "temperature": 0.0,
                "no_speech_prob": 0.0,
            }
        )
    return segments
