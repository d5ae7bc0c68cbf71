"""The Python interface to a trained model."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

from harken.audio.samples import SAMPLE_RATE, parse_channel, validate_track
from harken.corpus.fingerprints import SPLIT_RECORD, SplitRecord
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance, total_seconds
from harken.display import Display
from harken.errors import HarkenError
from harken.files import PathLike, read_json
from harken.kernels.device import choose_device, choose_inference_precision
from harken.model.config import SearchConfig
from harken.model.folder import CONFIG, save_config
from harken.model.model import Model
from harken.pretrained.loading import default_model, open_model
from harken.recognizer.aid_loading import AidLoader, AidSources
from harken.recognizer.aids import Aids, Scorers
from harken.recognizer.alignment import Alignment, align_text
from harken.recognizer.batching import raising, recognize
from harken.recognizer.evaluation import Evaluation, describe_training_overlap
from harken.recognizer.languages import check_language, language_code, required_script
from harken.recognizer.search_settings import BY_LABEL, describe_search, settle_search
from harken.recognizer.sources import Audio, Opener
from harken.recognizer.stream import DEFAULT_CHUNK_SECONDS, Stream
from harken.recognizer.tuning import EncodedCorpus, check_tuning, descend, sample_for_tuning, tunable
from harken.text.phones import PhoneVocabulary
from harken.text.scoring import DESCRIPTIONS, Scoring
from harken.text.word_lists import Hotwords
from harken.transcript.transcript import Transcript

Corpus = PathLike | Sequence[Utterance]


class SearchOptions(TypedDict, total=False):
    """Changes to the model's own search settings, for one call. None leaves a setting alone."""

    decode: str | None
    beam: int | None
    nbest: int | None
    ctc_weight: float | None
    length_bonus: float | None
    batch_size: int | None
    chunk: float | None
    language: str | None
    vad: bool | None
    lm: PathLike | None
    lm_weight: float | None
    word_bonus: float | None
    lexicon: PathLike | None
    hotwords: Hotwords | None
    hotword_weight: float | None
    scorers: Scorers | None


class AudioOptions(SearchOptions, total=False):
    # A number from 1, "left", "right" or "mix". None is each with speech of its own.
    channel: int | str | None
    track: int | None  # The audio track of a file, counted from 1. None is its default track.


def load(
    model: PathLike | None = None,
    *,
    language: str | None = None,
    precision: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
) -> Recognizer:
    """Open a model folder, a model on Hugging Face, or the default model for the language.

    It runs on a GPU if there is one and `device` does not say otherwise.
    """
    chosen, display = choose_device(device, threads), Display(quiet)
    choose_inference_precision(chosen, precision, "float32")  # A mistake should not wait for a download.
    language = None if language is None else language_code(language)
    name = default_model(language) if model is None else os.fspath(model)
    opened = open_model(name, display)
    if len(opened.vocabulary) == 1:
        raise HarkenError(
            f"{name} was never taught to write. Adapt it with `harken train CORPUS --from {name}`."
        )
    recognizer = Recognizer(opened.to(chosen), name, display, precision, language)
    spoken = f", language {language}" if language else ""
    if script := required_script(opened, language):
        spoken += f" (this model takes no prompt, so it is held to {script} letters)"
    display.say(f"Model: {name}, on {chosen} in {recognizer.precision}{spoken}")
    return recognizer


