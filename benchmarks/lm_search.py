"""Time CTC search with a large n-gram model beside flashlight-text and pyctcdecode, on the same posteriors.

Each side's weights were chosen on dev, by this script with --split dev and --grid.
"""

import gzip
import tempfile
import time
from itertools import product
from pathlib import Path

import torch
from harness import arguments, fastest_of, run_side
from torch import Tensor

import harken
from harken.audio.features import log_mel
from harken.corpus.batches import Padded, group_by_length
from harken.corpus.reading import Reader
from harken.display import Display
from harken.kernels.lanes import infer_each
from harken.recognizer.aid_loading import AidLoader, AidSources
from harken.recognizer.aids import Aids
from harken.recognizer.decoding import search_ctc
from harken.text.error_rates import word_error_rate
from harken.text.scoring import normalized

MODEL = "facebook/wav2vec2-base-960h"
BEAM, BATCH = 8, 256
# The language model's weight, on natural logarithms, and the bonus for a word.
WEIGHTS = {"harken": (0.2, 0), "flashlight-text": (0.2, 0), "pyctcdecode": (0.2, 0)}
GRID = [*product((0.2, 0.35, 0.5), (0, 1.5))]


@torch.inference_mode()
def search(posteriors: list[Tensor], blank: int, aids: Aids) -> list[str]:
    texts = [""] * len(posteriors)
    for rows in group_by_length([*map(len, posteriors)], 1e9, BATCH):
        batch = Padded.of([posteriors[row].numpy() for row in rows])
        for row, (best, *_) in zip(rows, search_ctc(batch, blank, BEAM, 1, aids), strict=True):
            texts[row] = aids.text(best.labels)
    return texts


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--every", type=int, default=1, help="take every nth utterance")
    parser.add_argument("--grid", action="store_true")
    options = parser.parse_args()
    utterances = Reader().read(options.speech / "librispeech" / f"{options.split}.jsonl")[:: options.every]
    model, lm = harken.load(MODEL).model, options.speech / "lm" / "en-us.arpa.gz"
    features = [Padded.of([log_mel(utterance.read(), model.config.features)]) for utterance in utterances]
    posteriors = infer_each(
        lambda each: model.ctc.log_probs(model.encode(each).values)[0], features, model.device
    )

    def report(side: str, seconds: float, texts: list[str]) -> None:
        wer = word_error_rate(*normalized([utterance.text for utterance in utterances], texts)).percent
        print(f"{side}: {1000 * seconds:.0f} ms, WER {wer:.2f}%", flush=True)

    for state in ("first", "cached"):
        started = time.perf_counter()
        aids = AidLoader(model, Display()).load(AidSources(lm), model.config.search)
        print(f"harken, loading ({state}): {time.perf_counter() - started:.2f} s")
    blank = model.vocabulary.blank
    report(
        "best path",
        0,
        [model.vocabulary.decode(each.argmax(dim=1).unique_consecutive().tolist()) for each in posteriors],
    )
    for weight, bonus in GRID if options.grid else [WEIGHTS["harken"]]:
        weighted = aids.weighted(
            model.config.search.changed({"lm_weight": weight, "word_bonus": bonus, "beam": BEAM})
        )
        report(
            f"harken {weight} {bonus}",
            *fastest_of(lambda weighted=weighted: search(posteriors, blank, weighted)),
        )

    labels = [spelling.decode().lower() for spelling in model.vocabulary.spellings]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lm.arpa").write_bytes(gzip.decompress(lm.read_bytes()))
        for side, environment, module in (
            ("flashlight-text", options.peers, "peers.flashlight_side"),
            ("pyctcdecode", options.peers / "pyctcdecode", "peers.pyctcdecode_side"),
        ):
            inputs = {
                "posteriors": posteriors,
                "labels": labels,
                "blank": blank,
                "arpa": f"{scratch}/lm.arpa",
                "beam": BEAM,
            }
            results = run_side(
                environment, module, "lm_search", weights=GRID if options.grid else [WEIGHTS[side]], **inputs
            )
            for setting, result in results.items():
                report(f"{side} {setting}", *result)


if __name__ == "__main__":
    main()
