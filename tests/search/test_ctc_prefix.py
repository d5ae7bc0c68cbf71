import math

import pytest
import torch
import torch.nn.functional as F
from helpers import ctc_text_probabilities

from harken.search.best_path import best_path
from harken.search.ctc_prefix import CtcPrefixScorer


@pytest.mark.parametrize("blank", [0, 2])
@pytest.mark.parametrize("sharpness", [1, 12])
def test_prefix_scores_equal_the_sum_over_all_alignments(blank, sharpness):
    torch.manual_seed(0)
    lengths = torch.tensor([6, 4, 1])
    log_probs = (sharpness * torch.randn(3, 6, 3, dtype=torch.float64)).log_softmax(dim=2)
    truths = [
        ctc_text_probabilities(rows[:length], blank) for rows, length in zip(log_probs, lengths, strict=True)
    ]
    labels = [label for label in range(3) if label != blank]

    scorer = CtcPrefixScorer(log_probs, lengths, blank)
    prefixes, totals = [()], torch.zeros(3, 1, dtype=torch.float64)
    for _ in range(7):
        extended = totals[..., None] + scorer.scores()
        for truth, scores in zip(truths, extended.exp().tolist(), strict=True):
            for prefix, row in zip(prefixes, scores, strict=True):
                assert row[blank] == pytest.approx(truth.get(prefix, 0), rel=1e-9, abs=1e-300)
                for label in labels:
                    start = (*prefix, label)
                    expected = sum(value for text, value in truth.items() if text[: len(start)] == start)
                    assert row[label] == pytest.approx(expected, rel=1e-9, abs=1e-300)
        parents = torch.arange(len(prefixes)).repeat_interleave(2)
        chosen = torch.tensor(labels * len(prefixes))
        scorer.advance(parents.expand(3, -1), chosen.expand(3, -1))
        prefixes, totals = (
            [(*prefix, label) for prefix in prefixes for label in labels],
            extended[:, parents, chosen],
        )


def test_a_long_unlikely_text_scores_as_torchs_ctc_loss_does():
    torch.manual_seed(0)
    log_probs = (8 * torch.randn(1, 1000, 30, dtype=torch.float64)).log_softmax(dim=2)
    text = torch.randint(1, 30, (200,))
    scorer, total = CtcPrefixScorer(log_probs, torch.tensor([1000]), 0), 0
    for label in text:
        total += scorer.scores()[0, 0, label]
        scorer.advance(torch.tensor([[0]]), label.view(1, 1))
    expected = -F.ctc_loss(log_probs[0], text, (1000,), (200,), reduction="sum")
    assert total + scorer.scores()[0, 0, 0] == pytest.approx(expected.item(), rel=1e-9)


def test_best_path_merges_repeats_and_ignores_padding():
    probs = 0.1 + 0.7 * F.one_hot(torch.tensor([[1, 1, 0, 1, 2, 2, 1]]), 3)
    ((hypothesis,),) = best_path(probs.log(), torch.arange(7)[None] < 6, blank=0)
    assert hypothesis.labels == (1, 1, 2)
    assert hypothesis.score == pytest.approx(6 * math.log(0.8))


def test_labels_off_the_shortlist_are_estimated_yet_a_texts_total_is_exact(monkeypatch):
    torch.manual_seed(0)
    log_probs, lengths = (
        (3 * torch.randn(2, 30, 12, dtype=torch.float64)).log_softmax(dim=2),
        torch.tensor([30, 22]),
    )
    exact = CtcPrefixScorer(log_probs, lengths, 0).scores()
    monkeypatch.setattr("harken.search.ctc_prefix.SHORTLIST", 4)
    scorer, texts, totals = CtcPrefixScorer(log_probs, lengths, 0), torch.randint(1, 12, (2, 9)), 0
    assert torch.isclose(scorer.scores(), exact)[..., 1:].sum() in range(6, 9)
    for labels in texts.T:
        totals += scorer.scores()[[0, 1], 0, labels]
        scorer.advance(torch.zeros(2, 1, dtype=torch.long), labels[:, None])
    expected = -F.ctc_loss(log_probs.transpose(0, 1), texts, lengths, torch.tensor([9, 9]), reduction="none")
    torch.testing.assert_close(totals + scorer.scores()[:, 0, 0], expected)
