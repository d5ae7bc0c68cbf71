"""Errors on listed and unlisted words (Le et al., 2021) with a list for each utterance, and the lists' cost.

On `test` the lists are the published ones. On `dev`, where settings are chosen, they are made the same way:
an utterance's rare words, and a hundred others.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import torch
from harness import fastest_of
from rapidfuzz.distance import Levenshtein

import harken
from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance
from harken.display import Display
from harken.kernels.lanes import infer_each
from harken.model.config import SearchConfig
from harken.recognizer.aid_loading import AidLoader, AidSources
from harken.recognizer.aids import Aids
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.search.arpa import load_arpa
from harken.text.scoring import plain

MODELS = ["nvidia/parakeet-ctc-0.6b", "nvidia/parakeet-tdt-0.6b-v3"]
COMMON_WORDS, DISTRACTORS, LONG_LIST, TIMED_UTTERANCES = 5000, 100, 5000, 64


def words_by_frequency(speech: Path) -> list[str]:
    model = load_arpa(speech / "lm" / "en-us.arpa.gz", Display())
    ranked = [model.words[symbol] for symbol in (-model.unigrams[:-1]).argsort(kind="stable")]
    return [word for word in ranked if word.replace("'", "").isalpha()]


def lists_for(speech: Path, split: str, utterances: list[Utterance], ranked: list[str]) -> list[list[str]]:
    if split == "test":
        lines = map(json.loads, (speech / "librispeech" / "test-hotwords.jsonl").read_text().splitlines())
        published = {line["id"]: line["hotwords"] for line in lines}
        return [published[utterance.audio.stem] for utterance in utterances]
    common, chance = set(ranked[:COMMON_WORDS]), random.Random(0)
    return [
        [*sorted({*utterance.text.split()} - common), *chance.sample(ranked[COMMON_WORDS:], DISTRACTORS)]
        for utterance in utterances
    ]


def error_rates(utterances: list[Utterance], texts: list[str], lists: list[list[str]]) -> str:
    """An insertion counts against the word that was inserted."""
    errors: Counter[bool] = Counter()
    words: Counter[bool] = Counter()
    for utterance, text, listed in zip(utterances, texts, map(set, lists), strict=True):
        reference, hypothesis = utterance.text.split(), plain(text).split()
        words.update(word in listed for word in reference)
        for kind, place, other in Levenshtein.editops(reference, hypothesis):
            errors[(hypothesis[other] if kind == "insert" else reference[place]) in listed] += 1
    return ", ".join(
        f"{name} {100 * errors[kind] / words[kind]:.2f}% of {words[kind]}"
        for name, kind in (("B-WER", True), ("U-WER", False))
    )


@torch.inference_mode()
def measure(
    name: str, utterances: list[Utterance], lists: list[list[str]], long_list: list[str], weights: list[float]
) -> None:
    model = harken.load(name, quiet=True).model
    features = [Padded.of([log_mel(utterance.read(), model.config.features)]) for utterance in utterances]
    encoded, loader = infer_each(model.encode, features, model.device), AidLoader(model, Display())

    def texts(frames: Padded, search: SearchConfig, aids: Aids | None) -> list[str]:
        return [model.vocabulary.decode(found[0].labels) for found in decode(model, frames, search, aids)]

    greedy, wide = settle_search(model.config), settle_search(model.config, ["hotwords"])
    print(
        f"{name}, no list:"
        f" {error_rates(utterances, [texts(each, greedy, None)[0] for each in encoded], lists)}"
    )
    for search in [wide.changed({"hotword_weight": weight}) for weight in weights] or [wide]:
        aids = [loader.load(AidSources(hotwords=listed), search) for listed in lists]
        found = infer_each(
            lambda pair, search=search: texts(pair[0], search, pair[1])[0],
            [*zip(encoded, aids, strict=True)],
            model.device,
        )
        print(f"  weight {search.hotword_weight:g}: {error_rates(utterances, found, lists)}", flush=True)

    timed = sorted(encoded[:TIMED_UTTERANCES], key=lambda frames: -frames.lengths)
    batches = [
        Padded.of([each.values[0].numpy() for each in timed[start : start + 32]])
        for start in range(0, len(timed), 32)
    ]
    for label, search, listed in (
        ("greedy", greedy, None),
        ("no list", wide, None),
        (f"{LONG_LIST} words", wide, long_list),
    ):
        aids = loader.load(AidSources(hotwords=listed), search)
        seconds, _ = fastest_of(
            lambda search=search, aids=aids: [texts(batch, search, aids) for batch in batches], 2
        )
        print(f"  search time, beam {search.beam}, {label}: {seconds:.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("split", choices=["dev", "test"])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--weights", nargs="+", type=float, default=[], help="default: the model's own")
    parser.add_argument("--every", type=int, default=1, help="take every nth utterance")
    options = parser.parse_args()
    utterances, ranked = (
        Reader().read(options.speech / "librispeech" / f"{options.split}.jsonl")[:: options.every],
        words_by_frequency(options.speech),
    )
    lists = lists_for(options.speech, options.split, utterances, ranked)
    for name in options.models:
        measure(
            name,
            utterances,
            lists,
            random.Random(0).sample(ranked[COMMON_WORDS:], LONG_LIST),
            options.weights,
        )


if __name__ == "__main__":
    main()
