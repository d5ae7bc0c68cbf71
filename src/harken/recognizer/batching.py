"""Recognising many recordings of any length, in batches and in bounded memory."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

from harken.audio.features import log_mel
from harken.audio.pauses import cut_at_pauses
from harken.audio.samples import SAMPLE_RATE, Samples
from harken.errors import HarkenError
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.encoding import encode_batch, plan_batches
from harken.recognizer.recovery import recognize_batch
from harken.recognizer.segments import AudioSegment, Recording
from harken.recognizer.sources import Source
from harken.recognizer.stream import Stream
from harken.text.words import join_texts
from harken.transcript.transcript import Alternative, Transcript

_READ_AHEAD_SECONDS = 600  # Enough to find batch-mates of like length.
_LEAST_FOR_LANGUAGE_SECONDS = 60  # So that a greeting does not set the language prior of a whole recording.
_NOTHING = Alternative("", 0.0)

Advance = Callable[[float], None]  # Is told of progress, in recordings.


def recognize(
    model: Model, sources: Iterable[Source], search: SearchConfig, aids: Aids, advance: Advance
) -> Iterator[Transcript | HarkenError]:
    """Yield each recording's transcript, or the reason why it could not be read, in order."""
    if search.chunk is not None:
        yield from (_recognize_live(model, source, search, aids, advance) for source in sources)
        return
    jobs: deque[Job] = deque()
    waiting: list[tuple[Job, AudioSegment, float]] = []  # Each with its fraction of its recording.

    def pop_finished() -> Iterator[Transcript | HarkenError]:
        while jobs and jobs[0].is_cut and jobs[0].pending_count == 0:
            yield jobs.popleft().result()

    def recognize_waiting(min_seconds: float) -> Iterator[Transcript | HarkenError]:
        segments = [segment for _, segment, _ in waiting]
        if sum(segment.seconds for segment in segments) >= min_seconds:
            # The batches of earlier recordings come first, so that those can be yielded sooner.
            batches = plan_batches(model, segments, search)
            for rows in sorted(batches, key=lambda rows: jobs.index(waiting[min(rows)][0])):
                batch = [segments[row] for row in rows]
                recognize_batch(model, batch, encode_batch(model, batch), search, aids)
                for row in rows:
                    job, _, fraction = waiting[row]
                    job.pending_count -= 1
                    advance(fraction)
                yield from pop_finished()
            waiting.clear()
        yield from pop_finished()

    for source in sources:
        job = Job(search)
        jobs.append(job)
        seconds = 0.0
        for segment, fraction in job.cut(model, source):
            waiting.append((job, segment, fraction))
            job.pending_count += 1
            seconds += segment.seconds
            if seconds >= _LEAST_FOR_LANGUAGE_SECONDS:
                yield from recognize_waiting(_READ_AHEAD_SECONDS)
        advance(1 - job.share_cut)
        yield from recognize_waiting(_READ_AHEAD_SECONDS)
    yield from recognize_waiting(0)


def raising(results: Iterable[Transcript | HarkenError]) -> Iterator[Transcript]:
    for result in results:
        if isinstance(result, HarkenError):
            raise result
        yield result


class Job:
    """One recording on its way through."""

    def __init__(self, search: SearchConfig) -> None:
        self.share_cut = 0.0
        self.is_cut = False
        self.pending_count = 0  # Of segments that wait for a batch.
        self.recording = Recording()
        self._search = search
        self._sample_count = 0
        self._error: HarkenError | None = None

    def cut(self, model: Model, source: Source) -> Iterator[tuple[AudioSegment, float]]:
        """Yield each segment of `source` with the fraction of the recording that it completes."""
        search = self._search
        try:
            for piece in cut_at_pauses(self._counted(source.parts), search.piece_seconds, search.vad):
                features = log_mel(piece.samples, model.config.features)
                if model.output_length(len(features)) == 0:
                    continue
                start = piece.start / SAMPLE_RATE
                segment = AudioSegment(
                    self.recording, start, piece.samples, features, piece.speech_probs, search.vad
                )
                end = start + segment.seconds
                previous_fraction = self.share_cut
                self.share_cut = end / max(source.seconds, end)
                yield segment, self.share_cut - previous_fraction
        except HarkenError as error:
            self._error = error
        self.is_cut = True

    def result(self) -> Transcript | HarkenError:
        if self._error:
            return self._error
        results = sorted(self.recording.results, key=lambda result: result.start)
        alternatives = [_NOTHING]
        language_seconds: Counter[str | None] = Counter()
        for result in results:
            alternatives = _join_alternatives(
                alternatives, result.alternatives or [_NOTHING], self._search.nbest
            )
            language_seconds.update({result.language: sum(word.end - word.start for word in result.words)})
        return Transcript(
            tuple(alternatives),
            self._sample_count / SAMPLE_RATE,
            words=tuple(word for result in results for word in result.words),
            language=self._search.language
            or max(+language_seconds, key=language_seconds.__getitem__, default=None),
            untranscribed=tuple(span for result in results for span in result.untranscribed),
        )

    def _counted(self, parts: Iterable[Samples]) -> Iterator[Samples]:
        for part in parts:
            self._sample_count += len(part)
            yield part


def _recognize_live(
    model: Model, source: Source, search: SearchConfig, aids: Aids, advance: Advance
) -> Transcript | HarkenError:
    stream, step = Stream(model, search, SAMPLE_RATE, aids), 10 * SAMPLE_RATE
    try:
        parts, seconds = source
        for samples in (part[start : start + step] for part in parts for start in range(0, len(part), step)):
            stream.feed(samples)
            advance(len(samples) / max(seconds * SAMPLE_RATE, 1))
    except HarkenError as error:
        return error
    return stream.finish()


def _join_alternatives(
    earlier: Sequence[Alternative], later: Sequence[Alternative], nbest: int
) -> list[Alternative]:
    """The best distinct texts made of one alternative from each list."""
    scores: dict[str, float] = {}
    for first, second in sorted(product(earlier, later), key=lambda pair: -pair[0].score - pair[1].score):
        scores.setdefault(join_texts(first.text, second.text), first.score + second.score)
        if len(scores) == nbest:
            break
    return [Alternative(*item) for item in scores.items()]
