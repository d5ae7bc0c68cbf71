"""Speech that a model drops or translates next to a louder voice or another language."""

import argparse
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from rapidfuzz import fuzz

import harken
from harken.audio.samples import SAMPLE_RATE, Samples
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance
from harken.text.error_rates import word_error_rate
from harken.text.scoring import normalized

DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
PAIR_MODELS = ["openai/whisper-tiny", "openai/whisper-small", "nvidia/parakeet-ctc-0.6b", DEFAULT_MODEL]
LANGUAGE_MODELS = ["openai/whisper-small", DEFAULT_MODEL]
MAX_CLIP_SECONDS = 14  # So that a pair fits in one 30 s segment.
PAIR_PAUSE_SECONDS, ATTENUATION_DB = 0.5, 15
LANGUAGE_PAUSE_SECONDS = (0.5, 1, 2, 3)
PASSAGE_COUNT = 4
MIN_SIMILARITY = 70  # Percent. Unrelated text in the same language scores about 50.


def read_clips(manifest: Path) -> list[Utterance]:
    """Return the short utterances of `manifest` in a fixed random order."""
    clips = [utterance for utterance in Reader().read(manifest) if utterance.seconds <= MAX_CLIP_SECONDS]
    return [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]


def join_clips(clips: Sequence[Samples], pause_seconds: float) -> Samples:
    pause = np.zeros(round(pause_seconds * SAMPLE_RATE), np.float32)
    return np.concatenate([part for clip in clips for part in (pause, clip)][1:])


def measure_pairs(recognizer: harken.Recognizer, clips: Sequence[Utterance], pair_count: int) -> str:
    candidates = zip(clips[::2], clips[1::2], strict=False)
    pairs = [(first, second) for first, second in candidates if first.speaker != second.speaker][:pair_count]
    references = [f"{first.text} {second.text}" for first, second in pairs]
    alone = recognizer.transcribe([utterance for pair in pairs for utterance in pair])
    recordings = []
    for first, second in pairs:
        loud = first.read()
        quiet = second.read()
        gain = loud.std() / quiet.std() * 10 ** (-ATTENUATION_DB / 20)
        recordings.append(join_clips([loud, gain * quiet], PAIR_PAUSE_SECONDS))
    paired = recognizer.transcribe(recordings, sample_rate=SAMPLE_RATE)
    hypotheses = {
        "alone": [
            f"{first.text} {second.text}" for first, second in zip(alone[::2], alone[1::2], strict=True)
        ],
        "paired": [transcript.text for transcript in paired],
    }
    figures = []
    for name, texts in hypotheses.items():
        rate = word_error_rate(*normalized(references, texts, "english"))
        figures.append(
            f"{name} {rate.deletions / rate.reference_length:.2%} deleted, WER {rate.percent:.2f}%"
        )
    return f"{len(pairs)} pairs, {rate.reference_length} words: " + "; ".join(figures)


def measure_languages(
    recognizer: harken.Recognizer, clip_lists: Sequence[Sequence[Utterance]], recording_count: int
) -> str:
    """Count the passages whose reference is found nowhere in the transcript of their recording."""
    iterators = [cycle(clips) for clips in clip_lists]
    passage_lists = []
    recordings = []
    for index in range(recording_count):
        round_index, pause_index = divmod(index, len(LANGUAGE_PAUSE_SECONDS))
        passages = [next(iterators[(round_index + offset) % 2]) for offset in range(PASSAGE_COUNT)]
        passage_lists.append(passages)
        recordings.append(join_clips([clip.read() for clip in passages], LANGUAGE_PAUSE_SECONDS[pause_index]))
    texts = [transcript.text for transcript in recognizer.transcribe(recordings, sample_rate=SAMPLE_RATE)]
    similarities = []
    for passages, text in zip(passage_lists, texts, strict=True):
        references, hypotheses = normalized([clip.text for clip in passages], [text] * len(passages), "plain")
        similarities += map(fuzz.partial_ratio, references, hypotheses, strict=True)
    lost_count = sum(similarity < MIN_SIMILARITY for similarity in similarities)
    references = [" ".join(clip.text for clip in passages) for passages in passage_lists]
    rate = word_error_rate(*normalized(references, texts, "plain"))
    return (
        f"{lost_count} of {len(similarities)} passages lost or translated;"
        f" lowest similarity {min(similarities):.0f}%, WER {rate.percent:.2f}%"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="the directory that holds librispeech/ and russian/")
    parser.add_argument("split", choices=["dev", "test"])
    parser.add_argument("--models", nargs="+", help="default: four for pairs, and two for languages")
    parser.add_argument("--pairs", type=int, default=40)
    parser.add_argument("--recordings", type=int, default=16, help="how many that alternate languages")
    options = parser.parse_args()
    english = read_clips(options.speech / "librispeech" / f"{options.split}.jsonl")
    russian = read_clips(options.speech / "russian" / f"{options.split}.jsonl")
    for model in options.models or PAIR_MODELS:
        recognizer = harken.load(model, quiet=True)
        if options.pairs:
            print(f"{model}, {measure_pairs(recognizer, english, options.pairs)}", flush=True)
        if options.recordings and model in (options.models or LANGUAGE_MODELS):
            figures = measure_languages(recognizer, [english, russian], options.recordings)
            print(f"{model}, {figures}", flush=True)


if __name__ == "__main__":
    main()
