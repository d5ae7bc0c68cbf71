import tracemalloc

import numpy as np
import pytest
from media import find_markers, synthesize_markers, write_media

from harken import HarkenError
from harken.audio.reading import Flawed, decode, read_audio, read_header

# The container, codec and sample rate, and whether the file has video.
FORMATS = [
    ("matroska", "aac", 22_050, True),
    ("matroska", "flac", 16_000, True),
    ("matroska", "pcm_s16le", 16_000, False),
    ("webm", "libopus", 48_000, True),
    ("mp4", "aac", 16_000, True),
    ("mp4", "aac", 16_000, False),
    ("mpegts", "aac", 16_000, True),
    ("mpegts", "mp2", 32_000, False),
    ("mpeg", "mp2", 32_000, True),
    ("flv", "aac", 22_050, True),
    ("ogg", "libopus", 48_000, False),
    ("ogg", "flac", 16_000, False),
]
TS_WRAP_SECONDS = 2**33 / 90_000


def decode_samples(path, offset=0, duration=None):
    blocks = list(decode(path, offset, duration))
    return np.concatenate([block.channels for block in blocks]), blocks[0].rate


def assert_reads_agree(path, seed=0, atol=0.02):
    """Assert that the header's duration and reads by offset match the whole read, to the sample."""
    whole, rate = decode_samples(path)
    assert read_header(path).seconds == pytest.approx(len(whole) / rate, abs=0.003)
    rng = np.random.default_rng(seed)
    for start in rng.integers(len(whole) - 100, size=5):
        count = rng.integers(1, 4 * rate)
        actual, _ = decode_samples(path, start / rate, count / rate)
        np.testing.assert_allclose(
            actual, whole[start : start + count], atol=atol, err_msg=f"{start / rate} s"
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("container", "codec", "rate", "has_video"), FORMATS)
def test_markers_and_offsets_follow_presentation_time(tmp_path, container, codec, rate, has_video, seed):
    rng = np.random.default_rng([seed, rate, len(container)])
    delay = round(rng.uniform(0.3, 12), 2) if has_video and seed else 0
    gap_start = delay + rng.uniform(3, 4)
    gap_end = gap_start + (rng.uniform(0.2, 3) if seed else 0)
    path = write_media(
        tmp_path / "media",
        container,
        codec,
        synthesize_markers(10, [1, 9], rate, seed),
        rate=rate,
        clock_start=[0, 5000, round(TS_WRAP_SECONDS - 6)][seed] if container == "mpegts" else 0,
        delay=delay,
        video_seconds=delay + 12 if has_video else 0,
        retime=lambda seconds: None if gap_start <= seconds < gap_end else seconds,
    )
    # These containers cannot declare the encoder's delay, so a player plays it.
    encoder_delay = 1024 / rate if container in ("mpegts", "mpeg", "flv") else 0
    assert find_markers(read_audio(path)) == pytest.approx([delay + 1, delay + 9], abs=encoder_delay + 0.005)
    assert_reads_agree(path, seed)


@pytest.mark.parametrize(
    ("container", "codec"), [("mp3", "libmp3lame"), ("ipod", "aac"), ("ogg", "libopus"), ("caf", "alac")]
)
def test_encoder_delay_is_not_part_of_the_time_axis(tmp_path, container, codec):
    path = write_media(tmp_path / "a", container, codec, synthesize_markers(6, [1, 5], 48_000), rate=48_000)
    assert find_markers(read_audio(path)) == pytest.approx([1, 5], abs=0.002)
    assert len(read_audio(path)) == 6 * 16_000
    assert_reads_agree(path)


@pytest.mark.parametrize("max_jitter", [0.004, 0.03])
def test_timestamp_jitter_inserts_no_silence(tmp_path, max_jitter):
    rng = np.random.default_rng(0)
    samples = synthesize_markers(12, [1, 11])
    clean = write_media(tmp_path / "clean", "matroska", "aac", samples)
    jittered = write_media(
        tmp_path / "jittered",
        "matroska",
        "aac",
        samples,
        retime=lambda seconds: (
            seconds + (rng.uniform(-max_jitter, max_jitter) if 0.2 < seconds < 11.5 else 0)
        ),
    )
    np.testing.assert_array_equal(read_audio(jittered), read_audio(clean))
    assert_reads_agree(jittered)


def test_packets_stamped_late_in_bursts_insert_no_silence(tmp_path):
    samples = synthesize_markers(8, [1, 7])
    clean = write_media(tmp_path / "clean", "matroska", "aac", samples)
    late = write_media(
        tmp_path / "late",
        "matroska",
        "aac",
        samples,
        retime=lambda seconds: 3.5 + (seconds - 3) / 6 if 3 < seconds < 3.6 else seconds,
    )
    np.testing.assert_array_equal(read_audio(late), read_audio(clean))


def test_a_single_lost_packet_keeps_its_duration(tmp_path):
    path = write_media(
        tmp_path / "media",
        "webm",
        "libopus",
        synthesize_markers(9, [1, 8]),
        retime=lambda seconds: None if 2 <= seconds < 2.02 else seconds,
    )
    assert find_markers(read_audio(path)) == pytest.approx([1, 8], abs=0.003)
    assert_reads_agree(path)


def test_samples_that_outrun_their_timestamps_stay_within_a_tenth_of_a_second(tmp_path):
    samples = synthesize_markers(60, [1, 59])
    path = write_media(
        tmp_path / "media", "matroska", "flac", samples, retime=lambda seconds: 0.994 * seconds
    )
    assert find_markers(read_audio(path)) == pytest.approx([0.994, 0.994 * 59], abs=0.11)


