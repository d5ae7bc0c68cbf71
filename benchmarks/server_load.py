"""Load on `harken serve` over loopback: many uploads beside batch `transcribe`, or many live streams."""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
from websockets.asyncio.client import connect

import harken
from harken.audio.samples import SAMPLE_RATE
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance, total_seconds
from harken.text.error_rates import word_error_rate
from harken.text.scoring import normalized

PACKET_SECONDS = 0.1


@contextmanager
def serving(model: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [Path(sys.executable).with_name("harken"), "serve", "--model", model, "--port", "0", "--quiet"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stderr.readline().split(":")[2].split()[0]), psutil.Process(process.pid)
        finally:
            process.terminate()
            print(process.stderr.read(), end="")


async def upload(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, content: bytes) -> str:
    """Bare HTTP, since the clients share the cores with the server."""
    body = (
        b'--x0x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n--x0x--\r\n'
        % content
    )
    head = b"POST /v1/audio/transcriptions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % len(body)
    writer.write(head + b"Content-Type: multipart/form-data; boundary=x0x\r\n\r\n" + body)
    length = (await reader.readuntil(b"\r\n\r\n")).lower().partition(b"content-length: ")[2].split()[0]
    return json.loads(await reader.readexactly(int(length)))["text"]


async def uploads(model: str, utterances: list[Utterance], clients: int, seconds: float) -> None:
    recognizer, paths = harken.load(model, quiet=True), [each.audio for each in utterances]
    expected = [each.text for each in recognizer.transcribe(paths)]

    def batch_speed() -> float:
        started = time.perf_counter()
        recognizer.transcribe(paths * 5)
        return 5 * total_seconds(utterances) / (time.perf_counter() - started)

    contents, done, memory, before = [path.read_bytes() for path in paths], [], [], batch_speed()

    async def client(chance: random.Random) -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() < started + seconds:
            place = chance.randrange(len(paths))
            done.append((utterances[place], await upload(*connection, contents[place]) == expected[place]))
            memory.append(server.memory_info().rss / 2**20)

    with serving(model) as (port, server):
        await upload(*await asyncio.open_connection("127.0.0.1", port), contents[0])
        started = time.perf_counter()
        await asyncio.gather(*(client(random.Random(seed)) for seed in range(clients)))
        speed = total_seconds(each for each, _ in done) / (time.perf_counter() - started)
        batches = json.load(urlopen(f"http://127.0.0.1:{port}/health"))["batches"]
    after = batch_speed()
    print(
        f"{len(done)} requests in {batches} batches,"
        f" {sum(not is_same for _, is_same in done)} with other text"
    )
    print(
        f"{speed:.0f} s/s, {2 * speed / (before + after):.0%} of the batch's"
        f" ({before:.0f} before, {after:.0f} after)"
    )
    print("Peak MiB in each fifth:", *(f"{part.max():.0f}" for part in np.array_split(memory, 5)))


async def streams(model: str, utterances: list[Utterance], clients: int, seconds: float) -> None:
    """Each speaks clips in real time, with a second between them. A delay runs from the packet's due time."""
    clips, delays = [(np.pad(each.read(), (0, SAMPLE_RATE)), each.text) for each in utterances], []

    async def client(chance: random.Random) -> tuple[str, str]:
        chosen = chance.choices(
            clips, k=round(seconds / np.mean([len(clip) / SAMPLE_RATE for clip, _ in clips]))
        )
        samples = (np.concatenate([clip for clip, _ in chosen]) * 32767).astype("<i2")
        step, sent = round(PACKET_SECONDS * SAMPLE_RATE), []
        await asyncio.sleep(1 + chance.random())
        async with connect(
            f"ws://127.0.0.1:{port}/v1/audio/live?sample_rate={SAMPLE_RATE}", proxy=None
        ) as socket:
            await socket.recv()

            async def speak() -> None:
                began = time.perf_counter()
                for start in range(0, len(samples), step):
                    await asyncio.sleep((due := began + start / SAMPLE_RATE) - time.perf_counter())
                    sent.append((min(start + step, len(samples)) / SAMPLE_RATE, due))
                    await socket.send(samples[start : start + step].tobytes())
                await socket.send("end")

            speaking = asyncio.create_task(speak())
            while (event := json.loads(await socket.recv()))["type"] != "done":
                if event["type"] == "partial":
                    delays.append(
                        time.perf_counter() - sent[bisect_left(sent, (event["seconds"] - 0.001,))][1]
                    )
            await speaking
        return " ".join(text for _, text in chosen), event["text"]

    with serving(model) as (port, server):
        server.cpu_percent()
        texts = await asyncio.gather(*(client(random.Random(seed)) for seed in range(clients)))
        load = server.cpu_percent()
    median, high, highest = 1000 * np.percentile(delays, [50, 95, 100])
    print(
        f"{clients} streams, {len(delays)} partial results:"
        f" median {median:.0f} ms, 95% {high:.0f}, most {highest:.0f}"
    )
    print(
        f"WER {word_error_rate(*normalized(*zip(*texts, strict=True))).percent:.1f}%;"
        f" the server used {load:.0f}% of a core"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("load", choices=["uploads", "streams"])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("model")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    load = uploads if options.load == "uploads" else streams
    asyncio.run(load(options.model, Reader().read(options.manifest), options.clients, options.seconds))


if __name__ == "__main__":
    main()
