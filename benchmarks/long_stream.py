"""Stream a corpus over and over for an hour, and show the time per chunk and the memory as it goes."""

import argparse
import statistics
from itertools import cycle
from pathlib import Path

import numpy as np
from harness import peak_gibibytes, time_each

import harken
from harken.audio.samples import SAMPLE_RATE
from harken.corpus.reading import Reader
from harken.recognizer.stream import DEFAULT_CHUNK_SECONDS
from harken.text.error_rates import word_error_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("model", type=Path, help="a folder trained with --preset streaming")
    parser.add_argument("--minutes", type=int, default=60)
    options = parser.parse_args()
    stream = harken.load(options.model).stream()
    utterances = cycle(Reader().read(options.corpus))
    chunk = round(DEFAULT_CHUNK_SECONDS * SAMPLE_RATE)
    said, waiting = [], np.zeros(0, np.float32)
    for minute in range(10, options.minutes + 1, 10):
        times = []
        while len(times) * DEFAULT_CHUNK_SECONDS < 600:
            utterance = next(utterances)
            said.append(utterance.text)
            waiting = np.concatenate([waiting, utterance.read()])
            *pieces, waiting = np.split(waiting, range(chunk, len(waiting) + 1, chunk))
            times += [time_each(stream.feed, [piece])[0] for piece in pieces]
        print(
            f"minute {minute}: {1000 * statistics.mean(times):.2f} ms a chunk, {peak_gibibytes():.3f} GiB",
            flush=True,
        )
    stream.feed(waiting)
    print(f"WER {word_error_rate([' '.join(said)], [stream.finish().text]).percent:.1f}%")


if __name__ == "__main__":
    main()
