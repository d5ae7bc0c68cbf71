"""Folders of recordings with their text beside them, LibriSpeech's among them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

from harken.audio.finding import AUDIO_SUFFIXES
from harken.audio.reading import read_header
from harken.audio.samples import SAMPLE_RATE
from harken.corpus.formats.paths import fold_name
from harken.corpus.formats.split_names import is_definite_split
from harken.corpus.utterance import UNMEASURED, Problem, Utterance, default_id, place_of
from harken.display import Display
from harken.errors import HarkenError
from harken.files import read_lines, read_text
from harken.text.words import clean
from harken.transcript.annotations import ANNOTATION_SUFFIXES, TierChoice, read_annotations

TEXT_SUFFIXES = (".txt", ".lab")

_CHAPTER = ".trans.txt"
_COMPANION_SUFFIXES = (*TEXT_SUFFIXES, *ANNOTATION_SUFFIXES)
_LANGUAGE_INFIX = re.compile(r"\.[a-z]{2}(?:-\w+)?")
_MARKUP = re.compile(r"\A<\?xml|</(?:p|div|span|body|html)>", re.IGNORECASE)
_CUE_TIMES = re.compile(r"\d:\d\d[.,]\d+ *--> *\d")
_TIMED_LABEL = re.compile(r"\d+\s+\d+0000\s+\S+|\d+\.\d+\s+\d+\.\d+\t.*")  # HTK's, or Audacity's.

Companions = dict[str, Path]  # By suffix, in lower case.


class Preference(NamedTuple):
    """Which of a recording's texts is wanted."""

    tiers: Sequence[str]
    longest_untimed: float  # Past so many seconds, timed text is preferred to plain.
    seen: set[str]  # Gains the name of every tier that has text.


class AudioDirectory:
    """The files of one directory, with each recording paired to the text files that share its stem."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        self.names = names
        self.chapter_names = [name for name in names if name.lower().endswith(_CHAPTER)]
        self._has_text = any(name.lower().endswith(_COMPANION_SUFFIXES) for name in names)

    @cached_property
    def recordings(self) -> dict[str, Path]:
        """By stem. Of a video and its sound track, which share a name, a WAV file is the one that is read."""
        recordings: dict[str, Path] = {}
        for name in self.names:
            stem, suffix = _split_name(name)
            if suffix in AUDIO_SUFFIXES and (stem not in recordings or suffix == ".wav"):
                recordings[stem] = self.path / name
        return recordings

    @cached_property
    def companions(self) -> dict[str, Companions]:
        """By the stem of the recording that they belong to, or else by their own."""
        companions: dict[str, Companions] = defaultdict(dict)
        for name in self.names:
            stem, suffix = _split_name(name)
            if suffix in _COMPANION_SUFFIXES and not name.lower().endswith(_CHAPTER):
                companions[stem][suffix] = self.path / name
        candidates = defaultdict(list)
        for stem in companions.keys() - self.recordings.keys():
            # A text in a named language may be a translation, but subtitles are downloaded under such names.
            is_subtitles = companions[stem].keys() <= {".srt", ".vtt"}
            candidates[self.find_recording_stem(stem, is_subtitles)].append(stem)
        for recording_stem, stems in candidates.items():
            if recording_stem is not None and recording_stem not in companions and len(stems) == 1:
                companions[recording_stem] = companions.pop(stems[0])
        return dict(companions)

    @cached_property
    def transcribed_count(self) -> int:
        if not self._has_text:
            return 0
        return len(self.recordings.keys() & self.companions.keys()) or (
            max(1, len(self.recordings)) if self.chapter_names else 0
        )

    def is_transcribed(self, stem: str) -> bool:
        return self._has_text and stem in self.recordings and stem in self.companions

    def find_recording_stem(self, text_stem: str, allows_language: bool) -> str | None:
        """Match `A`, `a.wav` and, if `allows_language`, `a.en` to the stem of the recording `a.wav`."""
        stem, infix = _split_name(text_stem)
        has_infix = infix in AUDIO_SUFFIXES or (allows_language and _LANGUAGE_INFIX.fullmatch(infix))
        for candidate in (text_stem, stem) if has_infix else (text_stem,):
            if candidate in self.recordings:
                return candidate
            if len(matches := self._stems_by_folded_stem.get(fold_name(candidate), [])) == 1:
                return matches[0]
        return None

    @cached_property
    def _stems_by_folded_stem(self) -> dict[str, list[str]]:
        stems = defaultdict(list)
        for stem in self.recordings:
            stems[fold_name(stem)].append(stem)
        return stems


def read_directories(
    root: Path, directories: Sequence[AudioDirectory], is_split: bool, wanted: Preference, display: Display
) -> Iterator[Utterance | Problem]:
    """Each subdirectory of `root` is one speaker. If `is_split`, the names of splits are not speakers."""
    pairs: list[tuple[Path, Companions]] = []
    unpaired_texts: list[Path] = []
    for directory in directories:
        recordings = dict(directory.recordings)
        for name in directory.chapter_names:
            yield from _read_chapter(directory.path / name, recordings)
        pairs += [(audio, directory.companions.get(stem, {})) for stem, audio in recordings.items()]
        for stem in directory.companions.keys() - directory.recordings.keys():
            unpaired_texts += directory.companions[stem].values()
    pairs.sort(key=lambda pair: pair[0])
    transcribed = [pair for pair in pairs if pair[1]]
    for audio, texts in display.track(transcribed, "Reading the corpus"):
        relative_path = audio.relative_to(root)
        speaker = "/".join(
            name for name in relative_path.parent.parts if not (is_split and is_definite_split(name))
        )
        yield from _read_recording(audio, relative_path, speaker or None, texts, wanted)
    if 0 < len(transcribed) < len(pairs):
        example = next(audio for audio, texts in pairs if not texts)
        display.warn(
            f"Recordings left out for want of a text: {len(pairs) - len(transcribed)}, such as {example}."
        )
    if transcribed and unpaired_texts:
        display.warn(
            f"Texts left out for want of a recording: {len(unpaired_texts)}, such as {min(unpaired_texts)}."
        )


def read_pair(path: Path, wanted: Preference) -> Iterator[Utterance | Problem] | None:
    """Read a recording and its text, given either. Return None if `path` is neither."""
    stem, suffix = _split_name(path.name)
    if suffix not in AUDIO_SUFFIXES and suffix not in _COMPANION_SUFFIXES:
        return None
    directory = AudioDirectory(path.parent, sorted(sibling.name for sibling in path.parent.iterdir()))
    if suffix in AUDIO_SUFFIXES:
        if stem not in directory.companions:
            raise HarkenError(f"There is no {path.with_suffix('.txt')} with the words of {path}.")
        return _read_recording(path, Path(path.name), None, directory.companions[stem], wanted)
    if recording_stem := directory.find_recording_stem(stem, allows_language=True):
        audio = directory.recordings[recording_stem]
        return _read_recording(audio, Path(audio.name), None, {suffix: path}, wanted)
    if suffix in TEXT_SUFFIXES:
        return None  # It may be a table.
    raise HarkenError(f"There is no recording beside {path} with the same name, such as {stem}.wav.")


def _split_name(name: str) -> tuple[str, str]:
    """Return the stem in NFC, and the suffix in lower case."""
    path = PurePath(name)
    return unicodedata.normalize("NFC", path.stem), path.suffix.lower()


def _read_chapter(path: Path, recordings: dict[str, Path]) -> Iterator[Utterance | Problem]:
    """Takes its recordings out of `recordings`. Their names start with the speaker's."""
    for number, line in read_lines(path):
        name, _, text = clean(line).partition(" ")
        if audio := recordings.pop(name, None):
            yield Utterance(name, str(audio), UNMEASURED, text, name.split("-")[0], source=path, line=number)
        elif name:
            yield Problem(place_of(path, number), f"there is no recording {name} beside it.")


