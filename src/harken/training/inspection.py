"""`check`: what a corpus holds, and everything that is wrong with it."""

import hashlib
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from harken.corpus.checks import Findings, RareCharacter, rare_characters
from harken.corpus.reading import Reader
from harken.corpus.utterance import LONGEST_UTTERANCE_SECONDS, Problem, Utterance, total_seconds
from harken.display import Display
from harken.errors import HarkenError
from harken.files import PathLike
from harken.kernels.limits import count_usable_cpus
from harken.model.model import Model
from harken.recognizer.recognizer import Recognizer, load
from harken.text.scoring import plain
from harken.training.corpora import Corpora, LeftOut, scan_corpora, select_utterances
from harken.training.fitting import TOO_FEW_FRAMES, find_frame_shortages, fit_preset
from harken.training.presets import preset_for

_DOUBT_CHARACTERS = 10  # Added to a text's length, so that one slip in a single word does not top the list.
_DECODED_AT_ONCE = 64


class _DecodedAudio(NamedTuple):
    digest: bytes
    sample_count: int


class Suspect(NamedTuple):
    place: str
    mismatch: float  # From 0 to 1.
    text: str
    heard: str


@dataclass(frozen=True)
class Inspection:
    """The counts are of the corpus itself; the problems and suspects are also dev's."""

    utterances: Sequence[Utterance]
    shared_speakers: Sequence[str]  # With dev.
    rare_characters: Sequence[RareCharacter]
    left_out: Sequence[Problem]  # Of the utterances that training with the default settings leaves out.
    warnings: Sequence[Problem]  # Of utterances that it keeps.
    suspects: Sequence[Suspect] | None  # Worst first. None without a model.

    @property
    def problems(self) -> Sequence[Problem]:
        return [*self.left_out, *self.warnings]

    def to_dict(self) -> dict[str, Any]:
        lengths = np.percentile([each.seconds for each in self.utterances] or [0], [0, 50, 95, 100])
        return {
            "utterances": len(self.utterances),
            "hours": total_seconds(self.utterances) / 3600,
            "speakers": len({each.speaker for each in self.utterances} - {None}),
            "shared_speakers": self.shared_speakers,
            "seconds": dict(zip(("shortest", "median", "95%", "longest"), lengths.tolist(), strict=True)),
            "characters": len(set().union(*(each.text for each in self.utterances))),
            "rare_characters": [each._asdict() for each in self.rare_characters],
            "problems": [
                {"place": problem.place, "cause": problem.cause, "left_out": index < len(self.left_out)}
                for index, problem in enumerate(self.problems)
            ],
            "suspects": self.suspects and [each._asdict() for each in self.suspects],
        }


def check(
    corpus: PathLike,
    *,
    dev: PathLike | None = None,
    model: PathLike | Recognizer | None = None,
    tier: str | Sequence[str] | None = None,
    channel: int | str | None = None,
    quiet: bool = False,
) -> Inspection:
    """Decode all of a corpus and list its problems. A model ranks the transcripts that may be wrong."""
    display = Display(quiet)
    scanned = scan_corpora(corpus, dev, Reader(display, tier, channel))
    recognizer = load(model, quiet=quiet) if isinstance(model, str | os.PathLike) else model
    left_out = LeftOut(scanned.entry_count, Display(mute=True), most_share=math.inf)
    corpora = select_utterances(scanned, left_out, LONGEST_UTTERANCE_SECONDS, Display(mute=True))
    utterances = [*scanned.train, *(scanned.dev or ())]
    decoded, decoding_errors = _decode_utterances(utterances, display)
    if corpora.train:
        _leave_out_frame_shortages(corpora, decoded)
    left_out.add(decoding_errors)
    reported_ids = {id(utterance) for utterance, _ in corpora.warnings}
    corpora.warnings.extend(
        finding
        for finding in _find_duplicate_audio(utterances, decoded)
        if id(finding[0]) not in reported_ids
    )

    train_speakers = {utterance.speaker for utterance in scanned.train}
    dev_speakers = {utterance.speaker for utterance in scanned.dev or () if utterance.speaker}
    suspects = None
    if recognizer is not None:
        readable = [utterance for utterance in utterances if id(utterance) in decoded and utterance.text]
        suspects = _suspects(recognizer, readable)
    return Inspection(
        scanned.train,
        sorted(dev_speakers & train_speakers),
        rare_characters(scanned.train),
        left_out.problems,
        corpora.list_warnings(),
        suspects,
    )


def _leave_out_frame_shortages(corpora: Corpora, decoded: dict[int, _DecodedAudio]) -> None:
    """As training does: first by the stated durations, then by the decoded ones."""
    preset = preset_for(total_seconds(corpora.train) / 3600)
    recipe, vocabulary, misfits = fit_preset(preset, corpora.train, {}, Display(mute=True))
    corpora.left_out.add((utterance, TOO_FEW_FRAMES) for utterance in misfits)
    corpora.left_out.add(find_frame_shortages(recipe, vocabulary, corpora.dev))
    model = Model.outline(recipe, vocabulary)
    for utterance in (*corpora.train, *corpora.dev):
        if audio := decoded.get(id(utterance)):
            frame_count = model.output_length(recipe.features.frame_count(audio.sample_count))
            if frame_count < model.frames_needed(vocabulary.encode(utterance.text)):
                corpora.left_out.add([(utterance, TOO_FEW_FRAMES)])


def _decode_utterances(
    utterances: Sequence[Utterance], display: Display
) -> tuple[dict[int, _DecodedAudio], list[tuple[Utterance, str]]]:
    """Return the readable utterances' audio by `id(utterance)`, and the others with their errors."""
    decoded = {}
    errors = []
    with ThreadPoolExecutor(count_usable_cpus()) as pool:
        for start in display.track(range(0, len(utterances), _DECODED_AT_ONCE), "Decoding"):
            batch = utterances[start : start + _DECODED_AT_ONCE]
            for utterance, result in zip(batch, pool.map(_decode_utterance, batch), strict=True):
                if isinstance(result, HarkenError):
                    errors.append((utterance, str(result)))
                else:
                    decoded[id(utterance)] = result
    return decoded, errors


def _decode_utterance(utterance: Utterance) -> _DecodedAudio | HarkenError:
    digest = hashlib.sha256()
    sample_count = 0
    try:
        for samples in utterance.read_checked():
            digest.update(samples.tobytes())
            sample_count += len(samples)
    except HarkenError as error:
        return error
    return _DecodedAudio(digest.digest(), sample_count)


def _find_duplicate_audio(utterances: Sequence[Utterance], decoded: dict[int, _DecodedAudio]) -> Findings:
    first_by_digest: dict[bytes, Utterance] = {}
    for utterance in utterances:
        if audio := decoded.get(id(utterance)):
            first = first_by_digest.setdefault(audio.digest, utterance)
            if first is not utterance:
                yield utterance, f"its audio is a duplicate of that of {first.place}"


def _suspects(recognizer: Recognizer, utterances: Sequence[Utterance]) -> list[Suspect]:
    suspects = []
    for utterance, heard in zip(
        utterances, recognizer.transcribe_each(utterances, len(utterances)), strict=True
    ):
        texts = plain(utterance.text), plain(heard.text)
        if errors := Levenshtein.distance(*texts):
            mismatch = round(errors / (max(map(len, texts)) + _DOUBT_CHARACTERS), 3)
            suspects.append(Suspect(utterance.place, mismatch, utterance.text, heard.text))
    return sorted(suspects, key=lambda each: -each.mismatch)
