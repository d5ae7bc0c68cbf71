"""Passes over the corpus that find where its words begin, for splicing."""

from collections.abc import Sequence
from contextlib import suppress

from harken.display import Display
from harken.model.model import Model
from harken.training.data import TrainingData, Unusable
from harken.training.splicing import Cuts, find_cuts
from harken.training.team import Team

_FIRST_EPOCH = 8
_LAST_PROGRESS = 0.7  # Later than this, better cuts would not repay the time that finding them takes.


def is_time_to_find_words(epoch: int, progress: float) -> bool:
    """Before epochs 8, 16, 32 and so on, counted from 0."""
    return epoch >= _FIRST_EPOCH and epoch.bit_count() == 1 and progress < _LAST_PROGRESS


def find_words(
    model: Model, data: TrainingData, team: Team, display: Display, interrupts: Sequence[int] = ()
) -> bool:
    """Give the data new cuts. False, with nothing changed, if any process is interrupted."""
    if not data.fits_cache:  # Workers may have filled it since this process counted its room.
        data.cache.stop_filling()

    def in_batch(batch: list[int]) -> list[tuple[int, Cuts | None]] | None:
        if interrupts:
            return None
        read = {}
        for index in batch:
            with suppress(Unusable):  # Loading names it, in a way that all the processes hear of.
                read[index] = data.read(data.utterances[index])[0]
        if not read:
            return []
        texts = [data.utterances[index].text for index in read]
        return [*zip(read, find_cuts(model, data.padded([*read.values()]), texts), strict=True)]

    batches = [[each.utterance for each in batch] for batch in data.plan(0)]
    found = team.share_out(lambda mine: [*map(in_batch, display.track(mine, "Finding words"))], batches)
    if None in found:
        return False
    by_index = {index: cuts for batch in found for index, cuts in batch or () if cuts}
    data.use_cuts([*map(by_index.get, range(len(data.utterances)))])
    display.say(f"Found the words of {len(by_index):,} of {len(data.utterances):,} utterances, for splicing.")
    return True
