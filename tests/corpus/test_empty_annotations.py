import numpy as np
import pytest
from helpers import write_wav

from harken.corpus.reading import Reader


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.srt", ""), ("a.vtt", "WEBVTT\n"), ("a.srt", "1\n00:00:00,000 --> 00:00:01,000\n<i></i>\n")],
)
def test_subtitles_without_text_are_a_named_problem(tmp_path, name, content):
    for stem in "ab":
        write_wav(tmp_path / f"{stem}.wav", np.zeros(16_000, np.float32))
    (tmp_path / name).write_text(content)
    (tmp_path / "b.txt").write_text("hello")
    utterances, problems = Reader().scan(tmp_path, "test")
    assert [utterance.text for utterance in utterances] == ["hello"]
    assert [problem.place for problem in problems] == [str(tmp_path / name)]
    assert "no text for a.wav" in problems[0].cause