class Recognizer:
    def __init__(
        self, model: Model, name: str, display: Display, precision: str = "auto", language: str | None = None
    ) -> None:
        self.name = name
        self._language = None if language is None else check_language(model.config, language)
        self.precision = choose_inference_precision(model.device, precision, model.config.lowest_precision)
        self.model = model.in_precision(self.precision).eval()
        self._display = display
        self._aid_loader = AidLoader(self.model, display)

    @overload
    def transcribe(
        self, audio: Audio, *, sample_rate: int | None = None, **search: Unpack[AudioOptions]
    ) -> Transcript: ...

    @overload
    def transcribe(
        self,
        audio: list[Any] | tuple[Any, ...],
        *,
        sample_rate: int | None = None,
        **search: Unpack[AudioOptions],
    ) -> list[Transcript]: ...

    def transcribe(
        self,
        audio: Audio | list[Any] | tuple[Any, ...],
        *,
        sample_rate: int | None = None,
        **search: Unpack[AudioOptions],
    ) -> Transcript | list[Transcript]:
        """Transcribe a file, an array of samples at `sample_rate`, or a list of either."""
        if not isinstance(audio, list | tuple):
            return self.transcribe([audio], sample_rate=sample_rate, **search)[0]
        return list(self.transcribe_each(audio, len(audio), sample_rate=sample_rate, **search))

    def transcribe_each(
        self,
        audio: Iterable[Audio],
        count: int,
        *,
        sample_rate: int | None = None,
        **search: Unpack[AudioOptions],
    ) -> Iterator[Transcript]:
        """Transcribe about `count` files or arrays as they come, holding only a few at a time."""
        opener = self._opener(sample_rate, search.pop("channel", None), search.pop("track", None))
        yield from raising(self._recognize(audio, count, opener, *self.settle(search)[:2]))

    def try_each(
        self, audio: Sequence[Audio], *, sample_rate: int | None = None, **search: Unpack[AudioOptions]
    ) -> Iterator[Transcript | HarkenError]:
        """Like `transcribe_each`, but a recording that cannot be read gives its error and stops nothing."""
        opener = self._opener(sample_rate, search.pop("channel", None), search.pop("track", None))
        return self._recognize(audio, len(audio), opener, *self.settle(search)[:2])

    def stream(self, sample_rate: int = SAMPLE_RATE, **search: Unpack[SearchOptions]) -> Stream:
        """Start recognising live audio, in chunks of `chunk` seconds. The model's encoder must be causal."""
        if search.get("chunk") is None:
            search["chunk"] = self.model.config.search.chunk or DEFAULT_CHUNK_SECONDS
        settings, aids, _ = self.settle(search)
        return Stream(self.model, settings, sample_rate, aids)

    def align(
        self, audio: Audio, text: str, *, sample_rate: int | None = None, **search: Unpack[AudioOptions]
    ) -> Alignment:
        """Find when each word of a transcript is said, and where it does not match the recording."""
        return align_text(text, self.transcribe(audio, sample_rate=sample_rate, **search))

    def evaluate(
        self,
        corpus: Corpus,
        *,
        scoring: Scoring = "plain",
        tune: bool = False,
        tier: str | Sequence[str] | None = None,
        channel: int | str | None = None,
        **search: Unpack[SearchOptions],
    ) -> Evaluation:
        """Transcribe a corpus and score the result. With `tune`, first choose on it the weights not given."""
        if scoring not in DESCRIPTIONS:
            raise HarkenError(f"There is no scoring {scoring!r}. Choose from: {', '.join(DESCRIPTIONS)}.")
        settings, aids, sources = self.settle(search)
        started = time.perf_counter()
        tuned: list[str] = []
        if tune:
            names = tunable(self.model, settings, sources.lm is not None)
            tuned = [name for name in names if search.get(name) is None]
            check_tuning(settings, tuned)
        reader = Reader(self._display, tier, channel)
        utterances = (
            reader.read(corpus, "dev" if tune else "test")
            if isinstance(corpus, str | os.PathLike)
            else corpus
        )
        if tune:
            utterances = sample_for_tuning(self.model, utterances, self._display)
        trained_count = self._count_trained_utterances(utterances)
        if trained_count:
            self._display.warn(f"{describe_training_overlap(trained_count, len(utterances))}.")

        def scored(texts: Sequence[str], seconds: float, settings: SearchConfig) -> Evaluation:
            description = describe_search(self.model.config, settings, sources.given)
            weights = {name: getattr(settings, name) for name in tuned}
            return Evaluation(
                self.name,
                description,
                utterances,
                texts,
                seconds,
                time.perf_counter() - started,
                scoring,
                weights,
                settings.language,
                trained_count,
            )

        if not tune:
            transcripts = [
                *raising(self._recognize(utterances, len(utterances), self._opener(), settings, aids))
            ]
            return scored(
                [each.text for each in transcripts], sum(each.seconds for each in transcripts), settings
            )
        encoded, seconds = (
            EncodedCorpus(self.model, utterances, settings, self._display),
            total_seconds(utterances),
        )
        best = descend(
            settings, tuned, lambda trial: scored(encoded.texts(trial, aids), seconds, trial), self._display
        )
        return replace(best, seconds=time.perf_counter() - started)

    def save_weights(self, weights: Mapping[str, float]) -> None:
        """Make search weights, such as an evaluation's `tuned`, the defaults of the model's folder."""
        self.check_saving()
        self.model.config = self.model.config.changed({"search": weights})
        save_config(self.model.config, Path(self.name))

    def check_saving(self) -> None:
        config = Path(self.name, CONFIG)
        if not config.is_file() or "format_version" not in read_json(config):
            raise HarkenError(
                f"Defaults are saved only in a folder made by `harken train`, which {self.name} is not."
            )

    def _count_trained_utterances(self, utterances: Sequence[Utterance]) -> int | None:
        """Return how many of `utterances` the model's SPLIT_RECORD has in train, or None if it cannot say."""
        path = Path(self.name, SPLIT_RECORD)
        if not path.is_file():
            return None
        try:
            record = SplitRecord.read_file(path)
        except HarkenError as error:
            self._display.warn(f"The corpus is not compared with the model's training data: {error}")
            return None
        count = sum(utterance in record.train for utterance in utterances)
        return count if count or record.is_complete else None

    def _opener(
        self, sample_rate: int | None = None, channel: int | str | None = None, track: int | None = None
    ) -> Opener:
        validate_track(track)
        channel_number = None if channel is None else parse_channel(channel)
        return Opener(sample_rate, channel_number, self._display.warn, track)

    def settle(self, search: SearchOptions) -> tuple[SearchConfig, Aids, AidSources]:
        """The checked settings and the loaded aids that these options stand for."""
        changes: dict[str, Any] = {**search, "language": search.get("language") or self._language}
        sources = AidSources(*(changes.pop(name, None) for name in AidSources._fields))
        given = [*sources.given, *["lexicon"] * isinstance(self.model.vocabulary, PhoneVocabulary)]
        scorers = changes.pop("scorers", None) or ()
        settings = settle_search(self.model.config, given, **changes)
        if scorers and settings.decode not in BY_LABEL:
            raise HarkenError(
                f"Scorers need a search by label, such as joint, and this is {settings.decode}."
            )
        aids = self._aid_loader.load(sources, settings)
        aids.scorers = scorers
        return settings, aids, sources

    def _recognize(
        self,
        audio: Iterable[Audio],
        count: int,
        opener: Opener,
        settings: SearchConfig,
        aids: Aids,
    ) -> Iterator[Transcript | HarkenError]:
        done = 0.0
        with self._display.progress("Transcribing") as show:

            def advance(recordings_done: float) -> None:
                nonlocal done
                done += recordings_done
                show(min(1, done / max(count, 1)))

            yield from opener.by_recording(
                audio, lambda sources: recognize(self.model, sources, settings, aids, advance)
            )
