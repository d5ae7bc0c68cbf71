"""Time transducer beam search beside each of ESPnet's, with the same weights, on AN4 test."""

from functools import partial

import torch
from an4_model import search_options, test_set, trained_model
from harness import fastest_of, run_side
from torch import Tensor

from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.corpus.utterance import total_seconds
from harken.model.model import Model
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.text.error_rates import word_error_rate

BEAM = 10
ESPNET_SEARCHES = ("default", "maes", "alsd", "tsd")


def search(model: Model, frames: list[Tensor], size: int) -> list[tuple[int, ...]]:
    settings = settle_search(model.config, decode="transducer", beam=BEAM)
    batches = (
        [each.numpy() for each in frames[start : start + size]] for start in range(0, len(frames), size)
    )
    return [nbest[0].labels for batch in batches for nbest in decode(model, Padded.of(batch), settings)]


def main() -> None:
    options = search_options(__doc__)
    model = trained_model(options.speech, options.model)
    for utterances in (test_set(options.speech)[1::4][:32], test_set(options.speech, long=True)[-4:]):
        with torch.inference_mode():
            features = (Padded.of([log_mel(each.read(), model.config.features)]) for each in utterances)
            frames = [model.encode(each).values[0] for each in features]
            ours = {
                f"harken, batches of {size}": fastest_of(partial(search, model, frames, size), 2)
                for size in (1, 32)
            }
        job = {"weights": model.transducer.state_dict(), "frames": frames, "beam": BEAM}
        theirs = {
            f"ESPnet, {kind}": run_side(
                options.peers, "peers.espnet_side", "transducer_search", kind=kind, **job
            )
            for kind in ESPNET_SEARCHES
        }
        audio, best = total_seconds(utterances), min(seconds for seconds, _ in theirs.values())
        print(f"{len(utterances)} utterances of {audio / len(utterances):.1f} s")
        for side, (seconds, texts) in (ours | theirs).items():
            wer = word_error_rate(
                [each.text for each in utterances], [*map(model.vocabulary.decode, texts)]
            ).percent
            print(
                f"  {side}: {audio / seconds:.1f} s of audio a second, WER {wer:.1f}%;"
                f" {best / seconds:.1f} times ESPnet's best"
            )


if __name__ == "__main__":
    main()
