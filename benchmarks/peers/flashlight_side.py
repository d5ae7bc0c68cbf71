"""flashlight-text's side of the CTC search benchmark. This runs in the peers' environment."""

import math
from itertools import dropwhile, groupby, islice, product, takewhile
from pathlib import Path

import torch
from flashlight.lib.text.decoder import (
    CriterionType,
    LexiconDecoder,
    LexiconDecoderOptions,
    LexiconFreeDecoder,
    LexiconFreeDecoderOptions,
    SmearingMode,
    Trie,
    ZeroLM,
)
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from harness import fastest_of
from torch import Tensor


def prefix_search(
    posteriors: list[Tensor], beam: int, threshold: float, space: int
) -> tuple[float, list[list[int]]]:
    options = LexiconFreeDecoderOptions(
        beam_size=beam,
        beam_size_token=posteriors[0].size(1),
        beam_threshold=threshold,
        lm_weight=0,
        sil_score=0,
        log_add=True,
        criterion_type=CriterionType.CTC,
    )
    decoder = LexiconFreeDecoder(options, ZeroLM(), space, 0, [])

    def search(log_probs: Tensor) -> list[int]:
        path = decoder.decode(log_probs.data_ptr(), *log_probs.shape)[0].tokens
        return [label for label, _ in groupby(path) if label != 0]

    return fastest_of(lambda: [*map(search, posteriors)])


def lm_search(
    posteriors: list[Tensor],
    labels: list[str],
    blank: int,
    arpa: str,
    beam: int,
    weights: list[tuple[float, float]],
) -> dict[str, tuple[float, list[str]]]:
    """The lexicon decoder, at torchaudio's default pruning and at tighter settings."""
    with Path(arpa).open() as lines:
        unigrams = takewhile(str.strip, islice(dropwhile(lambda line: "1-grams" not in line, lines), 1, None))
        spelled = [word for line in unigrams if {*(word := line.split()[1])} <= {*labels}]
    words, space = Dictionary([*spelled, "<unk>"]), labels.index(" ")
    lm, trie = KenLM(arpa, words), Trie(len(labels), space)
    for index, word in enumerate(spelled):
        trie.insert([*map(labels.index, word), space], index, lm.score(lm.start(False), index)[1])
    trie.smear(SmearingMode.MAX)
    # Every word ends in a space here, and the model may leave none after the last.
    ending = posteriors[0].new_full((1, len(labels)), -30).index_fill(1, torch.tensor([space, blank]), -0.7)
    posteriors = [torch.cat([log_probs, ending]) for log_probs in posteriors]

    results = {}
    for (weight, bonus), (tokens, threshold) in product(weights, [(len(labels), 50), (8, 25), (4, 15)]):
        options = LexiconDecoderOptions(
            beam, tokens, threshold, weight * math.log(10), bonus, -math.inf, 0, False, CriterionType.CTC
        )
        decoder = LexiconDecoder(options, trie, lm, space, blank, len(spelled), [], False)

        def search(log_probs: Tensor, decoder: LexiconDecoder = decoder) -> str:
            found = decoder.decode(log_probs.data_ptr(), *log_probs.shape)
            return " ".join(spelled[index] for index in (found[0].words if found else ()) if index >= 0)

        setting = f"{weight} {bonus}, {tokens} labels a frame, threshold {threshold}"
        results[setting] = fastest_of(lambda search=search: [*map(search, posteriors)], 2)
    return results
