"""`harken transcribe`"""

from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from typer import Argument, Exit, Option

from harken.cli.options import Channel, Recognition, Track, with_recognition
from harken.cli.outputs import name_ctm_recordings
from harken.cli.transcript_directory import TranscriptDirectory
from harken.display import Display, counted
from harken.errors import HarkenError
from harken.transcript.formats import Format, render
from harken.transcript.transcript import Transcript

# The default model's mean word confidence was 0.17 to 0.47 on clips in Iban, a language that it does not
# know, and 0.88 or more on clips in English and Russian, including telephone calls.
_MIN_KNOWN_LANGUAGE_CONFIDENCE = 0.6
_MIN_CONFIDENCE_WORD_COUNT = 5


@with_recognition
def transcribe(
    audio: Annotated[list[Path], Argument(help="Recordings, or folders of them.")],
    recognition: Recognition,
    output_format: Annotated[
        Format, Option("--format", case_sensitive=False, help="All but txt have times.")
    ] = Format.TXT,
    out: Annotated[
        Path | None,
        Option(help="Write a file per recording here. The same command continues an interrupted run."),
    ] = None,
    nbest: Annotated[int | None, Option(help="Alternatives to list, with --format json.")] = None,
    channel: Channel = None,
    track: Track = None,
) -> None:
    """Turn recordings into text."""
    from harken.audio.reading import read_header

    if nbest not in (None, 1) and output_format != Format.JSON:
        raise HarkenError("Only --format json has room for the alternatives that --nbest asks for.")
    display = Display(recognition.quiet)
    recordings = [pair for path in audio for pair in _recordings(path)]
    paths, relative_paths = zip(*(recordings if out is None else dict(recordings).items()), strict=True)
    recording_ids = name_ctm_recordings(paths) if output_format == Format.CTM else {}
    options: dict[str, Any] = {"nbest": nbest, "channel": channel, "track": track}
    directory = None
    if out is not None:
        all_options = asdict(recognition) | options
        directory = TranscriptDirectory(out, paths, relative_paths, output_format, all_options, recording_ids)
        if directory.complete_count:
            display.say(
                f"Skipping {counted(directory.complete_count, 'recording')} already transcribed in {out}."
            )
        paths = directory.pending_recordings
    elif len(paths) > 1 and not output_format.can_be_joined:
        raise HarkenError(
            f"As {output_format}, several recordings need a file each. Give a folder with --out."
        )
    if not paths:
        return
    if len(paths) == 1 and recognition.model is None:
        read_header(paths[0], track)  # A typo in its name should not wait for a download.

    failure_count = 0
    should_check_language = recognition.model is None and recognition.language is None
    results = recognition.load().try_each(paths, **options, **recognition.search)
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, HarkenError):
            display.warn(f"Error: {result}")
            failure_count += 1
            # Plain lines name no file, so an unreadable one keeps its position with an empty line.
            if out is None and output_format == Format.TXT:
                print(flush=True)
            continue
        if warning := result.describe_untranscribed():
            display.warn(f"{path}: {warning}")
        elif not result.text:
            display.say(f"No words were recognised in {path}.")
        if should_check_language and _has_low_confidence(result):
            should_check_language = False
            display.warn(
                f"{path}: confidence is low, so the language may be one that the model does not know."
                " It knows 25 European languages. For another, --language CODE selects Whisper."
            )
        if directory is None:
            print(
                render(result, str(path), output_format, recording_id=recording_ids.get(path)),
                end="",
                flush=True,
            )
        else:
            directory.write(
                path,
                render(
                    result, str(path), output_format, directory.targets[path].parent, recording_ids.get(path)
                ),
            )
    if directory is not None:
        directory.archive_journal()
        display.say(f"Wrote {counted(len(paths) - failure_count, f'.{output_format} file')} in {out}")
    if failure_count:
        raise Exit(2)


def _has_low_confidence(transcript: Transcript) -> bool:
    confidences = [word.confidence for word in transcript.words]
    if len(confidences) < _MIN_CONFIDENCE_WORD_COUNT:
        return False
    return fmean(confidences) < _MIN_KNOWN_LANGUAGE_CONFIDENCE


def _recordings(path: Path) -> list[tuple[Path, Path]]:
    """Each recording, and its name within the folder that was given."""
    from harken.audio.finding import find_audio

    if not path.is_dir():
        return [(path, Path(path.name))]
    if not (found := find_audio(path)):
        is_model = (path / "config.json").exists()
        raise HarkenError(f"{path} holds no recordings." + " A model is given with --model." * is_model)
    return [(recording, recording.relative_to(path)) for recording in found]
