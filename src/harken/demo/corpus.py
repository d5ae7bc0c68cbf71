"""A small corpus of radio calls in many synthetic voices."""

import random
from pathlib import Path

import numpy as np

from harken.audio.samples import SAMPLE_RATE
from harken.audio.writing import encode_audio
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.utterance import Utterance
from harken.demo.synthesizer import synthesizer
from harken.display import Display
from harken.files import write_whole

_LETTERS = (
    "alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november oscar papa"
    " quebec romeo sierra tango uniform victor whiskey yankee zulu"
)
_DIGITS = "zero one two three four five six seven eight nine"
_ORDERS = "turn left,turn right,climb to,descend to,hold at,contact,reduce speed,cleared for runway,report"
_HELD_OUT_VOICES = 10  # For dev, and as many again for test.
_CALLS_PER_VOICE = 10


def make_corpus(
    folder: Path, display: Display, calls_per_voice: int = _CALLS_PER_VOICE
) -> dict[str, list[Utterance]]:
    """Write train, dev and test, which share no voice, as audio and manifests."""
    chance = random.Random(0)
    voices = chance.sample(synthesizer().voices, len(synthesizer().voices))
    splits: dict[str, list[Utterance]] = {"test": [], "dev": [], "train": []}
    for index, voice in enumerate(display.track(voices, "Synthesising")):
        split = list(splits)[min(index // _HELD_OUT_VOICES, 2)]
        for _ in range(calls_per_voice):
            text = _radio_call(chance)
            speech = synthesizer().speak(text, voice, chance.randint(150, 210), chance.randint(30, 70))
            samples = np.pad(speech, chance.randint(SAMPLE_RATE // 20, SAMPLE_RATE // 5))
            hiss = np.random.default_rng(chance.getrandbits(32)).standard_normal(len(samples), np.float32)
            samples = 0.7 * samples + np.float32(10 ** chance.uniform(-3, -2)) * hiss
            name = f"{split}/{len(splits[split]):04}.wav"
            write_whole(folder / name, encode_audio(samples, "wav", "pcm_s16le"))
            splits[split].append(Utterance(name, folder / name, len(samples) / SAMPLE_RATE, text, voice))
    for split, utterances in splits.items():
        write_manifest(folder / f"{split}.jsonl", utterances)
    return splits


def _radio_call(chance: random.Random) -> str:
    call_sign = chance.choices(_LETTERS.split(), k=chance.randint(1, 3))
    number = chance.choices(_DIGITS.split(), k=chance.randint(1, 3))
    order = chance.choice(_ORDERS.split(","))
    return " ".join([*call_sign, order, *number] if chance.random() < 0.5 else [order, *number, *call_sign])
