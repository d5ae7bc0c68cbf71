"""Minimum word error rate training over n-best lists (Prabhavalkar et al., 2018)."""

import torch
from torch import Tensor

from harken.corpus.batches import Padded
from harken.model.model import Model
from harken.recognizer.decoding import decode, pad_nbest
from harken.recognizer.search_settings import search_weights, settle_search
from harken.text.error_rates import word_error_rate

_NBEST = 4


def expected_word_errors(model: Model, encoded: Padded, texts: Padded) -> Tensor:  # (utterances,)
    """The errors of each text in the model's n-best list, weighted by its share of their probability."""
    search = settle_search(model.config, beam=_NBEST, nbest=_NBEST)
    was_training = model.training
    with torch.no_grad(), torch.autocast(model.device.type, enabled=False):
        nbest_lists = decode(model.eval(), Padded(encoded.values.float(), encoded.lengths), search)
    model.train(was_training)

    candidates, found = pad_nbest(nbest_lists, model.device)  # (utterances · n, steps), (utterances, n)
    references = [text for text in _spell(model, texts) for _ in range(found.size(1))]
    errors = torch.from_numpy(word_error_rate(references, _spell(model, candidates)).errors).to(found)
    scores = torch.stack(
        [
            weight * model.heads[name].log_likelihood(encoded, candidates)
            for name, weight in search_weights(model, search).items()
        ]
    ).sum(dim=0)
    shares = scores.view(found.shape).masked_fill(found.isneginf(), -torch.inf).clamp(min=-1e9).softmax(dim=1)
    return (shares * errors.view(found.shape)).sum(dim=1)


def _spell(model: Model, texts: Padded) -> list[str]:
    rows = zip(texts.values.tolist(), texts.lengths.tolist(), strict=True)
    return [model.vocabulary.decode(labels[:length]) for labels, length in rows]
