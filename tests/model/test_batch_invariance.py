"""Every encoder, head and search gives the same answer alone and in a batch of mixed lengths."""

import pytest
import torch
from helpers import DECODERS, ENCODERS, TRANSDUCERS, padded_with_junk, random_features, tiny_model

from harken.corpus.batches import Padded
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import allowed_searches, settle_search

FEATURES = random_features([61, 17, 90, 38])
TEXTS = [[1, 2, 2], [3], [2, 1, 3, 3, 1], []]
HEADS = list(zip(DECODERS, [*TRANSDUCERS.values()] * 2, strict=False))


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(
    "front_end", [{"tail": 5}, {"deltas": True}, {"deltas": True, "normalization": "corpus"}]
)
@pytest.mark.parametrize("gradients", [False, True])
def test_encoders(encoder, front_end, gradients):
    model = tiny_model(encoder, features=front_end)
    with torch.set_grad_enabled(gradients):
        together = model.encode(padded_with_junk(FEATURES))
        for features, frames, length in zip(FEATURES, *together, strict=True):
            alone = model.encode(Padded.of([features]))
            assert length == alone.values.size(1) == model.output_length(len(features))
            torch.testing.assert_close(frames[:length], alone.values[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("decoder", "transducer"), HEADS)
def test_heads(decoder, transducer):
    model = tiny_model(decoder=decoder, transducer=transducer)
    encoded, texts = model.encode(padded_with_junk(FEATURES)), Padded.of_labels(TEXTS, multiple=8)
    for head in model.heads.values():
        for method in (head.loss, head.log_likelihood):
            alone = [
                method(model.encode(Padded.of([features])), Padded.of_labels([text]))
                for features, text in zip(FEATURES, TEXTS, strict=True)
            ]
            torch.testing.assert_close(method(encoded, texts), torch.cat(alone), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("decoder", "transducer"), HEADS)
@pytest.mark.parametrize("beam", [1, 4])
@torch.no_grad()
def test_searches(decoder, transducer, beam):
    model = tiny_model(decoder=decoder, letters="abcde", transducer=transducer)
    for name in allowed_searches(model.config):
        search = settle_search(model.config, decode=name, beam=beam, nbest=min(beam, 3))
        together = decode(model, model.encode(padded_with_junk(FEATURES)), search)
        for features, found in zip(FEATURES, together, strict=True):
            (alone,) = decode(model, model.encode(Padded.of([features])), search)
            assert [each.labels for each in found] == [each.labels for each in alone] != []
            assert [each.score for each in found] == pytest.approx([each.score for each in alone], abs=1e-3)


@torch.no_grad()
def test_a_little_padding_moves_no_label():
    ctc, frames = tiny_model().ctc, torch.randn(1, 20, 16, generator=torch.Generator().manual_seed(0))
    frames[0, 17:] = 100 * ctc.output.weight[2]  # Padding that sounds just like the last label.
    alone, padded = (
        ctc.marks(Padded(values, torch.tensor([17])), [1, 2]) for values in (frames[:, :17], frames)
    )
    assert padded == alone
