"""Splitting a dev set off a corpus, and drawing samples of one."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice

from harken.corpus.checks import overlaps
from harken.corpus.fingerprints import SplitRecord, get_recording_name, hash_key
from harken.corpus.utterance import Utterance, total_seconds
from harken.errors import HarkenError
from harken.text.words import split_words

_DEV_HASH_LIMIT = 2**64 // 10  # A key is a dev key if its hash is lower, as one in ten is.
_MAX_DEV_FRACTION = 0.25  # Of the corpus's duration, which one speaker or recording may dominate.
_MAX_DEV_SECONDS = 7200  # No speaker or recording is added after this total.
_MAX_GROUP_SECONDS = 1800  # Of a speaker or recording that is held out whole.
_MIN_DEV_FRACTION = 0.04  # Of the utterances, until that is _MIN_UTTERANCE_COUNT.
# The smallest sample whose error rate is worth reporting.
_MIN_UTTERANCE_COUNT = 20
_MIN_WORD_COUNT = 200
_MOST_DRAWN = 20_000


def split_off_dev(
    utterances: Sequence[Utterance], source_record: SplitRecord | None = None
) -> tuple[list[Utterance], list[Utterance]]:
    """Return train and dev, each in corpus order. There must be at least two `utterances`.

    `source_record` is the starting model's. It overrides the hashes: that model's dev utterances stay in
    dev, and its training utterances never enter dev.
    """
    min_count = min(max(1, int(_MIN_DEV_FRACTION * len(utterances))), _MIN_UTTERANCE_COUNT)
    dev = _select_by_hash(utterances, min_count)
    if source_record is not None:
        dev = _apply_source_record(utterances, dev, source_record, min_count)
    train, dev = _partition(utterances, dev)
    # Audio that is listed twice, under different speakers or times, may have been put on both sides.
    overlapping_ids = {id(utterance) for utterance, _ in overlaps(train, dev)}
    disjoint_dev = [utterance for utterance in dev if id(utterance) not in overlapping_ids]
    return _partition(utterances, disjoint_dev or dev)


def _select_by_hash(utterances: Sequence[Utterance], min_count: int) -> list[Utterance]:
    """Hold out the speakers with a dev key. Below `min_count`, add such recordings, then such segments.

    Groups are taken in hash order, so that at _MAX_DEV_SECONDS a growing corpus only moves them to train.
    """
    max_seconds = _MAX_DEV_FRACTION * total_seconds(utterances)
    dev: list[Utterance] = []
    dev_seconds = 0.0
    remaining = utterances
    for get_key in (_get_speaker_key, get_recording_name, _get_segment_key):
        for group in _group_by_dev_key(remaining, get_key):
            if dev_seconds >= _MAX_DEV_SECONDS:
                break
            group_seconds = total_seconds(group)
            if group_seconds <= _MAX_GROUP_SECONDS and dev_seconds + group_seconds <= max_seconds:
                dev += group
                dev_seconds += group_seconds
        if len(dev) >= min_count:
            return dev
        remaining, _ = _partition(utterances, dev)
    return dev + _sort_by_hash(remaining)[: min_count - len(dev)]


def _apply_source_record(
    utterances: Sequence[Utterance], dev: list[Utterance], record: SplitRecord, min_count: int
) -> list[Utterance]:
    source_dev = [
        utterance for utterance in utterances if utterance in record.dev and utterance not in record.train
    ]
    if len(source_dev) > len(utterances) / 2:  # The user means to train on the starting model's dev set.
        source_dev = _select_by_hash(source_dev, min_count)
    if not source_dev or record.is_complete:
        untrained_dev = [utterance for utterance in dev if utterance not in record.train]
        remaining, dev = _partition(utterances, source_dev + untrained_dev)
    else:  # The starting model may have trained on any other utterance.
        remaining, dev = _partition(utterances, source_dev)
        min_count = 0
    if len(dev) < min_count:
        untrained = (utterance for utterance in _sort_by_hash(remaining) if utterance not in record.train)
        # At least half of the new utterances are left for training.
        candidates = list(islice(untrained, 2 * (min_count - len(dev))))
        dev += candidates[: len(candidates) // 2]
        dev = dev or candidates
    if not dev:
        raise HarkenError(
            "The starting model has trained on every utterance of this corpus, so none can be dev."
            " Give --dev with speech that it has not trained on, such as its own dev set."
        )
    return dev[: len(utterances) - 1]


def _get_speaker_key(utterance: Utterance) -> str:
    return utterance.speaker or get_recording_name(utterance)


def _get_segment_key(utterance: Utterance) -> str:
    name = get_recording_name(utterance)
    return name if utterance.offset is None else f"{name}@{utterance.offset:.0f}"


def _group_by_dev_key(
    utterances: Sequence[Utterance], get_key: Callable[[Utterance], str]
) -> list[list[Utterance]]:
    """Return the groups whose key hashes below _DEV_HASH_LIMIT, lowest first."""
    groups = defaultdict(list)
    for utterance in utterances:
        if (key_hash := hash_key(get_key(utterance))) < _DEV_HASH_LIMIT:
            groups[key_hash].append(utterance)
    return [groups[key_hash] for key_hash in sorted(groups)]


def _sort_by_hash(utterances: Sequence[Utterance]) -> list[Utterance]:
    def compute_rank(utterance: Utterance) -> tuple[int, int]:
        # The duration orders recordings that have the same name in different directories.
        return hash_key(_get_segment_key(utterance)), hash_key(f"{utterance.seconds:.2f}")

    return sorted(utterances, key=compute_rank)


def _partition(
    utterances: Sequence[Utterance], dev: Sequence[Utterance]
) -> tuple[list[Utterance], list[Utterance]]:
    dev_ids = set(map(id, dev))
    return (
        [utterance for utterance in utterances if id(utterance) not in dev_ids],
        [utterance for utterance in utterances if id(utterance) in dev_ids],
    )


def sample_for_scoring(utterances: Sequence[Utterance], seconds: float) -> list[Utterance]:
    """Return a fixed, uniform random sample of about `seconds`, in corpus order.

    It is longer if that is needed to reach _MIN_UTTERANCE_COUNT utterances and _MIN_WORD_COUNT words.
    """
    indices: list[int] = []
    word_count = 0
    for index in random.Random(0).sample(range(len(utterances)), len(utterances)):
        if seconds <= 0 and len(indices) >= _MIN_UTTERANCE_COUNT and word_count >= _MIN_WORD_COUNT:
            break
        indices.append(index)
        seconds -= utterances[index].seconds
        word_count += len(split_words(utterances[index].text))
    return [utterances[index] for index in sorted(indices)]


def sample_up_to(utterances: Sequence[Utterance], seconds: float) -> list[Utterance]:
    """The same random utterances each time, at least one, in their order in the corpus."""
    places = random.Random(0).sample(range(len(utterances)), min(len(utterances), _MOST_DRAWN))
    chosen = set(map(id, fill_duration([[utterances[place]] for place in places], seconds)))
    return [utterances[place] for place in sorted(places) if id(utterances[place]) in chosen] or [
        *utterances[:1]
    ]


def fill_duration(groups: list[list[Utterance]], seconds: float) -> list[Utterance]:
    """Return the utterances of each group, in order, that still fits within `seconds` in total."""
    chosen = []
    for group in groups:
        if group[0].seconds <= seconds and (length := total_seconds(group)) <= seconds:
            chosen += group
            seconds -= length
    return chosen
