"""The dev split of runs whose run.json has no `split_version`. It is needed only to resume them."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from harken.corpus.split import fill_duration
from harken.corpus.utterance import Utterance, total_seconds

_MAX_DEV_FRACTION = 0.1
_MAX_DEV_SECONDS = 600
_MIN_SPEAKER_COUNT = 10


def split_off_dev_version_1(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """Return train and dev, exactly as a run with split version 1 had them."""
    cap = min(_MAX_DEV_FRACTION * total_seconds(utterances), _MAX_DEV_SECONDS)
    speakers = _shuffle_groups(utterances, lambda utterance: utterance.speaker)
    recordings = _shuffle_groups(utterances, lambda utterance: str(utterance.file))
    dev = fill_duration(speakers, cap) if len(speakers) >= _MIN_SPEAKER_COUNT else []
    dev_recordings = {utterance.file for utterance in dev}
    shares_recordings = sum(utterance.file in dev_recordings for utterance in utterances) > len(dev)
    if total_seconds(dev) < cap / 2 or shares_recordings:
        dev = fill_duration(recordings, cap)
    if not dev:
        shortest = min(recordings, key=total_seconds)
        dev = fill_duration([[utterance] for utterance in shortest], cap) or shortest[:1]
    held_out = set(map(id, dev))
    return (
        [utterance for utterance in utterances if id(utterance) not in held_out],
        [utterance for utterance in utterances if id(utterance) in held_out],
    )


def _shuffle_groups(
    utterances: Sequence[Utterance], key: Callable[[Utterance], Hashable]
) -> list[list[Utterance]]:
    by_key = defaultdict(list)
    for utterance in utterances:
        by_key[key(utterance)].append(utterance)
    groups = list(by_key.values())
    random.Random(0).shuffle(groups)
    return groups
