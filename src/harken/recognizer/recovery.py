"""Decoding again the parts of a segment whose text is missing or suspect.

A suspect range is first decoded alone, with its own gain and language. If that confirms the suspicion, the
rest of the segment is also decoded alone, and the parts replace the first result. Each sample then belongs to
exactly one result, so inexact word times cannot duplicate or drop a word.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import torch

from harken.audio.pauses import SoundCheck
from harken.corpus.batches import Padded
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.coverage import (
    find_remaining_ranges,
    find_uncovered_speech,
)
from harken.recognizer.encoding import encode_batch, plan_batches
from harken.recognizer.segment_decoding import SegmentDecoder, Split
from harken.recognizer.segments import AudioSegment, SegmentResult, StepRange
from harken.recognizer.suspects import Suspects, find_suspects

_MAX_DEPTH = 3
_MIN_LENGTH_RATIO = 0.9  # Parts with less text than this fraction of the first result have lost some.

Results = list[SegmentResult]  # Those of one segment's parts.


@torch.inference_mode()
def recognize_batch(
    model: Model, segments: Sequence[AudioSegment], encoded: Padded, search: SearchConfig, aids: Aids
) -> None:
    """Append the results of `segments` to their recordings, given their encoder output."""
    result_lists = _recognize_encoded(SegmentDecoder(model, search, aids), segments, encoded, depth=0)
    for segment, results in zip(segments, result_lists, strict=True):
        segment.recording.results += results


def _recognize_encoded(
    decoder: SegmentDecoder, segments: Sequence[AudioSegment], encoded: Padded, depth: int
) -> list[Results]:
    splits: dict[int, list[StepRange]] = {}
    first_results: dict[int, SegmentResult] = {}
    suspects: dict[int, Suspects] = {}
    for row, outcome in enumerate(decoder.decode_batch(segments, encoded)):
        if isinstance(outcome, Split):
            splits[row] = outcome.ranges
            continue
        segment = segments[row]
        gaps = find_uncovered_speech(segment.speech_probs, segment.start, outcome.words)
        first_results[row] = outcome._replace(untranscribed=tuple(map(segment.get_time_span, gaps)))
        if depth < _MAX_DEPTH and (
            found := find_suspects(decoder.model, decoder.search, segment, outcome.words, gaps)
        ):
            suspects[row] = found

    results = {row: [result] for row, result in first_results.items()}
    results |= _recognize_ranges(decoder, segments, splits, depth)
    suspect_ranges = {row: found.ranges for row, found in suspects.items()}
    retries = _recognize_ranges(decoder, segments, suspect_ranges, depth + 1, is_retry=True)
    remaining_ranges = {
        row: find_remaining_ranges(segments[row], found.ranges, first_results[row].words)
        for row, found in suspects.items()
        if found.is_confirmed_by(retries[row])
    }
    for row, remainder in _recognize_ranges(decoder, segments, remaining_ranges, depth + 1).items():
        parts = retries[row] + remainder
        has_lost_text = _count_characters(parts) < _MIN_LENGTH_RATIO * _count_characters(results[row])
        if suspects[row].may_shorten_text or not has_lost_text:
            results[row] = parts
    return [results[row] for row in range(len(segments))]


def _recognize_ranges(
    decoder: SegmentDecoder,
    segments: Sequence[AudioSegment],
    ranges_by_row: Mapping[int, Sequence[StepRange]],
    depth: int,
    is_retry: bool = False,
) -> dict[int, Results]:
    """Decode the ranges of all rows in shared batches, and return each row's results."""
    model = decoder.model
    parts: list[AudioSegment] = []
    part_rows: list[int] = []
    for row, ranges in ranges_by_row.items():
        for steps in ranges:
            part = segments[row].extract_range(steps, model.config.features)
            if model.output_length(len(part.features)) > 0 and SoundCheck(part.samples).may_hold_speech:
                parts.append(part._replace(is_retry=is_retry))
                part_rows.append(row)
    results: dict[int, Results] = {row: [] for row in ranges_by_row}
    for indices in plan_batches(model, parts, decoder.search):
        batch = [parts[index] for index in indices]
        result_lists = _recognize_encoded(decoder, batch, encode_batch(model, batch), depth)
        for index, part_results in zip(indices, result_lists, strict=True):
            results[part_rows[index]] += part_results
    return results


def _count_characters(results: Results) -> int:
    return sum(len(word.word) for word in chain.from_iterable(result.words for result in results))
