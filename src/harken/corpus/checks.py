"""What can be found wrong with a corpus without decoding its audio."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harken.corpus.file_identity import identify_contents
from harken.corpus.utterance import UNMEASURED, Utterance

_SHORTEST_SECONDS = 0.1
_MAX_CHARACTERS_PER_SECOND = 30  # Fast speech has about 20.
_EXTRA_CHARACTERS = 10  # Allowed beyond that rate, for a short clip.
_RARE_COUNT, _RARE_SHARE = 10, 1e-3  # A character is rare if it is under both.

Findings = Iterator[tuple[Utterance, str]]


class RareCharacter(NamedTuple):
    character: str
    times: int
    place: str  # Of the first.


def unusable(utterances: Sequence[Utterance], longest: float) -> Findings:
    """Those that no vocabulary or frame rate would let a model learn from."""
    for utterance in utterances:
        if not utterance.text:
            yield utterance, "its transcript is empty"
        elif not _SHORTEST_SECONDS <= utterance.seconds <= longest:
            limits = f"{_SHORTEST_SECONDS} to {longest:g} s"
            cause = f"its duration is {utterance.seconds:g} s, and training takes {limits}"
            remedy = ". `harken align CORPUS --out DIR` cuts long recordings up"
            yield utterance, cause + remedy * (utterance.seconds > longest)


def repeats(utterances: Sequence[Utterance]) -> Findings:
    firsts: dict[object, Utterance] = {}
    for each in utterances:
        is_plain = each.offset is None and each.channel is None  # Then a large corpus is spared the tuples.
        first = firsts.setdefault(each.file if is_plain else (each.file, each.offset, each.channel), each)
        if first is not each:
            yield each, f"it is a duplicate of {first.place}"


def find_duplicates(utterances: Sequence[Utterance]) -> Findings:
    """Yield the utterances that repeat another's audio span, and any others that share an id."""
    repeated = list(repeats(utterances))
    yield from repeated
    repeated_ids = {id(utterance) for utterance, _ in repeated}
    distinct = [utterance for utterance in utterances if id(utterance) not in repeated_ids]
    id_counts = Counter(utterance.id for utterance in distinct)
    yield from ((utterance, "its id is a duplicate") for utterance in distinct if id_counts[utterance.id] > 1)


def find_overlong_texts(utterances: Sequence[Utterance]) -> Findings:
    for utterance in utterances:
        if len(utterance.text) > _EXTRA_CHARACTERS + _MAX_CHARACTERS_PER_SECOND * utterance.seconds:
            yield utterance, f"its text is too long for {utterance.seconds:.1f} s of audio"


def overlaps(train: Sequence[Utterance], dev: Sequence[Utterance]) -> Findings:
    """The dev utterances that share most of their audio with one for training."""
    for utterance, train_utterance in find_shared_audio(dev, train):
        yield utterance, f"it is in dev, and overlaps {train_utterance.place} in train"


def find_shared_audio(
    utterances: Sequence[Utterance], others: Sequence[Utterance]
) -> Iterator[tuple[Utterance, Utterance]]:
    """Yield each of `utterances` that shares audio with one of `others`, with the first such one.

    They share audio if their files have the same content, and over half of the shorter span is in both.
    """
    if not utterances or not others:
        return
    smaller, larger = sorted((utterances, others), key=len)
    content_ids = identify_contents(
        (utterance.file for utterance in smaller), (utterance.file for utterance in larger)
    )
    unmatched = defaultdict(list)
    for utterance in utterances:
        if content_id := content_ids.get(utterance.file):
            unmatched[content_id].append(utterance)
    for other in others:
        if (content_id := content_ids.get(other.file)) and content_id in unmatched:
            for utterance in unmatched.pop(content_id):
                if _share_audio(utterance, other):
                    yield utterance, other
                else:
                    unmatched[content_id].append(utterance)


def _share_audio(first: Utterance, second: Utterance) -> bool:
    if first.channel and second.channel and first.channel != second.channel:
        return False
    first_start = first.offset or 0
    second_start = second.offset or 0
    first_seconds = math.inf if first.seconds == UNMEASURED else first.seconds
    second_seconds = math.inf if second.seconds == UNMEASURED else second.seconds
    shared_end = min(first_start + first_seconds, second_start + second_seconds)
    return shared_end - max(first_start, second_start) > min(first_seconds, second_seconds) / 2


def rare_characters(utterances: Sequence[Utterance]) -> list[RareCharacter]:
    """Rarest first. They are often slips, and are too few to learn."""
    counts: Counter[str] = Counter()
    for utterance in utterances:
        counts.update(utterance.text)
    most = min(_RARE_COUNT, max(2, _RARE_SHARE * counts.total()))
    wanted, found = {sign for sign, count in counts.items() if count < most}, []
    for utterance in utterances:
        if signs := wanted.intersection(utterance.text):
            found += [RareCharacter(sign, counts[sign], utterance.place) for sign in sorted(signs)]
            wanted -= signs
    return sorted(found, key=lambda each: each.times)
