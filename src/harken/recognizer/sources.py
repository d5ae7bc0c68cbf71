"""The things that can be transcribed, each opened as a stream of samples for every channel that matters."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch import Tensor

from harken.audio.channels import Track, Watch, find_tracks, tracks_of_file
from harken.audio.reading import Block, Flawed, one_channel, read_header, read_in_parts
from harken.audio.samples import MIX, Samples, check_rate, to_channels
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError
from harken.files import PathLike
from harken.transcript.channels import combine
from harken.transcript.echoed_words import Levels, remove_echoed_words
from harken.transcript.transcript import Transcript

_BLOCK_SECONDS = 10

Audio = PathLike | NDArray[Any] | Tensor | Utterance
Result = Transcript | HarkenError


class Source(NamedTuple):
    parts: Iterable[Samples]
    seconds: float  # Only for showing progress: a header may be wrong.


class ChannelSources(dict[int, Source]):
    """A recording's sources by channel number, and the levels of channels that are kept apart."""

    def __init__(self, sources: Mapping[int, Source], tracks: Iterable[Track] = ()) -> None:
        super().__init__(sources)
        self.levels = {track.channel: track for track in tracks if track.levels is not None}


class Opener(NamedTuple):
    sample_rate: int | None  # Of arrays.
    channel: int | None  # None is each that has speech of its own.
    warn: Callable[[str], None]
    track: int | None = None  # The audio track of a file, counted from 1. None is its default track.

    def by_recording(
        self, recordings: Iterable[Audio], recognize: Callable[[Iterable[Source]], Iterator[Result]]
    ) -> Iterator[Result]:
        """Have the channels recognised one by one, and put each recording's results together again."""
        opened: deque[tuple[list[int], Levels]] = deque()

        def sources() -> Iterator[Source]:
            for audio in recordings:
                try:
                    channels = self.open(audio)
                except HarkenError as error:
                    channels = ChannelSources({MIX: Source(_failing(error), 0)})
                opened.append(([*channels], channels.levels))
                yield from channels.values()

        for first in (results := recognize(sources())):
            numbers, levels = opened.popleft()
            channel_results = [first, *islice(results, len(numbers) - 1)]
            yield combined(dict(zip(numbers, channel_results, strict=True)), levels)

    def open(self, audio: Audio, watch: Watch | None = None) -> ChannelSources:
        named = None if self.channel is None else [Track(self.channel)]
        if self.track not in (None, 1) and not isinstance(audio, str | os.PathLike):
            raise HarkenError(f"track={self.track} applies only to the path of a file.")
        if isinstance(audio, Utterance):
            return ChannelSources({MIX: Source(audio.read_in_parts(), audio.seconds)})
        if isinstance(audio, str | os.PathLike):
            path = Path(audio)
            seconds, _, track_number, track_count = read_header(path, self.track)
            if track_count > 1 and self.track is None:
                self.warn(
                    f"{path} has {track_count} audio tracks. Transcribing track {track_number}, its default."
                    " The option `track` selects another."
                )
            tracks = named or tracks_of_file(path, watch, self.track)
            parts = [
                self._as_far_as_it_goes(read_in_parts(path, channel=each.channel, track=self.track))
                for each in tracks
            ]
        else:
            blocks = self._blocks(audio)
            is_mono = not blocks or blocks[0].channels.shape[1] == 1
            tracks = named or ([Track(MIX)] if is_mono else find_tracks(lambda: blocks))
            seconds = sum(len(block.channels) / block.rate for block in blocks)
            parts = [one_channel(blocks, each.channel) for each in tracks]
        sources = {
            track.channel: Source(track.without_echoes(samples), seconds)
            for track, samples in zip(tracks, parts, strict=True)
        }
        return ChannelSources(sources, tracks)

    def _as_far_as_it_goes(self, parts: Iterable[Samples]) -> Iterator[Samples]:
        try:
            yield from parts
        except Flawed as flaw:
            self.warn(f"{flaw} What there is of it is transcribed.")

    def _blocks(self, audio: Any) -> list[Block]:
        if not hasattr(audio, "shape"):
            raise HarkenError(
                f"Audio is a path or an array of samples, or a list of those, not {type(audio).__name__}."
            )
        if self.sample_rate is None:
            raise HarkenError(
                "An array does not say its rate. Give it, as in transcribe(array, sample_rate=16000)."
            )
        check_rate(self.sample_rate)
        if isinstance(audio, Tensor):
            audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu()
        channels, rate = to_channels(audio), int(self.sample_rate)
        step = _BLOCK_SECONDS * rate
        return [Block(channels[start : start + step], rate) for start in range(0, len(channels), step)]


def combined(channels: dict[int, Result], levels: Levels | None = None) -> Result:
    """Return the first error, or else one transcript. With `levels`, a channel's echoed words are dropped."""
    transcripts = {}
    for channel, result in channels.items():
        if isinstance(result, HarkenError):
            return result
        transcripts[channel] = result
    return combine(remove_echoed_words(transcripts, levels) if levels else transcripts)


def _failing(error: HarkenError) -> Iterator[Samples]:
    yield from ()
    raise error
