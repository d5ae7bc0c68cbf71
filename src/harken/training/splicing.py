"""New utterances made of the words of others, so that a small corpus cannot be learnt by heart.

The model's own CTC head finds the words, once it has had a few epochs to learn how.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import regex
import torch

from harken.audio.features import Features
from harken.corpus.batches import Padded
from harken.model.model import Model
from harken.text.words import WORD, join_texts

Example = tuple[Features, str]
Cuts = list[list[int]]  # Between words: the frame, and the place in the text.

_LEAST_LOG_PROB = -1.5  # For each label, on average. Below it the model or the transcript is wrong.
_SMOOTHING_FRAMES = 5
_CUT_SHARE = 0.5  # Of the places between words, so that a run has two words on average.
_MOST_DONORS = 20
# Other scripts without spaces have letters for characters, and not always in the order of their sounds.
_TWO_HAN = regex.compile(r"\p{Han}{2}")


@torch.no_grad()
def find_cuts(model: Model, features: Padded, texts: Sequence[str]) -> list[Cuts | None]:
    """Each is at the quietest moment between the last label of a word and the first of the next."""
    encoded = model.eval().encode(features)
    return [
        _cuts(model, encoded.only([row]), frames[:length].numpy(), text)
        for row, (frames, length, text) in enumerate(zip(*features, texts, strict=True))
    ]


def _cuts(model: Model, encoded: Padded, features: Features, text: str) -> Cuts | None:
    labels, stride = model.vocabulary.encode(text), model.config.encoder.subsampling / model.config.upsampling
    marks, words, written = (
        model.ctc.marks(encoded, labels),
        model.vocabulary.words(labels),
        [*WORD.finditer(text)],
    )
    if len(words) != len(written) or not sum(mark.log_prob for mark in marks) > _LEAST_LOG_PROB * len(marks):
        return None
    loudness = np.convolve(features.mean(axis=1), np.ones(_SMOOTHING_FRAMES), "same")
    cuts, is_spaced = [[0, 0]], _has_unusual_spaces(text)
    for ((_, before), (_, after)), word in zip(pairwise(words), written[1:], strict=True):
        first, last = int(marks[before[-1]].end * stride), int((marks[after[0]].start + 1) * stride)
        is_separable = text[word.start() - 1] == " " or (
            not is_spaced and _TWO_HAN.match(text, word.start() - 1)
        )
        if is_separable and cuts[-1][0] < first < min(last, len(features)):
            cuts.append([first + int(loudness[first:last].argmin()), word.start()])
    return [*cuts, [len(features), len(text)]]


def splice(
    own: tuple[Example, Cuts], draw: Callable[[], tuple[Example, Cuts]], random: np.random.Generator
) -> Example:
    """Runs of words in random order, about half of them from drawn utterances. It is no longer than `own`."""
    (features, text), runs = own[0], _runs(*own, random)
    room, borrowed, is_spaced = len(features), 0, _has_unusual_spaces(text)
    colour = _colour(features)
    for _ in range(_MOST_DONORS):
        (frames, text), cuts = draw()
        is_spaced |= _has_unusual_spaces(text)
        # As if through the same microphone, since a model is told the mean of the whole.
        runs += _runs((frames + (colour - _colour(frames)), text), cuts, random)
        if (borrowed := borrowed + len(frames)) >= room:
            break
    chosen = []
    for run in (runs[place] for place in random.permutation(len(runs))):
        if len(run[0]) <= room:
            chosen.append(run)
            room -= len(run[0])
    sounds, texts = zip(*chosen, strict=True)
    return np.concatenate(sounds), " ".join(texts) if is_spaced else join_texts(*texts)


def _has_unusual_spaces(text: str) -> bool:
    """As between Thai phrases, or the words of segmented Chinese."""
    return join_texts(*text.split(" ")) != text


def _runs(example: Example, cuts: Cuts, random: np.random.Generator) -> list[Example]:
    (features, text), (first, *inner, last) = example, cuts
    bounds = [first, *(cut for cut in inner if random.random() < _CUT_SHARE), last]
    return [(features[start[0] : end[0]], text[start[1] : end[1]].strip()) for start, end in pairwise(bounds)]


def _colour(features: Features) -> Features:  # (mels,)
    """The mean of the louder frames."""
    loudness = features.max(axis=1)
    return features[loudness >= np.median(loudness)].mean(axis=0)
