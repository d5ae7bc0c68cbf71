"""Choosing the search's weights on a dev set, with one run of the encoder."""

import random
from collections.abc import Callable, Sequence
from functools import cache

from harken.corpus.split import sample_up_to
from harken.corpus.utterance import Utterance, total_seconds
from harken.display import Display, amount_of_audio, counted
from harken.errors import HarkenError
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.batching import Job, raising
from harken.recognizer.encoding import encode_batch, plan_batches
from harken.recognizer.evaluation import Evaluation, as_options
from harken.recognizer.recovery import recognize_batch
from harken.recognizer.search_settings import BY_LABEL, weighs_ctc
from harken.recognizer.sources import Source

MOST_TUNING_SECONDS = 3600
_MOST_ENCODED_VALUES = 2**30
_MAX_WINDOW_FRACTION = 0.75  # Of _MOST_ENCODED_VALUES. The rest is for utterances of several windows.
_ROUNDS = 2
_GRIDS = {
    "lm_weight": (0, 0.1, 0.2, 0.35, 0.5, 0.7, 1, 1.4, 2, 3),
    "word_bonus": (-3, -2, -1, 0, 0.5, 1, 2, 3, 4, 6),
    "ctc_weight": (0, 0.1, 0.3, 0.5, 0.7, 0.9),
    "length_bonus": (-1, -0.5, 0, 0.1, 0.5, 1, 2),
}


def tunable(model: Model, search: SearchConfig, has_lm: bool) -> list[str]:
    """The weights that this search uses."""
    is_used = {
        "lm_weight": has_lm,
        "word_bonus": has_lm,
        "ctc_weight": weighs_ctc(model.config, search.decode),
        "length_bonus": search.decode in BY_LABEL,
    }
    return [name for name in _GRIDS if is_used[name]]


def check_tuning(search: SearchConfig, names: Sequence[str]) -> None:
    if not names:
        raise HarkenError(
            "This search has no weight left to tune. Give --lm, or a model with an attention head."
        )
    if search.chunk is not None:
        raise HarkenError("Tuning runs the encoder once on whole recordings, so leave out --chunk.")


def sample_for_tuning(model: Model, utterances: Sequence[Utterance], display: Display) -> Sequence[Utterance]:
    """Return `utterances`, or a fixed random sample that fits MOST_TUNING_SECONDS and the memory limit."""
    sample = utterances
    if total_seconds(utterances) > MOST_TUNING_SECONDS:
        sample = sample_up_to(utterances, MOST_TUNING_SECONDS)
    if window := model.config.features.window:  # The encoder pads each utterance to `window` frames.
        window_values = model.output_length(window) * model.encoder.width
        max_count = max(1, int(_MAX_WINDOW_FRACTION * _MOST_ENCODED_VALUES / window_values))
        indices = random.Random(0).sample(range(len(sample)), min(max_count, len(sample)))
        sample = [sample[index] for index in sorted(indices)]
    if len(sample) < len(utterances):
        display.warn(
            f"Tuning on a fixed random sample: {len(sample):,} of {counted(len(utterances), 'utterance')},"
            f" {amount_of_audio(total_seconds(sample))}."
        )
    return sample


class EncodedCorpus:
    def __init__(
        self, model: Model, utterances: Sequence[Utterance], search: SearchConfig, display: Display
    ) -> None:
        self._model, self._jobs = model, [Job(search) for _ in utterances]
        segments = [
            segment
            for job, utterance in zip(self._jobs, display.track(utterances, "Reading"), strict=True)
            for segment, _ in job.cut(model, Source(utterance.read_in_parts(), utterance.seconds))
        ]
        frames = [len(segment.features) for segment in segments]
        encoded = sum(model.output_length(model.config.features.window or count) for count in frames)
        if encoded * model.encoder.width > _MOST_ENCODED_VALUES:
            raise HarkenError(
                "The encoder's output for this corpus would take over 4 GB. Tune on a smaller one."
            )
        batches = [[segments[row] for row in rows] for rows in plan_batches(model, segments, search)]
        self._batches = [(batch, encode_batch(model, batch)) for batch in display.track(batches, "Encoding")]

    def texts(self, search: SearchConfig, aids: Aids) -> list[str]:
        for job in self._jobs:
            job.recording.results.clear()
            job.recording.languages.clear()
        for segments, encoded in self._batches:
            recognize_batch(self._model, segments, encoded, search, aids.weighted(search))
        return [transcript.text for transcript in raising(job.result() for job in self._jobs)]


def descend(
    search: SearchConfig,
    names: Sequence[str],
    evaluate: Callable[[SearchConfig], Evaluation],
    display: Display,
) -> Evaluation:
    """Move one weight at a time along its grid, each way until two steps in a row have not helped."""
    evaluate = cache(evaluate)

    @cache
    def errors(trial: SearchConfig) -> tuple[float, float]:
        result = evaluate(trial)
        display.say(f"{as_options(result.tuned)}: WER {result.wer:.2f}%")
        return result.wer, result.cer

    for name in [*names] * _ROUNDS:
        held, grid = getattr(search, name), _GRIDS[name]
        for values in (
            [value for value in grid if value > held],
            [value for value in grid[::-1] if value < held],
        ):
            misses = 0
            for value in values:
                trial = search.changed({name: value})
                search, misses = (trial, 0) if errors(search) > errors(trial) else (search, misses + 1)
                if misses == 2:
                    break
    # The two weights offset each other, so single moves may never find that it is best to have neither.
    without_lm = search.changed({name: 0 for name in ("lm_weight", "word_bonus") if name in names})
    return evaluate(min(search, without_lm, key=errors))