@pytest.mark.parametrize(
    ("container", "codec"), [("matroska", "flac"), ("mp4", "aac"), ("mpegts", "aac"), ("ogg", "libopus")]
)
def test_a_jump_of_hours_is_a_discontinuity(tmp_path, container, codec):
    path = write_media(
        tmp_path / "media",
        container,
        codec,
        synthesize_markers(14, [1, 13]),
        retime=lambda seconds: seconds + (4 * 3600 if seconds > 4 else 0),
    )
    assert find_markers(read_audio(path)) == pytest.approx([1, 13], abs=0.07)
    assert_reads_agree(path)


def test_a_long_gap_is_kept_while_the_video_plays(tmp_path):
    path = write_media(
        tmp_path / "media",
        "mpegts",
        "aac",
        synthesize_markers(6, [1, 5]),
        video_seconds=96,
        retime=lambda seconds: seconds + (90 if seconds > 3 else 0),
    )
    assert find_markers(read_audio(path)) == pytest.approx([1, 95], abs=0.07)
    assert_reads_agree(path)


def test_a_gap_is_streamed_in_blocks(tmp_path):
    path = write_media(
        tmp_path / "media",
        "matroska",
        "flac",
        synthesize_markers(4, []),
        retime=lambda seconds: seconds + (1200 if seconds > 2 else 0),
    )
    tracemalloc.start()
    sample_count = sum(len(block.channels) for block in decode(path))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sample_count == 1204 * 16_000
    assert peak_bytes < 5e6


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("wav", "pcm_s16le"),
        ("w64", "pcm_s16le"),
        ("aiff", "pcm_s16be"),
        ("caf", "pcm_s16le"),
        ("au", "pcm_s16be"),
        ("flac", "flac"),
        ("ogg", "libopus"),
        ("webm", "libopus"),
        ("ipod", "aac"),
        ("mp3", "libmp3lame"),
        ("adts", "aac"),
        ("mpegts", "aac"),
    ],
)
def test_concatenated_files_are_read_in_sequence(tmp_path, container, codec):
    content = write_media(tmp_path / "part", container, codec, synthesize_markers(9, [1, 8])).read_bytes()
    path = tmp_path / "joined"
    path.write_bytes(content * 2)
    # These streams have no file boundaries, so the encoder's padding is played.
    tolerance = 0.25 if container in ("mp3", "adts", "mpegts") else 0.003
    assert find_markers(read_audio(path)) == pytest.approx([1, 8, 10, 17], abs=tolerance)
    assert_reads_agree(path)


@pytest.mark.parametrize(("container", "codec"), [("ogg", "flac"), ("wav", "pcm_s16le")])
def test_concatenated_files_may_change_rate_and_channel_count(tmp_path, container, codec):
    stereo = np.tile(synthesize_markers(3, [2], 44_100)[:, None], 2)
    first = write_media(tmp_path / "first", container, codec, synthesize_markers(3, [1]))
    second = write_media(tmp_path / "second", container, codec, stereo, rate=44_100)
    path = tmp_path / "joined"
    path.write_bytes(first.read_bytes() + second.read_bytes())
    assert find_markers(read_audio(path)) == pytest.approx([1, 5], abs=0.003)
    assert_reads_agree(path)


def test_an_undecodable_second_file_is_reported_after_the_first_is_read(tmp_path):
    path = write_media(tmp_path / "media", "ogg", "flac", synthesize_markers(3, [1]))
    path.write_bytes(path.read_bytes() + b"OggS\x00\x02" + bytes(20_000))
    blocks = []
    with pytest.raises(Flawed, match="damaged"):
        blocks.extend(decode(path))
    assert sum(len(block.channels) for block in blocks) == 3 * 16_000


@pytest.mark.parametrize(("container", "options"), [("matroska", {}), ("mp4", {"movflags": "faststart"})])
def test_a_truncated_video_is_reported(tmp_path, container, options):
    samples = synthesize_markers(8, [])
    path = write_media(tmp_path / "media", container, "aac", samples, video_seconds=8, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(Flawed, match="truncated"):
        read_audio(path)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [("mp4", "aac", {"movflags": "frag_keyframe+delay_moov"}), ("webm", "libopus", {"live": "1"})],
)
def test_files_written_as_streams_have_the_same_time_axis(tmp_path, container, codec, options):
    samples = synthesize_markers(6, [1, 5])
    path = write_media(tmp_path / "a", container, codec, samples, delay=3, video_seconds=9, options=options)
    assert find_markers(read_audio(path)) == pytest.approx([4, 8], abs=0.005)
    assert_reads_agree(path)


def test_an_edit_list_that_trims_the_start_is_applied(tmp_path):
    path = write_media(tmp_path / "media", "mp4", "aac", synthesize_markers(8, [1, 3, 7]), delay=-2)
    assert find_markers(read_audio(path)) == pytest.approx([1, 5], abs=0.002)
    assert_reads_agree(path)


@pytest.mark.parametrize("container", ["matroska", "mp4"])
def test_the_default_track_is_read_unless_another_is_given(tmp_path, container):
    tracks = [synthesize_markers(4, [1]), synthesize_markers(5, [3])]
    path = write_media(tmp_path / "media", container, "aac", *tracks, video_seconds=6, default_track=2)
    assert read_header(path) == (pytest.approx(5, abs=0.002), 1, 2, 2)
    assert find_markers(read_audio(path)) == pytest.approx([3], abs=0.002)
    assert find_markers(read_audio(path, track=1)) == pytest.approx([1], abs=0.002)
    with pytest.raises(HarkenError, match="no audio track 3, only 2"):
        read_audio(path, track=3)
