import math

import pytest
import torch
from helpers import TRANSDUCERS, all_texts, ctc_text_probabilities, random_features, tiny_model

from harken.corpus.batches import Padded
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.search.ctc_frames import CtcFrameScorer
from harken.search.frame_clock import FrameSearch


def ctc_search(log_probs, lengths, blank, width, nbest):
    scorer = CtcFrameScorer(lambda frames: frames, len(lengths), blank, log_probs.device)
    return FrameSearch(scorer, len(lengths), blank, width, log_probs.device).finish(log_probs, lengths, nbest)


@pytest.mark.parametrize("blank", [0, 2])
def test_a_wide_ctc_beam_gives_every_text_its_whole_probability(blank):
    torch.manual_seed(0)
    log_probs, lengths = (2 * torch.randn(3, 6, 3)).log_softmax(dim=2), torch.tensor([4, 6, 1])
    for rows, length, found in zip(
        log_probs, lengths, ctc_search(log_probs, lengths, blank, 200, 200), strict=True
    ):
        truth = ctc_text_probabilities(rows[:length], blank)
        assert len(found) == len(truth)
        assert {each.labels: math.exp(each.score) for each in found} == pytest.approx(
            truth, rel=1e-3, abs=1e-8
        )


def test_a_narrow_ctc_beam_equals_the_textbook_algorithm():
    torch.manual_seed(1)
    log_probs = (1.5 * torch.randn(1, 40, 4)).log_softmax(dim=2)
    beam = {(): (1.0, 0.0)}  # Text: the probability of ending in a blank, and in a label.
    for probs in log_probs[0].double().exp().tolist():
        grown = {
            text: [(blank + label) * probs[0], label * probs[text[-1]] if text else 0]
            for text, (blank, label) in beam.items()
        }
        for text, (blank, label) in beam.items():
            for new in (1, 2, 3):
                grown.setdefault((*text, new), [0, 0])[1] += probs[new] * (
                    blank + label * (text[-1:] != (new,))
                )
        beam = dict(sorted(grown.items(), key=lambda item: -sum(item[1]))[:5])
    (found,) = ctc_search(log_probs, torch.tensor([40]), 0, 5, 5)
    assert [each.labels for each in found] == list(beam)
    assert [each.score for each in found] == pytest.approx(
        [math.log(sum(pair)) for pair in beam.values()], abs=1e-3
    )


@pytest.mark.parametrize("transducer", TRANSDUCERS)
@torch.no_grad()
def test_a_wide_transducer_beam_finds_what_exhaustive_search_does(transducer):
    model = tiny_model(letters="a", transducer=TRANSDUCERS[transducer])
    model.transducer.output.bias[0] += 2  # Long texts are then too unlikely to matter.
    encoded = model.encode(Padded.of(random_features([15, 20])))
    search = settle_search(model.config, decode="transducer", beam=200, nbest=4)
    texts = all_texts([1, 2], 6)
    for frames, length, found in zip(*encoded, decode(model, encoded, search), strict=True):
        alone = Padded(frames[None, :length], length[None])
        expected, places = model.transducer.log_likelihood(alone, Padded.of_labels(texts)).topk(4)
        assert [hypothesis.labels for hypothesis in found] == [texts[place] for place in places]
        assert [hypothesis.score for hypothesis in found] == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize("transducer", TRANSDUCERS)
@torch.no_grad()
def test_a_transducer_beam_of_one_is_greedy(transducer):
    model = tiny_model(letters="abc", seed=2, transducer=TRANSDUCERS[transducer])
    head, encoded = model.transducer, model.encode(Padded.of(random_features([90])))
    frames, labels, frame, on_frame = head.from_frame(encoded.values[0]), [], 0, 0
    while frame < len(frames):
        prediction = head.predict(torch.tensor([[0, *labels]]), None)[0][0, -1]
        of_labels, of_durations = head.joint.log_probs(
            head.output(head.joint.hidden(frames[frame], prediction))
        )
        arcs = [
            (of_labels[label] + of_durations[index], label, step)
            for label in range(len(of_labels))
            for index, step in enumerate(head.joint.label_steps if label else head.joint.blank_steps)
            if step or (label and on_frame < 10)
        ]
        _, label, step = max(arcs)
        labels, frame, on_frame = labels + [label] * (label > 0), frame + step, 0 if step else on_frame + 1
    ((found,),) = decode(model, encoded, settle_search(model.config, decode="transducer", beam=1))
    assert list(found.labels) == labels != []


@torch.no_grad()
def test_rescoring_ranks_by_all_the_heads():
    model = tiny_model(transducer=TRANSDUCERS["one_per_frame"])
    encoded, texts = model.encode(Padded.of(random_features([19]))), all_texts([1, 2, 3], 4)
    weights = {"ctc": 0.2, "attention": 0.4, "transducer": 0.4}
    scores = sum(
        weights[name] * head.log_likelihood(encoded, Padded.of_labels(texts))
        for name, head in model.heads.items()
    )
    (found,) = decode(
        model, encoded, settle_search(model.config, decode="rescore", beam=200, nbest=3, ctc_weight=0.2)
    )
    assert [each.labels for each in found] == [texts[place] for place in scores.topk(3).indices]
    assert [each.score for each in found] == pytest.approx(scores.topk(3).values.tolist(), abs=1e-3)