def _read_recording(
    audio: Path, name: Path, speaker: str | None, texts: Companions, wanted: Preference
) -> Iterator[Utterance | Problem]:
    plain, timed = (
        next((texts[suffix] for suffix in suffixes if suffix in texts), None)
        for suffixes in (TEXT_SUFFIXES, ANNOTATION_SUFFIXES)
    )
    try:
        length = read_header(audio).seconds
    except HarkenError as error:
        yield Problem(str(plain or timed), str(error))
        return
    try:
        if timed and (not plain or wanted.tiers or length > wanted.longest_untimed):
            annotations = read_annotations(timed, wanted.tiers, audio, wanted.seen)
            if not annotations:
                yield Problem(
                    str(timed), f"it has no text for {audio.name}. Add the text, or delete the file."
                )
            for text, start, end, voice, channel, line in annotations:
                seconds = round(min(end, length) - start, 6)
                utterance = Utterance(
                    default_id(name.as_posix(), start, channel),
                    str(audio),
                    seconds,
                    text,
                    voice or speaker,
                    start,
                    channel,
                    timed,
                    line,
                )
                cause = f"it runs from {start:g} to {end:g} s, and {audio.name} has {length:g} s."
                yield utterance if seconds > max(0, (end - start) / 2) else utterance.problem(cause)
        elif plain:
            yield Utterance(
                name.as_posix(), str(audio), length, _plain_text(plain, length), speaker, source=plain
            )
    except TierChoice as error:
        if not wanted.tiers:
            raise
        yield Problem("", str(error))
    except HarkenError as error:
        yield Problem("", str(error), is_fatal=True)


def _plain_text(path: Path, seconds: float) -> str:
    text = read_text(path).strip()
    lines = text.splitlines()
    if lines and all(map(_TIMED_LABEL.fullmatch, lines)):
        raise HarkenError(f"{path} has timed labels, and should hold only the words.")
    if _MARKUP.search(text):
        raise HarkenError(f"{path} holds HTML or XML markup. Save it as plain text, in UTF-8.")
    if _CUE_TIMES.search(text):
        raise HarkenError(f"{path} holds subtitles with their times. Rename it to end in .srt or .vtt.")
    # TIMIT's texts start with their first and last sample.
    span = re.match(r"0 (\d{4,9}) ", text)
    return clean(text[span.end() :] if span and abs(int(span[1]) / SAMPLE_RATE - seconds) < 0.1 else text)
