import pytest
import torch
from helpers import CAUSAL_ENCODERS, padded_with_junk, random_features, tiny_model

from harken.corpus.batches import Padded


def stepper(model):
    def step(features, state):
        normalised, front = model.front_end.step(Padded(features, None), state[:2])
        frames, rest = model.encoder.step(normalised, state[2:])
        return frames, front + rest

    return step, model.front_end.start(1) + model.encoder.start(1)


@pytest.mark.parametrize("encoder", CAUSAL_ENCODERS)
@pytest.mark.parametrize("chunk", [1, 3, 7])
@pytest.mark.parametrize("deltas", [False, True])
@torch.no_grad()
def test_chunk_by_chunk_equals_the_chunked_model_on_a_padded_batch(encoder, chunk, deltas):
    model, utterances = tiny_model(encoder, features={"deltas": deltas}), random_features([160, 88])
    whole = model.encoder(model.front_end(padded_with_junk(utterances)), chunk)
    for features, expected, length in zip(utterances, *whole, strict=True):
        (step, state), pieces = stepper(model), []
        shapes = [part.shape for part in state]
        for block in torch.from_numpy(features)[None].split(chunk * model.config.encoder.subsampling, dim=1):
            frames, state = step(block, state)
            pieces.append(frames[0])
        torch.testing.assert_close(torch.cat(pieces), expected[:length], atol=1e-4, rtol=1e-4)
        assert [part.shape for part in state] == shapes


@pytest.mark.parametrize("encoder", CAUSAL_ENCODERS)
@torch.no_grad()
def test_streams_of_different_ages_share_a_batch(encoder):
    step, young = stepper(tiny_model(encoder))
    earlier, first, second = (torch.from_numpy(features)[None] for features in random_features([16] * 3))
    _, old = step(earlier, young)
    together, _ = step(torch.cat([first, second]), [*map(torch.cat, zip(old, young, strict=True))])
    torch.testing.assert_close(
        together, torch.cat([step(first, old)[0], step(second, young)[0]]), atol=1e-4, rtol=1e-4
    )
