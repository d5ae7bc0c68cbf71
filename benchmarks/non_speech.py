"""What a model writes for silence and noise, and what the voice detector costs on speech in that noise."""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np

import harken
from harken.audio.finding import find_audio
from harken.audio.reading import read_audio
from harken.audio.samples import SAMPLE_RATE, Samples
from harken.corpus.reading import Reader
from harken.text.error_rates import word_error_rate
from harken.text.scoring import normalized

SNR_DB = 5
NOISE_AROUND = 4 * SAMPLE_RATE  # Before and after the speech, so that there is something to leave out.


def mixed(speech: Samples, noise: Samples) -> Samples:
    noise = np.resize(noise, len(speech) + 2 * NOISE_AROUND)
    return np.pad(speech, NOISE_AROUND) + noise * (speech.std() / noise.std() / 10 ** (SNR_DB / 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("noise", type=Path, help="a folder of recordings without speech")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--every", type=int, default=5, help="take every nth utterance")
    options = parser.parse_args()
    recognizer = harken.load(options.model, quiet=True)
    noises = [*map(read_audio, find_audio(options.noise))]
    utterances = Reader().read(options.manifest)[:: options.every]
    noisy = [mixed(utterance.read(), noise) for utterance, noise in zip(utterances, cycle(noises))]
    for vad in (None, False):
        invented = recognizer.transcribe(
            [np.zeros(10 * SAMPLE_RATE), *noises], sample_rate=SAMPLE_RATE, vad=vad
        )
        texts = [
            transcript.text for transcript in recognizer.transcribe(noisy, sample_rate=SAMPLE_RATE, vad=vad)
        ]
        rate = word_error_rate(*normalized([utterance.text for utterance in utterances], texts, "english"))
        print(
            f"{'default' if vad is None else '--no-vad'}:"
            f" text for {sum(bool(each.text) for each in invented)} of {len(invented)} without speech;"
            f" at {SNR_DB} dB, WER {rate.percent:.2f}%, {rate.deletions} deletions in {rate.reference_length}"
            f" words, {texts.count('')} of {len(texts)} empty"
        )


if __name__ == "__main__":
    main()
