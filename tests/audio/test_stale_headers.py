import numpy as np
import pytest
from helpers import write_sphere
from media import write_media

from harken.audio.reading import read_audio, read_header

SAMPLES = np.random.default_rng(0).uniform(-0.5, 0.5, 6 * 16_000).astype(np.float32)
LIST_CHUNK = b"LIST\x12\x00\x00\x00INFOINAM\x06\x00\x00\x00title\x00"
ID3_TAG = b"ID3\x03\x00\x00\x00\x00\x07\x68" + bytes(1000)
WAV_TRAILERS = {
    "none": b"",
    "list": LIST_CHUNK,
    "list-and-id3": LIST_CHUNK + b"id3 " + len(ID3_TAG).to_bytes(4, "little") + ID3_TAG,
    "id3v2": ID3_TAG,
    "id3v1": b"TAG".ljust(128),
}
# The container, codec and muxer options; then the marker before the size field, the field's distance from
# that marker, its byte count and byte order, and the bytes that it counts besides the samples.
PCM_FORMATS = {
    "wav": ("wav", "pcm_s16le", {}, b"data", 4, 4, "little", 0),
    "rf64": ("wav", "pcm_s16le", {"rf64": "always"}, b"ds64", 16, 8, "little", 0),
    "w64": ("w64", "pcm_s16le", {}, b"data", 16, 8, "little", 24),
    "aiff": ("aiff", "pcm_s16be", {}, b"SSND", 4, 4, "big", 8),
    "caf": ("caf", "pcm_s16le", {}, b"data", 4, 8, "big", 4),
    "au": ("au", "pcm_s16be", {}, b".snd", 8, 4, "big", 0),
}


def overwrite_field(path, marker, distance, field):
    content = bytearray(path.read_bytes())
    offset = content.index(marker) + distance
    content[offset : offset + len(field)] = field
    path.write_bytes(content)


def assert_holds_all_samples(path):
    np.testing.assert_allclose(read_audio(path), SAMPLES, atol=1e-4)
    np.testing.assert_allclose(read_audio(path, 4.5, 1), SAMPLES[72_000:88_000], atol=1e-4)
    assert read_header(path).seconds == pytest.approx(6)


@pytest.mark.parametrize("declared_seconds", [0, 2, 5.9])
@pytest.mark.parametrize("name", PCM_FORMATS)
def test_pcm_after_the_declared_size_is_read(tmp_path, name, declared_seconds):
    container, codec, options, marker, distance, size_bytes, byte_order, overhead = PCM_FORMATS[name]
    path = write_media(tmp_path / "audio", container, codec, SAMPLES, options=options)
    sample_count = round(declared_seconds * 16_000)
    overwrite_field(path, marker, distance, (2 * sample_count + overhead).to_bytes(size_bytes, byte_order))
    if name == "aiff":
        overwrite_field(path, b"COMM", 10, sample_count.to_bytes(4))
        overwrite_field(path, b"FORM", 4, (2 * sample_count).to_bytes(4))
    if name == "rf64":
        overwrite_field(path, b"ds64", 24, sample_count.to_bytes(8, "little"))
    assert_holds_all_samples(path)


@pytest.mark.parametrize("data_size", [0, 64_000, 192_000, 2**31 - 1, 2**32 - 1])
@pytest.mark.parametrize("trailer", WAV_TRAILERS)
def test_wav_metadata_after_the_samples_is_not_audio(tmp_path, trailer, data_size):
    path = write_media(tmp_path / "audio", "wav", "pcm_s16le", SAMPLES)
    path.write_bytes(path.read_bytes() + WAV_TRAILERS[trailer])
    overwrite_field(path, b"data", 4, data_size.to_bytes(4, "little"))
    overwrite_field(path, b"RIFF", 4, data_size.to_bytes(4, "little"))
    assert_holds_all_samples(path)


def test_an_unknown_wav_chunk_after_the_samples_is_not_audio(tmp_path):
    path = write_media(tmp_path / "audio", "wav", "pcm_s16le", SAMPLES)
    path.write_bytes(path.read_bytes() + b"abcd" + (9001).to_bytes(4, "little") + b"x" * 9001)
    assert_holds_all_samples(path)


@pytest.mark.parametrize("sample_count", [0, 32_000])
def test_flac_frames_after_the_declared_length_are_read(tmp_path, sample_count):
    path = write_media(tmp_path / "audio", "flac", "flac", SAMPLES)
    overwrite_field(path, b"fLaC", 22, sample_count.to_bytes(4))
    assert_holds_all_samples(path)


def test_sphere_samples_after_the_declared_count_are_read(tmp_path):
    path = write_sphere(tmp_path / "audio", SAMPLES)
    overwrite_field(path, b"96000", 0, b"32000")
    assert_holds_all_samples(path)


@pytest.mark.parametrize("fraction", [0, 0.3, 0.97])
def test_mp3_frames_after_a_stale_xing_header_are_read(tmp_path, fraction):
    path = write_media(tmp_path / "audio", "mp3", "libmp3lame", SAMPLES)
    expected = read_audio(path)
    content = path.read_bytes()
    for distance in (8, 12):  # The frame count and the byte count.
        offset = content.index(b"Info") + distance
        overwrite_field(
            path, b"Info", distance, int(fraction * int.from_bytes(content[offset:][:4])).to_bytes(4)
        )
    actual = read_audio(path)
    np.testing.assert_array_equal(actual[: len(expected)], expected)
    np.testing.assert_allclose(read_audio(path, 4.5, 1), expected[72_000:88_000], atol=1e-3)
    assert read_header(path).seconds == pytest.approx(len(actual) / 16_000)
