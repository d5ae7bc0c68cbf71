"""Beam search that takes one step per label: attention, and joint CTC-attention."""

from collections.abc import Sequence

import torch
from torch import Tensor

from harken.kernels.device import steps_between_looks
from harken.search.beam import Beam, best
from harken.search.scorer import Aid, Hypothesis, Scorer

_UNFINISHED_WORD = -1000  # At the last step, that is still better than no text at all.


def search_by_label(
    weighted: Sequence[tuple[float, Scorer]],
    most_labels: Tensor,  # (utterances,)
    *,
    blank: int,
    width: int,
    nbest: int = 1,
    length_bonus: float = 0.0,
    end_margin: float | None = None,
    aid: Aid | None = None,
) -> list[list[Hypothesis]]:
    """Find the `nbest` texts of each utterance, by a weighted sum of the scorers.

    A hypothesis may end where ending would have earned it a place in the beam. With `end_margin`,
    ending must also be that close to its best next label: a decoder on its own otherwise prefers
    one unlikely early end to the summed cost of a long, correct text.

    Log probabilities only fall, so an utterance stops as soon as no open hypothesis could enter its
    n-best list with every remaining bonus. It then leaves the batch. It does not wait for an `aid`'s
    rewards, which could otherwise be earned without end.
    """
    device = most_labels.device
    (first_weight, first), *others = weighted
    scorers: list[Scorer | Aid] = [*(scorer for _, scorer in weighted), *([aid] if aid else [])]
    results: list[list[Hypothesis]] = [[] for _ in most_labels]
    utterances = torch.arange(len(most_labels), device=device)
    beam = Beam.start(len(most_labels), blank, device)
    ended = Beam.start(len(most_labels), blank, device, -torch.inf)

    longest, looks = int(most_labels.max()), steps_between_looks(device)
    for length in range(longest + 1):
        # (utterances, beam, labels). With a large vocabulary, each pass over these counts.
        candidates = beam.scores[..., None].add(first.scores().float(), alpha=first_weight)
        for weight, scorer in others:
            candidates.add_(scorer.scores(), alpha=weight)
        if aid is not None:
            unaided = candidates[..., blank].clone()
            aid.add_to(candidates[:, :, None], None)
            if (must_end := (length >= most_labels).nonzero()[:, 0]).numel():
                candidates[must_end, :, blank] = unaided[must_end] + aid.endings(must_end).clamp(
                    min=_UNFINISHED_WORD
                )
        endings = candidates[..., blank].clone()  # (utterances, beam)
        bonus = torch.where(length < most_labels, length_bonus, -torch.inf)[:, None]
        candidates[..., blank] = -torch.inf
        scores, places = best(candidates, width)
        scores += bonus

        if scores.size(1) == width:
            endings.masked_fill_(endings < scores[:, -1:], -torch.inf)
        if end_margin is not None:
            endings.masked_fill_(endings < candidates.amax(dim=2) + bonus - end_margin, -torch.inf)
        ended = ended.joined(Beam(endings, beam.labels, blank), nbest)

        to_beat = ended.scores[:, -1] if ended.scores.size(1) == nbest else -torch.inf
        is_open = scores[:, 0] + max(length_bonus, 0) * (most_labels - length - 1) > to_beat
        if length % looks < looks - 1 and length < longest:
            # Those that are done idle until a look.
            scores = scores.masked_fill(~is_open[:, None], -torch.inf)
        elif not is_open.all():
            done = (~is_open).nonzero()[:, 0]
            for utterance, found in zip(
                utterances[done].tolist(), ended.only(done).hypotheses(), strict=True
            ):
                results[utterance] = found
            kept = _filling_gaps(is_open)
            if len(kept) == 0:
                break
            for each in scorers:
                each.keep(kept)
            beam, ended = beam.only(kept), ended.only(kept)
            utterances, most_labels, scores, places = (
                rows[kept] for rows in (utterances, most_labels, scores, places)
            )

        parents, labels = places // candidates.size(2), places % candidates.size(2)
        beam = beam.extended(scores, parents, labels)
        for each in scorers:
            each.advance(parents, labels)
    return results


def _filling_gaps(is_kept: Tensor) -> Tensor:
    """The places of the rows to keep, in the order that moves the fewest: the last go into the gaps."""
    places = is_kept.nonzero()[:, 0]
    order = torch.arange(len(places), device=places.device)
    return order.masked_scatter(~is_kept[: len(places)], places[places >= len(places)])
