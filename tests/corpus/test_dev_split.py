import random
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from helpers import write_wav

from harken import HarkenError
from harken.corpus.fingerprints import FingerprintTable, SplitRecord
from harken.corpus.split import sample_for_scoring, split_off_dev
from harken.corpus.utterance import Utterance, total_seconds


def make_utterances(count, utterances_per_speaker=None, prefix="", seconds=5):
    """Speakers arrive one after another, so a longer list is a shorter one that has grown."""
    return [
        Utterance(
            f"{prefix}{index}",
            f"corpus/{prefix}{index}.wav",
            seconds,
            "one two three",
            None if utterances_per_speaker is None else f"{prefix}speaker{index // utterances_per_speaker}",
        )
        for index in range(count)
    ]


def get_ids(utterances):
    return {utterance.id for utterance in utterances}


def split_ids(utterances, record=None):
    return [get_ids(side) for side in split_off_dev(utterances, record)]


def write_noise(path, seed, seconds=1):
    return write_wav(path, np.random.default_rng(seed).uniform(-0.5, 0.5, seconds * 16_000))


@pytest.mark.parametrize("utterances_per_speaker", [None, 10_000])
def test_no_utterance_changes_side_between_eight_minutes_and_three_hours(utterances_per_speaker):
    corpus = make_utterances(2100, utterances_per_speaker)
    final_train, final_dev = split_ids(corpus)
    assert 170 < len(final_dev) < 240
    for count in (100, 380, 1100, 1300):
        train, dev = split_ids(corpus[:count])
        assert train <= final_train
        assert dev <= final_dev


def test_speakers_are_held_out_whole_and_keep_their_side_as_more_arrive():
    corpus = make_utterances(1500, utterances_per_speaker=10)
    final_train, final_dev = split_off_dev(corpus)
    assert {utterance.speaker for utterance in final_train}.isdisjoint(
        utterance.speaker for utterance in final_dev
    )
    for count in (400, 1000):
        train, dev = split_ids(corpus[:count])
        assert train <= get_ids(final_train)
        assert dev <= get_ids(final_dev)


def test_order_directory_format_and_text_do_not_affect_the_split():
    corpus = make_utterances(200)
    changed = [
        replace(utterance, file=f"/moved/{utterance.id}.flac", text="corrected") for utterance in corpus[::-1]
    ]
    assert split_ids(changed) == split_ids(corpus)


@pytest.mark.parametrize("utterances_per_speaker", [None, 20, 5000])
def test_a_large_corpus_has_a_bounded_dev_set_that_takes_nothing_from_earlier_train(utterances_per_speaker):
    corpus = make_utterances(20_000, utterances_per_speaker, seconds=15)
    splits = [split_off_dev(corpus[:count]) for count in (2000, 6000, 20_000)]
    assert 7200 <= total_seconds(splits[-1][1]) <= 7500
    for (earlier_train, _), (_, later_dev) in pairwise(splits):
        assert get_ids(earlier_train).isdisjoint(get_ids(later_dev))


@pytest.mark.parametrize("count", [2, 3, 10, 50, 200])
@pytest.mark.parametrize("utterances_per_speaker", [None, 1, 25, 1000])
def test_both_sides_have_a_useful_size_whatever_the_names(count, utterances_per_speaker):
    for prefix in "abcdefghijklmnopqrst":
        train, dev = split_off_dev(make_utterances(count, utterances_per_speaker, prefix))
        assert len(train) + len(dev) == count
        assert max(1, count // 25) <= len(dev) <= max(1, count // 4)


def test_one_long_recording_is_split_by_segment_and_keeps_its_sides_as_it_is_transcribed(tmp_path):
    audio = write_noise(tmp_path / "interview.wav", seed=0)
    corpus = [Utterance(str(index), audio, 5, "text", offset=5 * index) for index in range(400)]
    final_train, final_dev = split_ids(corpus)
    train, dev = split_ids(corpus[:150])
    assert 25 < len(final_dev) < 55
    assert train <= final_train
    assert dev <= final_dev


@pytest.mark.parametrize("prefix", "abcdefgh")
def test_with_a_record_no_utterance_changes_side_from_two_utterances_to_many_speakers(prefix):
    corpus = make_utterances(300, utterances_per_speaker=12, prefix=prefix)
    record = None
    earlier_train = earlier_dev = set()
    for count in (2, 10, 30, 100, 130, 300):
        train, dev = split_off_dev(corpus[:count], record)
        assert earlier_train <= get_ids(train)
        assert earlier_dev <= get_ids(dev)
        earlier_train, earlier_dev = get_ids(train), get_ids(dev)
        record = SplitRecord.from_utterances(train, dev)


def test_a_fully_trained_corpus_needs_an_explicit_dev_set_until_it_grows():
    corpus = make_utterances(110)
    record = SplitRecord.from_utterances(corpus[:100], [])
    with pytest.raises(HarkenError, match=r"trained on every utterance.*--dev"):
        split_off_dev(corpus[:100], record)
    _, dev = split_ids(corpus, record)
    assert set() < dev < get_ids(corpus[100:])


def test_the_starting_models_dev_set_can_be_trained_on():
    corpus = make_utterances(110)
    train, _ = split_off_dev(corpus, SplitRecord.from_utterances([], corpus[:100]))
    assert len(train) > 80


def test_fingerprints_survive_renaming_correction_and_conversion_but_not_other_audio(tmp_path):
    original = Utterance("a", write_noise(tmp_path / "old/001.wav", seed=0), 1, "yes")
    table = FingerprintTable.from_utterances([original])
    renamed = shutil.copy(original.file, tmp_path / "renamed.wav")
    assert replace(original, file=renamed, text="corrected", speaker="named") in table
    converted = write_wav(tmp_path / "converted/001.wav", original.read()[::2], rate=8000)
    assert replace(original, file=converted) in table
    assert replace(original, file=write_noise(tmp_path / "new/001.wav", seed=1), text="no") not in table


@pytest.mark.parametrize(
    ("offset", "seconds", "channel", "expected"),
    [(2.2, 1.9, 1, True), (0, 10, None, True), (3, 2, 1, True), (6, 2, 1, False), (2, 2, 2, False)],
)
def test_fingerprints_match_segments_by_overlap(tmp_path, offset, seconds, channel, expected):
    audio = write_noise(tmp_path / "call.wav", seed=0)
    table = FingerprintTable.from_utterances(
        Utterance("", audio, 2, "text", offset=start, channel=1) for start in (2, 4)
    )
    assert (Utterance("", audio, seconds, "other", offset=offset, channel=channel) in table) == expected


@pytest.mark.parametrize("length", [0, 3, 200])
def test_a_truncated_record_is_named(tmp_path, length):
    path = tmp_path / "splits.npz"
    SplitRecord.from_utterances(make_utterances(5), []).write_file(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(HarkenError, match=r"splits\.npz is damaged"):
        SplitRecord.read_file(path)


def test_the_scoring_sample_is_large_enough_and_unbiased_in_length_and_position():
    rng = random.Random(1)
    corpus = [replace(utterance, seconds=rng.choice([1, 29])) for utterance in make_utterances(1000)]
    sample = sample_for_scoring(corpus, seconds=10)
    assert len(sample) == 67  # The fewest with 200 words.
    assert total_seconds(sample) / len(sample) == pytest.approx(15, abs=4)
    assert np.mean([int(utterance.id) for utterance in sample]) == pytest.approx(500, abs=100)
    assert sample_for_scoring(corpus[:16], seconds=1) == corpus[:16]
