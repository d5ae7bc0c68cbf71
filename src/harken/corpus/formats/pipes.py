"""Telling which file and channel a command in wav.scp would read. The command is never run."""

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from harken.audio.samples import MIX, parse_channel
from harken.errors import HarkenError

_SHELL_SIGNS = re.compile(r"[;&<>()`$*?]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"`$]*\"|\\.")
_SILENCED = re.compile(r"\s2> ?/dev/null")
_PIPE = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdout", "/dev/stdin")

Words = Sequence[str]


class Reading(NamedTuple):
    file: str
    channel: int | None = None


class _Unknown(Exception):
    """The word that shows a command to do more than convert."""


def parse_pipe(command: str) -> Reading:
    """For `sph2pipe`, `sox`, `flac`, `ffmpeg` and `cat`, alone or in a row, without the last bar."""
    command = _SILENCED.sub(" ", command)
    try:
        if sign := _SHELL_SIGNS.search(_QUOTED.sub("", command)):
            raise _Unknown(sign[0])
        lexer = shlex.shlex(command, posix=True, punctuation_chars="|")
        lexer.whitespace_split, lexer.commenters = True, ""
        stages: list[list[str]] = [[]]
        for word in lexer:
            if word == "|":
                stages.append([])
            else:
                stages[-1].append(word)
        first, *later = map(_parse_stage, stages)
        if first.file in _PIPE or any(stage.file not in _PIPE for stage in later):
            raise _Unknown("|")
    except (_Unknown, ValueError) as error:
        part = repr(str(error)) if isinstance(error, _Unknown) else "this line"
        raise HarkenError(
            f"harken never runs a command from a data file, and cannot do without one here because of {part}."
            " It understands sph2pipe, sox, flac and ffmpeg lines that only convert a file or pick a channel."
            " Write the audio to files, and name those."
        ) from None
    return Reading(
        first.file, next((each.channel for each in (first, *later) if each.channel is not None), None)
    )


def _parse_stage(stage: Words) -> Reading:
    name, *words = stage
    if PurePath(name).name not in _PROGRAMS:
        raise _Unknown(name)
    return _PROGRAMS[PurePath(name).name](words)


def _split(words: Words, flags: str, valued: str) -> tuple[list[str], dict[str, str]]:
    """The plain words, and the options' values. `flags` and `valued` match the harmless options."""
    plain, values, rest = [], {}, iter(words)
    for word in rest:
        if word == "-" or not word.startswith("-"):
            plain.append(word)
        elif re.fullmatch(valued, word):
            values[word] = next(rest, "")
        elif not re.fullmatch(flags, word):
            raise _Unknown(word)
    return plain, values


def _only(plain: Words) -> str:
    if len(plain) != 1:
        raise _Unknown(" ".join(plain))
    return plain[0]


def _sph2pipe(words: Words) -> Reading:
    plain, values = _split(words, "-[pua]", "-[fc]")
    return Reading(_only(plain), parse_channel(values["-c"]) if "-c" in values else None)


def _flac(words: Words) -> Reading:
    return Reading(_only(_split(words, "-[cdsf]+|--(decode|stdout|silent|totally-silent|force)", "")[0]))


def _cat(words: Words) -> Reading:
    return Reading(_only(_split(words, "", "")[0]))


def _sox(words: Words) -> Reading:
    quiet = r"-[qRDG]|-V\d?|--no-dither|--ignore-length"
    valued = "-[trbec]|--(type|rate|bits|encoding|channels)"
    plain, values = _split(
        words, quiet + r"|-[su124]|-[tr]\w+|-[bc]\d+|--(type|rate|bits|encoding|channels)=.*", valued
    )
    if len(plain) < 2 or plain[1] not in _PIPE:
        raise _Unknown(" ".join(plain))
    # Before the input, a rate or an encoding overrides the header's.
    if _split(words[: words.index(plain[0])], quiet + r"|-t\w+", "-t|--type")[1].get("-t") == "raw":
        raise _Unknown("raw")
    effects = " ".join(plain[2:])
    found = re.fullmatch(
        r"(?: ?(?:remix (\d+)|(remix -|remix 1,2|channels 1)|rate [\d.]+k?|dither))*", effects
    )
    if not found:
        raise _Unknown(effects)
    is_mixed = found[2] or "1" in (values.get("-c"), values.get("--channels")) or "-c1" in words
    return Reading(plain[0], parse_channel(found[1]) if found[1] else MIX if is_mixed else None)


def _ffmpeg(words: Words) -> Reading:
    valued = "-(i|f|v|loglevel|ar|ac|ab|b:a|acodec|c:a|sample_fmt|threads|map_channel|af|filter:a)"
    plain, values = _split(words, "-(y|vn|sn|nostdin|nostats|hide_banner|bitexact)", valued)
    if _only(plain) not in _PIPE or words.count("-i") != 1:
        raise _Unknown(plain[0])
    if overrides := {"-ar", "-ac", "-acodec", "-c:a"} & {*words[: words.index("-i")]}:
        raise _Unknown(min(overrides))
    channel = MIX if values.get("-ac") == "1" else None
    for option in {"-map_channel", "-af", "-filter:a"} & values.keys():
        found = re.fullmatch(
            r"(?:0\.0\.|pan=(?:mono|1c)\|c0=c)(\d+)|pan=(?:mono|1c)\|c0=F([LR])", values[option]
        )
        if not found:
            raise _Unknown(values[option])
        channel = int(found[1]) + 1 if found[1] else parse_channel(found[2])
    return Reading(values["-i"], channel)


_PROGRAMS = {"sph2pipe": _sph2pipe, "flac": _flac, "cat": _cat, "sox": _sox, "ffmpeg": _ffmpeg}
