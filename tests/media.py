"""Media files with known timestamps, built with PyAV."""

from fractions import Fraction

import av
import numpy as np

_VIDEO_CODECS = {"webm": "libvpx", "mpegts": "mpeg2video", "mpeg": "mpeg2video", "flv": "flv"}


def write_media(
    path,
    container_format,
    codec,
    *tracks,
    rate=16_000,
    clock_start=0,
    delay=0,
    video_seconds=0,
    retime=None,
    default_track=None,
    options=None,
):
    """Write each of `tracks`, (samples,) or (samples, 2), starting `delay` seconds after `clock_start`.

    `retime` maps a packet's time since `clock_start` to its new time, or to None to drop the packet.
    """
    with av.open(str(path), "w", format=container_format, options=options or {}) as container:
        if video_seconds:
            video = container.add_stream(_VIDEO_CODECS.get(container_format, "mpeg4"), rate=25)
            video.cctx.width = video.cctx.height = 16
        layouts = ["mono" if samples.ndim == 1 else "stereo" for samples in tracks]
        streams = [
            container.add_stream(codec, rate=rate, layout=layout, options={"strict": "-2"})
            for layout in layouts
        ]
        if default_track:
            streams[default_track - 1].disposition = av.stream.Disposition.default

        packets = []
        for index in range(0, round(video_seconds * 25), 5):
            picture = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
            picture.pts = index + round(clock_start * 25)
            packets += video.encode(picture)
        if video_seconds:
            packets += video.encode(None)
        for stream, layout, samples in zip(streams, layouts, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", layout)
            frame.sample_rate = rate
            frame.time_base = Fraction(1, rate)
            frame.pts = round((clock_start + delay) * rate)
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                if retime and packet.size:
                    seconds = retime(packet.pts * float(packet.time_base) - clock_start)
                    if seconds is None:
                        continue
                    packet.pts = packet.dts = round((seconds + clock_start) / float(packet.time_base))
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: packet.dts * float(packet.time_base)))
    return path


def synthesize_markers(seconds, marker_times, rate=16_000, seed=0):
    """Return a faint chirp, which differs at every offset, with a loud 0.1 s tone at each marker time."""
    times = np.arange(round(seconds * rate)) / rate
    phase = np.random.default_rng(seed).uniform(0, 6)
    samples = 0.05 * np.sin(2 * np.pi * (300 + 200 * times / seconds) * times + phase)
    for start in marker_times:
        samples += 0.6 * np.sin(2 * np.pi * 1000 * times) * ((start <= times) & (times < start + 0.1))
    return samples.astype(np.float32)


def find_markers(samples, rate=16_000):
    loud_times = np.flatnonzero(np.abs(samples) > 0.3) / rate
    return loud_times[np.diff(loud_times, prepend=-1) > 0.2].tolist()
