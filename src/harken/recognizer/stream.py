"""Live recognition: audio in pieces of any size; partial text, and final segments at pauses."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from harken.audio.feature_stream import FeatureStream
from harken.audio.features import Features
from harken.audio.pauses import SoundCheck
from harken.audio.samples import SAMPLE_RATE, Resampler, Samples, to_mono
from harken.corpus.batches import Padded
from harken.errors import HarkenError
from harken.kernels.contention import adapt_spin_waiting
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.decoding import frame_search, rescore
from harken.recognizer.search_settings import chunk_frames
from harken.recognizer.stream_verification import StreamVerifier
from harken.recognizer.timing import find_marks, timed_words
from harken.search.scorer import Hypothesis, Mark
from harken.search.stream_search import StreamSearch
from harken.text.words import join_texts
from harken.transcript.transcript import Alternative, Segment, TimeSpan, Transcript, Word

DEFAULT_CHUNK_SECONDS = 0.28

# A pause is a stretch in which the model spells nothing, which unlike loudness also works in noise.
_PAUSE_SECONDS = 0.8
_LONGEST_SEGMENT_SECONDS = 20  # Then a segment ends at the last whole word, to keep memory and time flat.
_LEAD_IN_SECONDS = 1  # Of the frames before a segment's first label, kept for rescoring.
_EMISSION_DELAY_SECONDS = 0.5  # Speech this recent may still get its words, so it is verified later.


class Update(NamedTuple):
    segments: list[Segment]  # Those that this piece made final.
    partial: str  # The words since the last final segment. They may still change.


class Stream:
    """Audio is recognised in chunks of a fixed size, so the text does not depend on how it was cut up."""

    def __init__(self, model: Model, search: SearchConfig, sample_rate: int, aids: Aids) -> None:
        self.segments: list[Segment] = []
        self.words: list[Word] = []  # Of the final segments.
        self.partial = ""
        self._model = model
        self._settings, self._aids = search, aids
        self._frame_seconds = model.config.frame_seconds
        self._block_frames = chunk_frames(model.config, search) * model.config.encoder.subsampling
        self._resampler = Resampler(sample_rate)
        self._features = FeatureStream(model.config.features, self._block_frames)
        self._blocks: deque[Features] = deque()  # Waiting to be recognised.
        self._state = model.start(1)
        with torch.inference_mode():
            self._search = frame_search(StreamSearch, model, search, 1, aids.scorer(1), timed=True)
        self._is_finished = False
        self._sound = SoundCheck()
        self._verifier = StreamVerifier(search)
        self._score = 0.0

        # The open segment. Times are in encoder frames.
        self._now = self._began = self._last_change = 0
        self._spelled = ""
        self._frames: list[Tensor] = []
        self._carried: tuple[int, ...] = ()  # A word that was under way when the last segment had to end.
        self._carried_marks: tuple[Mark, ...] = ()

    @property
    def text(self) -> str:
        """Everything so far, with the partial text."""
        return join_texts(*(segment.text for segment in self.segments), self.partial)

    @property
    def untranscribed(self) -> tuple[TimeSpan, ...]:
        """The speech without text, up to the last final segment."""
        return tuple(self._verifier.untranscribed)

    @property
    def seconds_wanted(self) -> float:
        """Of audio, before the text can change."""
        return self._features.samples_wanted / SAMPLE_RATE

    def feed(self, samples: ArrayLike) -> Update:
        return self.feed_together([self], [samples])[0]

    @staticmethod
    def feed_together(streams: Sequence[Stream], pieces: Sequence[ArrayLike]) -> list[Update]:
        """As `feed` for each of several streams, but much faster, since they share batches."""
        if any(stream._is_finished for stream in streams):
            raise HarkenError("This stream is finished. Open another with recognizer.stream().")
        known = [len(stream.segments) for stream in streams]
        for stream, samples in zip(streams, [*map(to_mono, pieces)], strict=True):
            stream._listen(stream._resampler.feed(samples))
        Stream._catch_up(streams)
        return [
            Update(each.segments[count:], each.partial) for each, count in zip(streams, known, strict=True)
        ]

    def finish(self) -> Transcript:
        """Hear the audio out, to its last word, and return the whole transcript."""
        if not self._is_finished:
            self._is_finished = True
            self._listen(self._resampler.finish())
            rest, config = self._features.finish(), self._model.config.features
            if self._sound.may_hold_speech:
                rest = np.concatenate([rest, np.full((config.tail, config.mels), config.silence, np.float32)])
                self._blocks += np.split(rest, range(self._block_frames, len(rest), self._block_frames))
                self._catch_up([self])
                self._end_segment()
        alternatives = (Alternative(self.text, self._score),)
        return Transcript(
            alternatives,
            self._seconds,
            (*self.segments,),
            (*self.words,),
            self._settings.language,
            untranscribed=self.untranscribed,
        )

    @property
    def _seconds(self) -> float:
        return self._features.sample_count / SAMPLE_RATE

    def _listen(self, samples: Samples) -> None:
        self._sound.add(samples)
        self._verifier.add_samples(samples)
        self._blocks += self._features.feed(samples)

    @staticmethod
    @torch.inference_mode()
    def _catch_up(streams: Sequence[Stream]) -> None:
        adapt_spin_waiting()
        while streams := [stream for stream in streams if stream._blocks]:
            alike = defaultdict(list)
            for stream in streams:
                alike[stream._model, len(stream._blocks[0])].append(stream)
            for (model, frames), group in alike.items():
                blocks = Padded.of([stream._blocks.popleft() for stream in group])
                if model.encoder.output_length(frames) > 0:
                    Stream._recognize(model, group, blocks.to(model.device))

    @staticmethod
    def _recognize(model: Model, streams: Sequence[Stream], blocks: Padded) -> None:
        state = [*map(torch.cat, zip(*(stream._state for stream in streams), strict=True))]
        frames, state = model.encode_chunk(blocks, state)
        StreamSearch.feed_together([stream._search for stream in streams], frames)
        rows = zip(frames.split(1), *(part.split(1) for part in state), strict=True)
        for stream, (own_frames, *own_state) in zip(streams, rows, strict=True):
            stream._state = own_state
            stream._follow(own_frames.clone())  # A view would keep the whole batch alive.

    def _follow(self, frames: Tensor) -> None:
        """Bring the text up to date with the search, and end the segment if it is time."""
        model = self._model
        self._frames.append(frames)
        labels = self._carried + self._search.leading_labels() if self._sound.may_hold_speech else ()
        # Time goes by the labels, since under a lexicon the partial text lacks a word that is under way.
        spelled = model.vocabulary.decode(labels)
        self._now += frames.size(1)
        if spelled != self._spelled:
            if not self._spelled:
                self._began = self._now - frames.size(1)
            self._spelled, self.partial, self._last_change = spelled, self._aids.text(labels), self._now

        if not self._spelled:
            self._keep_frames(round(_LEAD_IN_SECONDS / self._frame_seconds))
        elif (self._now - self._last_change) * self._frame_seconds >= _PAUSE_SECONDS:
            self._end_segment()
        if (self._now - self._began) * self._frame_seconds >= _LONGEST_SEGMENT_SECONDS:
            self._end_segment(mid_speech=True)

    @torch.inference_mode()
    def _end_segment(self, mid_speech: bool = False) -> None:
        vocabulary = self._model.vocabulary
        found, places = self._search.leaders(self._settings.beam, ending=not mid_speech)
        judged, encoded = [found], None
        if self._frames:
            frames = torch.cat(self._frames, dim=1)
            encoded = Padded(frames, torch.tensor([frames.size(1)], device=frames.device))
        if self._settings.decode == "rescore" and self._spelled and encoded:
            # The other heads know whole utterances, which neither start nor end with a space.
            whole = [
                Hypothesis(tuple(vocabulary.encode(vocabulary.decode(each.labels))), each.score)
                for each in found
            ]
            judged = rescore(self._model, encoded, [whole], self._settings, self._aids)
        scores = [each.score for each in self._aids.rescored(judged, self._settings)[0]]
        winner = int(np.argmax(scores))
        self._search.settle(places[winner], ending=not mid_speech)
        self._score += scores[winner]

        labels, marks = (
            self._carried + found[winner].labels,
            self._carried_marks + self._marks(found[winner], encoded),
        )
        cut = (mid_speech and vocabulary.last_word_start(labels)) or len(labels)
        text = self._aids.text(labels[:cut])
        words = self._time_words(labels[:cut], marks[:cut], marks[cut:]) if text else []
        verified_seconds = (marks[cut].start if marks[cut:] else self._now) * self._frame_seconds
        if not self._is_finished or self._blocks:
            verified_seconds -= _EMISSION_DELAY_SECONDS
        if self._verifier.verify_words(words, verified_seconds) and text:
            start, end = (
                round(min(frame * self._frame_seconds, self._seconds), 3)
                for frame in (self._began, self._last_change)
            )
            self.segments.append(Segment(text, start, max(start, end)))
            self.words += words
        self._carried, self._carried_marks = labels[cut:], marks[cut:]
        self._spelled, self.partial = vocabulary.decode(self._carried), self._aids.text(self._carried)
        self._keep_frames(self._now - self._last_change)  # The pause, but none of the speech that is final.
        self._began = self._last_change = self._now

    def _marks(self, found: Hypothesis, encoded: Padded | None) -> tuple[Mark, ...]:
        if encoded is None or (marks := find_marks(self._model, encoded, found, None)) is found.marks:
            return found.marks
        first = self._now - int(encoded.lengths)
        return tuple(Mark(first + start, first + end, log_prob) for start, end, log_prob in marks)

    def _time_words(
        self, labels: tuple[int, ...], marks: tuple[Mark, ...], later: tuple[Mark, ...]
    ) -> list[Word]:
        offset = self.words[-1].end if self.words else 0.0
        until = min((later[0].start if later else self._now) * self._frame_seconds, self._seconds)
        shift = offset / self._frame_seconds
        shifted = [Mark(start - shift, end - shift, log_prob) for start, end, log_prob in marks]
        return timed_words(
            self._aids.words(labels), shifted, self._frame_seconds, offset, max(0, until - offset)
        )

    def _keep_frames(self, count: int) -> None:
        self._frames = [torch.cat(self._frames, dim=1)[:, -count:]] if count and self._frames else []
