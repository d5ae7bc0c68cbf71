"""Telling a speaker's name before a colon from a sentence that contains a colon."""

from collections import Counter
from collections.abc import Sequence

import regex

# The colon of 10:30, or of a long vowel as in ce:mo'o, has no space after it.
_PREFIX = regex.compile(r"([^\s:：\[<][^:：!?;。，\"“]{0,39}?) ?(?::(?:\s+|$)|：\s*)")
_NAME_WORD = r"\p{Lu}[\p{L}\p{M}\d_.'’-]*"
_NAME_PARTICLE = r"van|von|der|den|de|del|di|da|dos|la|le|al|bin"
_NAME = regex.compile(rf"{_NAME_WORD}(?:,? (?:{_NAME_WORD}|{_NAME_PARTICLE}|#?\d+)){{0,3}}(?: \([^()]+\))?")
_NUMBERED_SPEAKER = regex.compile(r"(?i)(?:speaker|spk)[ _]?(?:\d+|[a-z])")
# Words that are read aloud before a colon.
_HEADING = regex.compile(
    r"(?i)(?:the|note|warning|caution|attention|remember|reminder|important|tip|hint|example|question|answer"
    r"|problem|solution|result|summary|listen|look|first|second|third|next|finally|again|one|two|three"
    r"|step|chapter|part|section|lesson|rule|number|day|option|figure|table|episode)\b"
)
_MIN_LABELED_FRACTION = 0.5


def split_prefix(row: str) -> tuple[str, str]:
    """Return the short text before a colon at the start of `row`, or "", and the rest of the row."""
    match = _PREFIX.match(row)
    return (match[1], row[match.end() :]) if match else ("", row)


def find_speaker_names(cues: Sequence[Sequence[str]]) -> set[str]:
    """Return the prefixes that name speakers, given the rows of each cue of one file.

    A name alone is weak evidence, since a title looks the same. A file that labels its speakers does so
    from its first cue or in most cues, and repeats the labels.
    """
    prefixes_by_cue = [{_get_candidate(row) for row in rows} - {""} for rows in cues]
    counts = Counter(prefix for prefixes in prefixes_by_cue for prefix in prefixes)
    names = {prefix for prefix in counts if _NAME.fullmatch(prefix)}
    repeated = {prefix for prefix, count in counts.items() if count > 1}
    full_names = {name for name in names if " " in name}

    speakers = {prefix for prefix in counts if _NUMBERED_SPEAKER.fullmatch(prefix)}
    # Captions for the deaf put names in capitals, and only where the speaker is not visible.
    capitalized = {name for name in names if name.isupper() and len(name) > 1}
    is_mixed_case = not all(row.isupper() for rows in cues for row in rows)
    is_lone_acronym = sum(counts[name] for name in capitalized) == 1 and not capitalized & full_names
    if is_mixed_case and not is_lone_acronym:
        speakers |= capitalized
    if _is_labeled_mostly_with(names, prefixes_by_cue) and (
        len(names) > 1 or names & (repeated | full_names)
    ):
        speakers |= names
    elif any(prefixes & names for prefixes in prefixes_by_cue[:1]):
        speakers |= names & (repeated | full_names)
        if speakers:
            speakers |= prefixes_by_cue[0] & names
    # Account names and names in scripts without capitals have no shape to go by.
    if _is_labeled_mostly_with(repeated, prefixes_by_cue) and sum(counts[prefix] for prefix in repeated) > 2:
        speakers |= repeated
    return speakers


def _get_candidate(row: str) -> str:
    prefix, _ = split_prefix(row)
    return "" if _HEADING.match(prefix) else prefix


def _is_labeled_mostly_with(labels: set[str], prefixes_by_cue: Sequence[set[str]]) -> bool:
    labeled_count = sum(bool(prefixes & labels) for prefixes in prefixes_by_cue)
    return labeled_count >= _MIN_LABELED_FRACTION * len(prefixes_by_cue)
