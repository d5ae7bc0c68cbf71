import pytest
from helpers import sung
from media import write_media

import harken


def test_transcribe_names_the_default_track_and_takes_another(trained, tmp_path, capsys):
    path = write_media(tmp_path / "a.mkv", "matroska", "flac", sung("ab ca"), sung("bc b"), default_track=2)
    recognizer = harken.load(trained)
    assert recognizer.transcribe(path).text == "bc b"
    assert "Transcribing track 2" in " ".join(capsys.readouterr().err.split())
    assert recognizer.transcribe(path, track=1).text == "ab ca"
    with pytest.raises(harken.HarkenError, match="track must be a number from 1, not 0"):
        recognizer.transcribe(path, track=0)
    with pytest.raises(harken.HarkenError, match="applies only to the path of a file"):
        recognizer.transcribe(sung("ab"), sample_rate=16_000, track=2)


def test_word_times_include_the_delay_of_a_late_track(trained, tmp_path):
    paths = [
        write_media(
            tmp_path / f"{delay}.mkv", "matroska", "flac", sung("ab ca"), delay=delay, video_seconds=6
        )
        for delay in (0, 4)
    ]
    prompt, late = harken.load(trained).transcribe(paths)
    assert late.words[-1].start == pytest.approx(prompt.words[-1].start + 4, abs=0.15)
