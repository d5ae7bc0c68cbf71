"""Reading the spoken text, speakers and times of SubRip and WebVTT files."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from harken.text.words import clean, join_texts
from harken.transcript.channels import CHANNEL_TAG
from harken.transcript.cue_parsing import Cue, parse_cues
from harken.transcript.speaker_labels import find_speaker_names, split_prefix
from harken.transcript.transcript import Annotation

_MARKUP = re.compile(
    r"</?(?:[ibusc]|v|em|strong|font|lang|ruby|span)(?:[. ][^<>]*)?>|<[\d:.]+>|<rt>[^<]*(?:</rt>)?",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"\n|<br ?/?>", re.IGNORECASE)
# SubRip borrows these from ASS and MicroDVD. The lookbehinds spare Windows paths.
_OVERRIDE_TAG = re.compile(r"\{\\[^{}]*\}|\{/?[ibu]\}|\{[yY]:[ibu]\}")
_ESCAPED_LINE_BREAK = re.compile(r"\\N|(?<!\b[A-Z]:)\\n")
_ESCAPED_SPACE = re.compile(r"(?<!\b[A-Z]:)\\h")
# `html.unescape` alone would also convert the start of "&notes".
_ENTITY = re.compile(r"&#?\w{1,32};")
_VOICE = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]+)>", re.IGNORECASE)
_TURN_MARKER = re.compile(r"^(?:[-–—](?: |(?=[^\W\d]))|>{2,3} ?)")
_TIME_TOLERANCE_SECONDS = 0.05
_MAX_ROLL_UP_ROWS = 4


def read_subtitles(path: Path) -> Iterator[Annotation]:
    """Yield an annotation for each cue. A cue with several speakers has none, since they share its times."""
    raw_cues = parse_cues(path)
    is_subrip = path.suffix.lower() == ".srt"
    cues = [cue._replace(rows=_remove_markup(cue.rows, is_subrip)) for cue in raw_cues]
    if _repeats_rows(cues):
        cues[1:] = [_drop_repeated_rows(previous, cue) for previous, cue in pairwise(cues)]
    elif _overlaps_next_cue(cues):
        cues[:-1] = [cue._replace(end=min(cue.end, following.start)) for cue, following in pairwise(cues)]
    voices = [{clean(html.unescape(name)) for name in _VOICE.findall(" ".join(cue.rows))} for cue in raw_cues]
    speaker_names = set() if any(voices) else find_speaker_names([cue.rows for cue in cues if cue.rows])
    for cue, speakers in zip(cues, voices, strict=True):
        rows = []
        for row in cue.rows:
            prefix, remainder = split_prefix(row)
            if prefix in speaker_names or prefix in speakers:
                speakers.add(prefix)
                row = remainder
            rows.append(row)
        text = join_texts(*rows)
        channel = None
        if match := CHANNEL_TAG.match(text):
            text = text[match.end() :]
            channel = int(match[1])
        speaker = speakers.pop() if len(speakers) == 1 else None
        yield Annotation(text, cue.start, cue.end, speaker, channel, cue.line_number)


def _remove_markup(rows: Sequence[str], is_subrip: bool) -> list[str]:
    # A second voice may start without a space.
    text = _MARKUP.sub("", _VOICE.sub("\n", "\n".join(rows)))
    if is_subrip:
        text = _OVERRIDE_TAG.sub("", text)
        text = _ESCAPED_SPACE.sub(" ", _ESCAPED_LINE_BREAK.sub("\n", text))
    plain_rows = []
    for row in _LINE_BREAK.split(text):
        row = clean(_ENTITY.sub(lambda match: html.unescape(match[0]), row))
        plain_rows.append(_TURN_MARKER.sub("", row))
    return [row for row in plain_rows if row]


def _repeats_rows(cues: Sequence[Cue]) -> bool:
    """Return whether these are roll-up captions, in which a cue starts with the last rows of the one before.

    Someone who says "No." twice also repeats a row, but adds no row to it and takes time to say it.
    """
    repeat_count = 0
    scroll_count = 0
    for previous, cue in pairwise(cues):
        repeated_row_count = _count_repeated_rows(previous, cue)
        if repeated_row_count and cue.start - previous.end <= 1:
            repeat_count += 1
            is_transition = cue.end - cue.start <= _TIME_TOLERANCE_SECONDS
            scroll_count += is_transition or repeated_row_count < len(cue.rows)
    return scroll_count >= max(2, len(cues) / 4) and repeat_count >= (len(cues) - 1) / 3


def _count_repeated_rows(previous: Cue, cue: Cue) -> int:
    """Return how many first rows of `cue` end `previous`, preferring a count that leaves a new row."""
    if cue.starts_with_blank_row and len(cue.rows) == 1:  # The row above has been cleared.
        return 0
    row_count = len(cue.rows)
    counts = [*range(min(row_count - 1, _MAX_ROLL_UP_ROWS), 0, -1), row_count]
    matches = [count for count in counts if previous.rows[-count:] == cue.rows[:count]]
    return matches[0] if matches else 0


def _drop_repeated_rows(previous: Cue, cue: Cue) -> Cue:
    return cue._replace(rows=cue.rows[_count_repeated_rows(previous, cue) :])


def _overlaps_next_cue(cues: Sequence[Cue]) -> bool:
    """Return whether each row is a cue that stays on screen until the second cue after it starts."""
    overlap_count = sum(
        first.start < second.start < third.start and abs(first.end - third.start) <= _TIME_TOLERANCE_SECONDS
        for first, second, third in zip(cues, cues[1:], cues[2:], strict=False)
    )
    return overlap_count >= max(2, (len(cues) - 2) / 2)
