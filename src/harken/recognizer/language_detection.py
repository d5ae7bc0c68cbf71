"""Language identification for each passage of a recording, with a decoder that predicts a language token."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import torch
from torch import Tensor

from harken.audio.voice_activity import STEP_SECONDS, has_clear_speech
from harken.corpus.batches import Padded
from harken.model.model import Model
from harken.recognizer.coverage import find_passages
from harken.recognizer.segments import AudioSegment, Recording, StepRange

_FRAMES_PER_PASSAGE = 128  # Sampled evenly from the encoder output, so that all passages form one batch.
# The encoder mixes the neighbors' language into a passage's frames, so even a true change can score low.
_CUT_PROBABILITY = 0.4  # For the most probable language.
_EXPECTED_CUT_PROBABILITY = 0.25  # For one that the recording has, or English, the commonest second language.
_RULED_OUT_PROBABILITY = 0.02  # For the segment's language.
# The log prior of a language that the recording already has: the first value for one second of speech,
# falling with the square root of the duration to the second.
_SHORT_SEGMENT_PRIOR, _LONG_SEGMENT_PRIOR = 5.0, 2.0
_MIN_RELIABLE_SECONDS = 2


def choose_language(
    model: Model,
    segment: AudioSegment,
    log_probs: Tensor,  # (languages,)
) -> str:
    """Return the most probable language of `segment`, and add it to its recording's if it is reliable."""
    known_languages = segment.recording.languages
    prior = max(_LONG_SEGMENT_PRIOR, _SHORT_SEGMENT_PRIOR / math.sqrt(max(segment.speech_seconds, 0.5)))
    scores = dict(zip(model.attention.prompt.languages, log_probs.tolist(), strict=True))
    for language in known_languages:
        scores[language] += prior
    language = max(scores, key=scores.__getitem__)
    if has_clear_speech(segment.speech_probs) and (
        not known_languages or segment.speech_seconds >= _MIN_RELIABLE_SECONDS
    ):
        known_languages.add(language)
    return language


def split_by_language(
    model: Model,
    segments: Sequence[AudioSegment],
    encoded: Padded,
    segment_log_probs: Tensor,  # (segments, languages)
) -> list[list[StepRange]]:
    """Return each segment's ranges of one language, or no ranges if it has only one.

    The decoder attends to the encoder frames of one passage at a time, so the encoder does not run again.
    """
    passage_lists = [find_passages(segment) for segment in segments]
    passage_frames = []
    for row, passages in enumerate(passage_lists):
        for steps in passages:
            first, last = (step * STEP_SECONDS / model.config.frame_seconds for step in steps)
            indices = torch.linspace(first, last - 1, _FRAMES_PER_PASSAGE, device=model.device).long()
            passage_frames.append(encoded.values[row, indices.clamp(max=encoded.values.size(1) - 1)])
    if not passage_frames:
        return passage_lists
    lengths = encoded.lengths.new_full((len(passage_frames),), _FRAMES_PER_PASSAGE)
    log_probs, _ = model.attention.predict_language(Padded(torch.stack(passage_frames), lengths))
    groups = log_probs.softmax(dim=1).cpu().split([len(passages) for passages in passage_lists])
    codes = list(model.attention.prompt.languages)
    range_lists = []
    for row, (passages, group) in enumerate(zip(passage_lists, groups, strict=True)):
        segment_language = codes[int(segment_log_probs[row].argmax())]
        languages = [
            _label_passage(dict(zip(codes, probs, strict=True)), segment_language, segments[row].recording)
            for probs in group.tolist()
        ]
        range_lists.append(_merge_equal_languages(passages, languages))
    return range_lists


def _label_passage(probabilities: dict[str, float], segment_language: str, recording: Recording) -> str:
    """Return `segment_language`, unless a passage's `probabilities` justify decoding it separately."""
    best = max(probabilities, key=probabilities.__getitem__)
    if probabilities[segment_language] < _RULED_OUT_PROBABILITY:
        return best
    if best != segment_language and probabilities[best] >= _CUT_PROBABILITY:
        return best
    for language in sorted((recording.languages | {"en"}) - {segment_language}):
        if probabilities.get(language, 0) >= _EXPECTED_CUT_PROBABILITY:
            return language
    return segment_language


def _merge_equal_languages(passages: Sequence[StepRange], languages: Sequence[str]) -> list[StepRange]:
    ranges = []
    for _, group in groupby(zip(languages, passages, strict=True), key=itemgetter(0)):
        merged = [steps for _, steps in group]
        ranges.append((merged[0][0], merged[-1][1]))
    return ranges if len(ranges) > 1 else []
