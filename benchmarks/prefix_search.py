"""Time CTC prefix beam search beside flashlight-text, on a real model's posteriors for AN4 test."""

from functools import partial

import torch
from an4_model import search_options, test_set, trained_model
from harness import fastest_of, run_side
from torch import Tensor

from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.recognizer.aids import Aids
from harken.recognizer.decoding import search_ctc
from harken.text.error_rates import word_error_rate

BEAM = 20
# flashlight drops hypotheses this far behind the best. 50 is torchaudio's default.
THRESHOLDS = (50, 25, 10)


@torch.inference_mode()
def prefix_search(posteriors: list[Tensor], aids: Aids, batch_size: int) -> list[tuple[int, ...]]:
    texts = []
    for start in range(0, len(posteriors), batch_size):
        log_probs = Padded.of([rows.numpy() for rows in posteriors[start : start + batch_size]])
        texts += [nbest[0].labels for nbest in search_ctc(log_probs, 0, BEAM, 1, aids)]
    return texts


def main() -> None:
    options = search_options(__doc__)
    model = trained_model(options.speech, options.model)
    utterances = test_set(options.speech)
    features = [log_mel(each.read(), model.config.features) for each in utterances]
    with torch.no_grad():
        posteriors = [model.ctc.log_probs(model.encode(Padded.of([mels])).values)[0] for mels in features]

    results = {
        f"harken, batches of {size}": fastest_of(
            partial(prefix_search, posteriors, Aids(model.vocabulary), size)
        )
        for size in (len(posteriors), 1)
    }
    for threshold in THRESHOLDS:
        results[f"flashlight-text, threshold {threshold}"] = run_side(
            options.peers,
            "peers.flashlight_side",
            "prefix_search",
            posteriors=posteriors,
            beam=BEAM,
            threshold=threshold,
            space=model.vocabulary.tokenizer.token_to_id(" "),
        )
    references = [utterance.text for utterance in utterances]
    for side, (seconds, texts) in results.items():
        wer = word_error_rate(references, [*map(model.vocabulary.decode, texts)]).percent
        print(f"{side}: {1000 * seconds:.0f} ms, WER {wer:.2f}%")


if __name__ == "__main__":
    main()
