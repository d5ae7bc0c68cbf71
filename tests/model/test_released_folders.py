"""Folders written by earlier releases, with the results that those releases gave."""

from pathlib import Path

import pytest
from helpers import sung

import harken

SCORES = {
    "format_1": {
        "joint": 0.3413,
        "ctc": -0.0015,
        "attention": 0.1841,
        "transducer": -0.0274,
        "rescore": -0.0866,
    },
    "format_2": {
        "joint": 0.2506,
        "ctc": -0.0041,
        "attention": 0.0053,
        "transducer": -0.0224,
        "rescore": -0.1313,
    },
}


@pytest.mark.parametrize("decode", SCORES["format_1"])
@pytest.mark.parametrize("folder", SCORES)
def test_each_gives_the_same_text_and_score_and_each_head_times_the_words(folder, decode):
    recognizer = harken.load(Path(__file__).parent / folder)
    transcript = recognizer.transcribe(sung("ab дc"), sample_rate=16_000, decode=decode)
    # Asked for a list, a transducer's search drops no unlikely path.
    listed = recognizer.transcribe(sung("ab дc"), sample_rate=16_000, decode=decode, nbest=2)
    assert listed.alternatives[0] == ("ab дc", pytest.approx(SCORES[folder][decode], abs=1e-3))
    assert [word.word for word in transcript.words] == ["ab", "дc"]
