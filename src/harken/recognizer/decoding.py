"""Running a search on encoder frames."""

from dataclasses import replace

import torch

from harken.corpus.batches import Padded
from harken.kernels.lanes import infer_each
from harken.model.config import SearchConfig
from harken.model.heads.base import FrameHead
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.search_settings import BY_LABEL, first_pass_head, search_weights
from harken.search.best_path import best_path
from harken.search.ctc_frames import CtcFrameScorer
from harken.search.frame_clock import FrameSearch
from harken.search.guide import no_guide
from harken.search.guided_ctc import GuidedCtc
from harken.search.label_clock import search_by_label
from harken.search.scorer import Aid, Hypothesis

_TRANSDUCER_MARGIN = 5.0  # Keeping unlikelier hypotheses doubles the steps, and changed no text on dev.


def decode(
    model: Model, encoded: Padded, search: SearchConfig, aids: Aids | None = None, timed: bool = False
) -> list[list[Hypothesis]]:
    """An n-best list for each utterance, which must have at least one frame.

    With `timed`, a transducer's hypotheses have marks. The other heads can find theirs afterwards.
    """
    aids = aids or Aids(model.vocabulary)
    nbest = search.beam if search.decode == "rescore" or aids.neural else search.nbest
    if search.decode in BY_LABEL:
        found = _decode_by_label(model, encoded, search, aids, nbest)
    else:
        found = _decode_by_frame(model, encoded.trimmed(), search, aids, nbest, timed)
    if search.decode == "rescore":
        found = rescore(model, encoded, found, search, aids)
    return [sorted(row, key=lambda each: -each.score)[: search.nbest] for row in aids.rescored(found, search)]


def _decode_by_frame(
    model: Model, encoded: Padded, search: SearchConfig, aids: Aids, nbest: int, timed: bool
) -> list[list[Hypothesis]]:
    rows, blank = len(encoded.lengths), model.vocabulary.blank
    if first_pass_head(model, search) == "transducer":
        # An n-best list wants its unlikely texts too, and an aid may yet reward one.
        margin = _TRANSDUCER_MARGIN if nbest == 1 < search.beam and aids.guide is None else None
        clock = frame_search(FrameSearch, model, search, rows, aids.scorer(rows), timed, margin)
        return clock.finish(*encoded, nbest)
    return search_ctc(
        Padded(model.ctc.log_probs(encoded.values), encoded.lengths), blank, search.beam, nbest, aids
    )


def search_ctc(log_probs: Padded, blank: int, beam: int, nbest: int, aids: Aids) -> list[list[Hypothesis]]:
    (values, lengths), rows = log_probs, len(log_probs.lengths)
    if beam == 1 and aids.guide is None:
        return best_path(values, log_probs.valid(), blank)
    if values.is_cpu or aids.guide is not None:
        guide = aids.guide or no_guide(values.size(2), blank)
        guided, array = GuidedCtc(guide._replace(width=beam)), values.detach().cpu().numpy()
        utterances = [array[row, :length] for row, length in enumerate(lengths.tolist())]
        return infer_each(lambda each: guided.search(each, nbest), utterances, torch.device("cpu"))
    scorer = CtcFrameScorer(lambda frames: frames, rows, blank, values.device)
    return FrameSearch(scorer, rows, blank, beam, values.device).finish(values, lengths, nbest)


def frame_search[Clock: FrameSearch](
    kind: type[Clock],
    model: Model,
    search: SearchConfig,
    utterances: int,
    aid: Aid | None,
    timed: bool,
    margin: float | None = None,
) -> Clock:
    head = model.heads[first_pass_head(model, search)]
    assert isinstance(head, FrameHead)
    scorer = head.frame_scorer(utterances)
    return kind(scorer, utterances, model.vocabulary.blank, search.beam, model.device, aid, timed, margin)


def rescore(
    model: Model, encoded: Padded, nbest_lists: list[list[Hypothesis]], search: SearchConfig, aids: Aids
) -> list[list[Hypothesis]]:
    """Mix the other heads' likelihoods into the first pass's scores, keeping the order of each list."""
    texts, scores = pad_nbest(nbest_lists, model.device)
    first_pass, weights = first_pass_head(model, search), search_weights(model, search)
    # The aids' part of a score keeps its full weight.
    aided = scores.new_tensor(
        [
            aids.score((*labels[:length],))
            for labels, length in zip(*(part.tolist() for part in texts), strict=True)
        ]
    )
    scores = torch.where(
        scores.isneginf(), scores, aided.view_as(scores).lerp(scores, float(weights.pop(first_pass, 0)))
    )
    heads = model.heads_in(search.language)
    for name, weight in weights.items():
        # A head that cannot spell a text at all should count against it, yet leave a ranking.
        scores += weight * heads[name].log_likelihood(encoded, texts).clamp(min=-1e4).view(scores.shape)
    return [
        [replace(hypothesis, score=score) for hypothesis, score in zip(found, row, strict=False)]
        for found, row in zip(nbest_lists, scores.tolist(), strict=True)
    ]


def pad_nbest(nbest_lists: list[list[Hypothesis]], device: torch.device) -> tuple[Padded, torch.Tensor]:
    """Lists made equally long with empty texts: labels (utterances · n, steps) and scores (utterances, n)."""
    longest = max(1, *map(len, nbest_lists))
    padded = [[*found, *[Hypothesis((), -torch.inf)] * (longest - len(found))] for found in nbest_lists]
    texts = Padded.of_labels([hypothesis.labels for found in padded for hypothesis in found])
    return texts.to(device), torch.tensor(
        [[hypothesis.score for hypothesis in found] for found in padded], device=device
    )


def _decode_by_label(
    model: Model, encoded: Padded, search: SearchConfig, aids: Aids, nbest: int
) -> list[list[Hypothesis]]:
    weights, heads = search_weights(model, search), model.label_heads(search.language)
    scorers = [(weight, heads[name].scorer(encoded)) for name, weight in weights.items()]
    scorers += [(weight, make(encoded)) for weight, make in aids.scorers]
    most_labels = min(head.most_labels for head in heads.values())
    return search_by_label(
        scorers,
        (encoded.lengths * model.most_labels_per_frame).clamp(max=most_labels),
        aid=aids.scorer(len(encoded.lengths)),
        blank=model.vocabulary.blank,
        width=search.beam,
        nbest=nbest,
        length_bonus=search.length_bonus,
        end_margin=None if "ctc" in weights else search.end_margin,
    )
