import pytest
import torch
from helpers import DECODERS, all_texts, random_features, tiny_model

from harken.corpus.batches import Padded
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.search.beam import best


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(("ctc_weight", "bonus"), [(0, 0), (0, 1.5), (0.4, 0), (0.4, 1.5), (1, -0.3)])
@torch.no_grad()
def test_a_wide_beam_finds_what_exhaustive_search_does(decoder, ctc_weight, bonus):
    model = tiny_model(decoder=decoder, **{"search.end_margin": None})
    encoded = model.encode(Padded.of(random_features([23, 12, 19])))
    search = settle_search(model.config, beam=300, nbest=5, ctc_weight=ctc_weight, length_bonus=bonus)
    for frames, length, found in zip(*encoded, decode(model, encoded, search), strict=True):
        texts = all_texts([1, 2, 3], int(length))
        alone, labels = Padded(frames[None, :length], length[None]), Padded.of_labels(texts)
        scores = bonus * labels.lengths + (1 - ctc_weight) * model.attention.log_likelihood(alone, labels)
        if ctc_weight:
            scores += ctc_weight * model.ctc.log_likelihood(alone, labels)
        expected, places = scores.topk(5)
        assert [hypothesis.labels for hypothesis in found] == [texts[place] for place in places]
        assert [hypothesis.score for hypothesis in found] == pytest.approx(expected.tolist(), abs=1e-4)


@torch.no_grad()
def test_a_beam_of_one_is_greedy():
    model = tiny_model(letters="abcde", seed=3)
    encoded = model.encode(Padded.of(random_features([60])))
    scorer, labels = model.attention.scorer(encoded), []
    while len(labels) < encoded.lengths[0] and (label := scorer.scores().argmax(dim=2)) != 0:
        labels.append(label.item())
        scorer.advance(torch.tensor([[0]]), label)
    ((found,),) = decode(
        model, encoded, settle_search(model.config, decode="attention", beam=1, length_bonus=0)
    )
    assert labels
    assert list(found.labels) == labels


@pytest.mark.parametrize(("count", "width"), [(2048, 1), (9000, 3), (50_001, 20)])
def test_the_best_of_many_candidates_are_those_of_a_full_ranking(count, width):
    scores = torch.randn(3, count, generator=torch.Generator().manual_seed(0))
    scores[1, -1], scores[2, 100 : 100 + width] = 9, 9 + torch.arange(width)
    torch.testing.assert_close(best(scores, width), tuple(scores.topk(width, dim=1)))
