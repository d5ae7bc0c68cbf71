import json

import numpy as np
import pytest
from helpers import write_lines, write_wav

from harken import HarkenError
from harken.audio.features import FeatureConfig, log_mel
from harken.corpus.batches import group_by_length
from harken.corpus.cache import FeatureCache
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance


def read(path):
    return Reader().read(path)


def noise(seconds=1, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, int(16_000 * seconds))


def test_a_folder_and_its_manifest_are_the_same_corpus(small_corpus):
    assert read(small_corpus.parent) == read(small_corpus)


def test_a_written_manifest_reads_back_from_anywhere(small_corpus, tmp_path):
    write_manifest(tmp_path / "copy.jsonl", read(small_corpus))
    assert read(tmp_path / "copy.jsonl") == read(small_corpus)


def test_a_folder_names_speakers_and_reports_missing_transcripts(tmp_path, capsys):
    write_wav(tmp_path / "ana/one.WAV", noise()).with_suffix(".txt").write_bytes(
        "\ufeffcafe\u0301\r\nnoir".encode()
    )
    write_wav(tmp_path / "ana/two.wav", noise())
    (tmp_path / "ana/._one.wav").write_bytes(b"junk")
    (utterance,) = read(tmp_path)
    assert (utterance.id, utterance.speaker, utterance.text) == ("ana/one.WAV", "ana", "café noir")
    assert "two.wav" in capsys.readouterr().err


def test_linked_folders_are_read_once_even_in_a_loop(small_corpus, tmp_path):
    (tmp_path / "speaker").symlink_to(small_corpus.parent)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(read(tmp_path)) == 20


def test_utf16_without_its_mark_is_refused(tmp_path):
    write_wav(tmp_path / "a.wav", noise()).with_suffix(".txt").write_text("yes", encoding="utf-16-le")
    with pytest.raises(HarkenError, match="UTF-16"):
        read(tmp_path)


@pytest.mark.parametrize("offset", [1.5, 30])
def test_an_offset_past_the_end_is_an_error(tmp_path, offset):
    with pytest.raises(HarkenError, match="past its end"):
        Utterance("a", write_wav(tmp_path / "a.wav", noise()), 1, "x", offset=offset).read()


def test_a_manifest_as_windows_saves_it(tmp_path):
    write_wav(tmp_path / "a.wav", noise(3))
    line = {"audio_filepath": "a.wav", "text": " one\u2028two ", "speaker": 7, "offset": 1, "duration": 0.5}
    (tmp_path / "m.jsonl").write_bytes(f"\ufeff{json.dumps(line, ensure_ascii=False)}\r\n\r\n".encode())
    (utterance,) = read(tmp_path / "m.jsonl")
    assert (utterance.text, utterance.speaker, len(utterance.read())) == ("one two", "7", 8000)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{oops", "not JSON"),
        (b"[1]", "object"),
        (b'{"audio_filepath": "a.wav"}', "text"),
        (b'{"audio_filepath": "b.wav", "text": "x"}', "no file"),
        (b'{"audio_filepath": "a.wav", "text": "x", "duration": -1}', "duration"),
        (b'{"audio_filepath": "a.wav", "text": "caf\xe9"}', "UTF-8"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, cause):
    write_wav(tmp_path / "a.wav", noise())
    manifest = write_lines(tmp_path / "m.jsonl", [{"audio_filepath": "a.wav", "text": "x"}])
    manifest.write_bytes(manifest.read_bytes() + line)
    with pytest.raises(HarkenError, match=f"m.jsonl, line 2: .*{cause}"):
        read(manifest)


def test_batches_hold_everything_once_within_their_capacity():
    lengths = np.random.default_rng(0).uniform(0.1, 30, 500)
    batches = group_by_length(lengths, 25)
    assert sorted(index for batch in batches for index in batch) == list(range(500))
    assert all(len(batch) == 1 or len(batch) * lengths[batch].max() <= 25 for batch in batches)


def test_the_cache_decodes_once_and_notices_changes(tmp_path, monkeypatch):
    utterance = Utterance("a", write_wav(tmp_path / "a.wav", noise()), 1, "x")
    first = FeatureCache(FeatureConfig(), 1).load(utterance)
    np.testing.assert_allclose(first, log_mel(utterance.read(), FeatureConfig()), atol=0.01)
    with monkeypatch.context() as patch:
        patch.delattr(Utterance, "read")
        np.testing.assert_array_equal(FeatureCache(FeatureConfig(), 1).load(utterance), first)
    assert FeatureCache(FeatureConfig(mels=40), 1).load(utterance).shape == (100, 40)
    write_wav(tmp_path / "a.wav", noise(2))
    assert len(FeatureCache(FeatureConfig(), 1).load(utterance)) == 200


def test_the_cache_stays_under_its_cap_and_makes_room_for_a_new_run(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    seen = set()
    for run in range(2):
        cache = FeatureCache(FeatureConfig(), gigabytes=50_000 / 1e9)  # Room for three.
        for index in range(5):
            assert (
                len(cache.load(Utterance("", write_wav(tmp_path / f"{run}-{index}.wav", noise()), 1, "")))
                == 100
            )
        entries = set((tmp_path / "cache").rglob("*.mel"))
        assert len(entries) == len(entries - seen) == 3
        seen |= entries
