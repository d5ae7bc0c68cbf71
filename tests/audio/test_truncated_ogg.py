import pytest
from media import synthesize_markers, write_media

from harken.audio.reading import Flawed, read_audio


@pytest.fixture(params=["libopus", "flac"])
def ogg_path(tmp_path, request):
    return write_media(tmp_path / "a.ogg", "ogg", request.param, synthesize_markers(6, [1]))


@pytest.mark.parametrize("page_bytes", [10, 28, 150])
def test_a_file_that_ends_inside_a_page_is_truncated(ogg_path, page_bytes):
    content = ogg_path.read_bytes()
    ogg_path.write_bytes(content[: content.rindex(b"OggS", 0, len(content) * 3 // 4) + page_bytes])
    with pytest.raises(Flawed, match="truncated"):
        read_audio(ogg_path)
    assert len(read_audio(ogg_path, 0, 1)) == 16_000


@pytest.mark.parametrize("trailer", [b"", bytes(512), b"TAG".ljust(128)])
def test_whole_pages_without_an_end_of_stream_flag_are_not_truncated(ogg_path, trailer):
    content = ogg_path.read_bytes()
    ogg_path.write_bytes(content[: content.rindex(b"OggS")] + trailer)
    assert len(read_audio(ogg_path)) > 4 * 16_000
