"""Time joint search beside ESPnet, with the same weights, on AN4 test and on that joined into 15 s."""

import json
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import torch
from an4_model import search_options, test_set, trained_model, widened
from espnet_twin import espnet_config, espnet_weights
from harness import Stopwatch, run_command, run_side, time_batch_sizes
from torch import Tensor

import harken
from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.utterance import Utterance, total_seconds
from harken.model.folder import save_model
from harken.model.model import Model
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.text.error_rates import word_error_rate

SEARCH = {"beam": 20, "ctc_weight": 0.3}
BATCH_SIZES = [1, 16]


@torch.inference_mode()
def joint_search(folder: str, features: list[Tensor]) -> list[dict[str, Any]]:
    model = harken.load(folder, device="cpu").model
    settings, encoder = settle_search(model.config, length_bonus=0, **SEARCH), Stopwatch(model.encode)

    def search(batch: list[Tensor]) -> list[tuple[int, ...]]:
        encoded = encoder(Padded.of([utterance.numpy() for utterance in batch]))
        return [nbest[0].labels for nbest in decode(model, encoded, settings)]

    return time_batch_sizes(search, encoder, features, BATCH_SIZES)


def compare(model: Model, utterances: list[Utterance], peers: Path, scratch: Path) -> None:
    save_model(model, scratch)
    features = [log_mel(each.read(), model.config.features) for each in utterances]
    ours = run_side(
        None, "joint_search", "joint_search", folder=str(scratch), features=[*map(torch.from_numpy, features)]
    )
    theirs = run_side(
        peers,
        "peers.espnet_side",
        "joint_search",
        config=espnet_config(model),
        weights=espnet_weights(model),
        features=[model.front_end(Padded.of([mels])).values[0] for mels in features],
        batch_sizes=BATCH_SIZES,
        **SEARCH,
    )
    audio, references = total_seconds(utterances), [each.text for each in utterances]
    print(f"{len(utterances)} utterances of {audio / len(utterances):.1f} s, {len(model.vocabulary)} labels")
    best = min(each["seconds"] - each["encoding"] for each in theirs), min(each["seconds"] for each in theirs)
    for side, results in (("harken", ours), ("ESPnet", theirs)):
        for size, result in zip(BATCH_SIZES, results, strict=True):
            searching = result["seconds"] - result["encoding"]
            wer = word_error_rate(references, [*map(model.vocabulary.decode, result["texts"])]).percent
            print(
                f"  {side}, batches of {size}: {audio / searching:.1f} s of audio a second, WER {wer:.1f}%;"
                f" {best[0] / searching:.1f} times ESPnet's best,"
                f" or {best[1] / result['seconds']:.1f} with the encoder"
            )
    same = sum(map(list.__eq__, ours[0]["texts"], theirs[0]["texts"], strict=True))
    print(f"  The same text for {same}, searched singly")
    write_manifest(scratch / "test.jsonl", utterances)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SEARCH.items()]
    _, printed = run_command(
        "evaluate", scratch / "test.jsonl", "--model", scratch, "--json", "--device=cpu", *options
    )
    print(
        f"  harken evaluate, from files: {audio / json.loads(printed)['seconds']:.1f} s of audio a second",
        flush=True,
    )


def main() -> None:
    options = search_options(__doc__)
    model = trained_model(options.speech, options.model)
    sets = test_set(options.speech)[1::4][:32], test_set(options.speech, long=True)[-16:]
    for utterances, labels in product(sets, (30, 5000)):
        with tempfile.TemporaryDirectory() as scratch:
            compare(widened(model, labels), utterances, options.peers, Path(scratch))


if __name__ == "__main__":
    main()
