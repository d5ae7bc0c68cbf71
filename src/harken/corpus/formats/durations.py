"""Finding the lines of a manifest whose duration is shorter than their file, without opening every file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harken.audio.reading import read_header
from harken.corpus.formats.fields import Row
from harken.corpus.utterance import UNMEASURED, Utterance
from harken.display import Display, counted
from harken.errors import HarkenError

_SAMPLE_SIZE = 100
_TOLERANCE_SECONDS = 0.25  # Covers rounding to one decimal, and a codec's padding.
_INTEGER_TOLERANCE_SECONDS = 1.0  # If all durations are whole seconds, they may be rounded down.


def apply_stated_durations(rows: list[Row], file_sizes: Sequence[int], display: Display) -> None:
    """Give an offset of 0 to each row that has none and whose file outlasts its duration, as NeMo does.

    Headers are read for an evenly spaced sample of the rows, and for those with the most bytes beyond what
    their duration explains. If any of those files is too long, all headers are read.
    """
    row_indices = []
    utterances = []
    for index, row in enumerate(rows):
        entry = row.entry
        if isinstance(entry, Utterance) and entry.offset is None and entry.seconds != UNMEASURED:
            row_indices.append(index)
            utterances.append(entry)
    if not utterances:
        return
    durations = np.array([utterance.seconds for utterance in utterances])
    sizes = np.asarray(file_sizes)[row_indices]
    tolerance = _TOLERANCE_SECONDS if (durations % 1).any() else _INTEGER_TOLERANCE_SECONDS
    excess_bytes = sizes - np.median(sizes / durations) * durations
    sample_indices = {
        *np.argsort(excess_bytes)[-_SAMPLE_SIZE:].tolist(),
        *range(0, len(utterances), len(utterances) // _SAMPLE_SIZE + 1),
    }
    if all(_measure_excess(utterances[index]) < tolerance for index in sample_indices):
        return
    shortened = []
    for index, utterance in zip(row_indices, display.track(utterances, "Checking durations"), strict=True):
        if _measure_excess(utterance) >= tolerance:
            rows[index] = rows[index]._replace(entry=replace(utterance, offset=0.0))
            shortened.append(utterance)
    first = shortened[0]
    display.warn(
        f"{first.place}: its duration is {first.seconds:g} s and the file has"
        f" {first.seconds + _measure_excess(first):.2f} s, so only the first {first.seconds:g} s are read."
        f" This applies to {counted(len(shortened), 'line')}. To read a whole file, remove its duration."
    )


def _measure_excess(utterance: Utterance) -> float:
    try:
        return round(read_header(utterance.audio).seconds - utterance.seconds, 6)
    except HarkenError:
        return 0  # The file is reported when it is decoded.
