"""Samples as the content of an audio file."""

import io

import av

from harken.audio.samples import SAMPLE_RATE, Samples, as_frame


def encode_audio(samples: Samples, container_format: str, codec: str) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container_format) as container:
        stream = container.add_stream(codec, rate=SAMPLE_RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(as_frame(samples, SAMPLE_RATE)), *stream.encode(None)])
    return buffer.getvalue()
