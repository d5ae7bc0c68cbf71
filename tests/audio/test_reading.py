from pathlib import Path

import numpy as np
import pytest
from helpers import write_sphere, write_wav

from harken import HarkenError
from harken.audio.reading import Flawed, read_audio, read_header, read_in_parts
from harken.audio.samples import Resampler, resample, to_mono
from harken.audio.writing import encode_audio


def tone(rate, seconds=1.0):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100, 48_000])
@pytest.mark.parametrize("channels", [1, 2, 6, 12])
def test_any_rate_and_channel_count_gives_the_same_sound(tmp_path, rate, channels):
    path = write_wav(tmp_path / "a.wav", np.tile(tone(rate)[:, None], channels), rate)
    assert read_header(path).seconds == pytest.approx(1)
    np.testing.assert_allclose(read_audio(path)[100:-100], tone(16_000)[100:-100], atol=2e-3)


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("flac", "flac")])
@pytest.mark.parametrize("offset", [0.5, 7.25])
def test_a_stretch_equals_that_slice_of_the_whole(tmp_path, container, codec, offset):
    path = tmp_path / f"a.{container}"
    path.write_bytes(
        encode_audio(np.random.default_rng(0).uniform(-1, 1, 160_000).astype("f"), container, codec)
    )
    start = int(offset * 16_000)
    np.testing.assert_array_equal(read_audio(path, offset, 2), read_audio(path)[start : start + 32_000])


def test_resampling_in_pieces_equals_resampling_at_once():
    samples, resampler = tone(44_100), Resampler(44_100)
    pieces = [resampler.feed(piece) for piece in np.split(samples, [0, 1, 442, 9000])]
    np.testing.assert_allclose(
        np.concatenate([*pieces, resampler.finish()]), resample(samples, 44_100), atol=1e-6
    )


def test_arrays_in_any_layout_give_the_same_samples():
    samples = tone(16_000)
    stereo = np.stack([samples, samples])
    for array in (stereo, stereo.T, samples.astype(np.float64), (samples * 32768).astype(np.int16)):
        np.testing.assert_allclose(to_mono(array), samples, atol=1e-4)


@pytest.mark.parametrize(
    "array", [np.zeros((50, 50)), np.zeros((2, 2, 9)), np.array([np.nan]), np.array([2e4]), np.arange(9)]
)
def test_arrays_that_are_not_audio_are_refused(array):
    with pytest.raises(HarkenError):
        to_mono(array)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "empty"), (b"words " * 99, "not audio")]
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(HarkenError, match=f"bad.wav.*{cause}"):
        read_audio(tmp_path / "bad.wav")


def test_a_playlist_cannot_pull_in_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "other.wav", tone(16_000))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(HarkenError):
        read_audio(tmp_path / "list.wav")


def test_a_long_file_comes_in_parts_that_add_up_to_it(tmp_path):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 35 * 16_000)
    path = write_wav(tmp_path / "long.wav", samples)
    parts = list(read_in_parts(path))
    assert max(map(len, parts)) < 11 * 16_000
    np.testing.assert_allclose(np.concatenate(parts), samples, atol=1e-4)
    np.testing.assert_allclose(read_audio(path, 1.5, 22), samples[24_000:376_000], atol=1e-4)


def test_a_title_in_another_encoding_does_not_matter(tmp_path):
    content = encode_audio(tone(16_000), "wav", "pcm_s16le")
    assert b"Lavf" in content
    (tmp_path / "a.wav").write_bytes(content.replace(b"Lavf", b"caf\xe9"))
    assert len(read_audio(tmp_path / "a.wav")) == 16_000


def noise(seconds):
    return np.random.default_rng(0).uniform(-0.5, 0.5, 16_000 * seconds).astype("f")


CODECS = [
    ("wav", "pcm_s24le"),
    ("flac", "flac"),
    ("mp3", "libmp3lame"),
    ("ogg", "libopus"),
    ("adts", "aac"),
    ("ipod", "aac"),
]


@pytest.mark.parametrize(("container", "codec"), CODECS)
def test_a_whole_file_has_the_length_of_its_header(tmp_path, container, codec):
    (path := tmp_path / "a").write_bytes(
        encode_audio(np.concatenate([noise(3), np.zeros(60_000, "f")]), container, codec)
    )
    assert read_header(path).seconds == pytest.approx(6.75, abs=0.15)
    assert len(read_audio(path)) / 16_000 == pytest.approx(6.75, abs=0.15)


@pytest.mark.parametrize(("container", "codec"), [*CODECS[:3], ("webm", "libopus")])
def test_a_truncated_file_gives_what_it_has_and_then_says_so(tmp_path, container, codec):
    content = encode_audio(noise(4), container, codec)
    (path := tmp_path / "a").write_bytes(content[: len(content) // 2])
    parts = []
    with pytest.raises(Flawed, match=r"truncated|damaged"):
        parts.extend(read_in_parts(path))
    assert sum(map(len, parts)) / 16_000 == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize("seed", range(40))
def test_random_damage_gives_audio_or_a_clear_error(tmp_path, seed):
    random = np.random.default_rng(seed)
    content = np.frombuffer(encode_audio(noise(1), *CODECS[seed % len(CODECS)]), np.uint8).copy()
    content[random.integers(random.choice([60, len(content)]), size=8)] = random.integers(256, size=8)
    (path := tmp_path / "a").write_bytes(content.tobytes())
    try:
        assert read_header(path).seconds >= 0 and np.isfinite(read_audio(path)).all()
    except HarkenError as error:
        assert str(path) in str(error)


def test_sphere_is_read_and_its_one_unreadable_coding_is_named(tmp_path):
    both = np.stack([noise(4), noise(4)[::-1]], axis=1)
    path = write_sphere(tmp_path / "a.sph", both)
    np.testing.assert_allclose(
        np.concatenate([*read_in_parts(path, 2.5, 1, 2)]), both[40_000:56_000, 1], atol=1e-4
    )
    with pytest.raises(HarkenError, match=r"shorten-compressed μ-law.*sph2pipe"):
        read_audio(write_sphere(tmp_path / "b.sph", both, coding="ulaw,embedded-shorten-v2.00"))


@pytest.mark.parametrize("name", ["concat:a.wav|a.wav", "pipe:0", "file:b.wav", "-i.wav"])
def test_a_name_is_never_a_protocol(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / name, tone(16_000))
    assert len(read_audio(Path(name))) == 16_000
