"""Each refinement does what it claims. Word pieces are tested with the vocabulary."""

import pytest
import torch
from helpers import TRANSDUCERS, random_features, tiny_model

import harken
from harken.corpus.batches import Padded
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search
from harken.training.data import Batch
from harken.training.mwer import expected_word_errors
from harken.training.trainer import Trainer

FEATURES, TEXTS = Padded.of(random_features([80, 64])), Padded.of_labels([[2, 1, 3, 1, 2], [3, 3, 1, 2]])


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_label_smoothing_caps_the_decoders_confidence(smoothing):
    model = tiny_model(attention={"label_smoothing": smoothing, "dropout": 0})
    encoded = Padded(model.encode(FEATURES).values.detach(), model.encode(FEATURES).lengths)
    optimizer = torch.optim.Adam(model.attention.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        model.attention.loss(encoded, TEXTS).sum().backward()
        optimizer.step()
    per_label = (model.attention.log_likelihood(encoded, TEXTS) / (TEXTS.lengths + 1)).exp()
    assert per_label.tolist() == pytest.approx([1 - smoothing + smoothing / 4] * 2, abs=0.02)


@pytest.mark.parametrize("decoder", ["transformer", "location"])
def test_scheduled_sampling_feeds_the_decoder_its_own_guesses_in_training_only(decoder):
    model = tiny_model(decoder=decoder, attention={"scheduled_sampling": 0.25})
    with torch.no_grad():
        model.attention.decoder.output.bias[3] += 100  # It always guesses 3.
    read = []
    model.attention.decoder.embedding.register_forward_pre_hook(
        lambda _, inputs: read.append(inputs[0][:, 1:])
    )
    for training, share in ((True, 0.25), (False, 0)):
        model.train(training).attention.loss(model.encode(FEATURES), Padded.of_labels([[2] * 300] * 2))
        assert (read[-1] == 3).float().mean().item() == pytest.approx(share, abs=0.05)


@torch.no_grad()
def test_each_attention_head_looks_somewhere_of_its_own():
    model = tiny_model(decoder="multi_head")
    decoder, encoded = model.attention.decoder, model.encode(FEATURES)
    summary, _, weights = decoder(torch.zeros(2, 1, 1, dtype=torch.long), *decoder.start(encoded)).state
    first, second = weights[0, 0]
    assert (first - second).abs().sum() > 0.05
    expected = torch.cat([first @ encoded.values[0, :, :8], second @ encoded.values[0, :, 8:]])
    torch.testing.assert_close(summary[0, 0, -16:], expected)


@pytest.mark.parametrize(
    "heads",
    [
        {},
        {"ctc_weight": 0},
        {"ctc_weight": 1},
        {"attention": None, "ctc_weight": 0, "transducer": TRANSDUCERS["one_per_frame"]},
    ],
)
def test_a_minimum_word_error_rate_step_lowers_expected_errors(heads, monkeypatch):
    monkeypatch.setattr("harken.training.trainer._USUAL_LOSS_IN_MWER", 0)
    training = {
        "mwer": 1,
        "optimizer": "adamw",
        "learning_rate": 1e-4,
        "schedule": "constant",
        "precision": "float32",
    }
    model = tiny_model(training=training, search={"length_bonus": 1, "end_margin": None}, **heads)
    for module in model.modules():
        module.rate = 0  # No dropout.
    with torch.no_grad():
        nbest_lists = decode(model, model.encode(FEATURES), settle_search(model.config, beam=4, nbest=4))
    truth = Padded.of_labels([found[-1].labels for found in nbest_lists])  # It ranks the right text last.
    monkeypatch.setattr("harken.training.mwer.decode", lambda *_: nbest_lists)  # Compare like with like.
    before = expected_word_errors(model, model.encode(FEATURES), truth).sum()
    Trainer(model, model.config.training).step([Batch(FEATURES, truth)], progress=0.5)
    assert expected_word_errors(model.eval(), model.encode(FEATURES), truth).sum() < before


def test_a_pyramid_hears_the_frames_that_skipping_drops():
    for pyramid in (True, False):
        model = tiny_model("pyramid", **{"encoder.pyramid": pyramid})
        features = torch.randn(1, 32, 16, requires_grad=True)
        frames = model.encoder(Padded(features, torch.tensor([32]))).values
        assert frames.size(1) == 4
        assert torch.autograd.grad(frames.sum(), features)[0][0, 1::2].any() == pyramid


def test_joint_training_of_a_pyramid_says_that_it_needs_word_pieces(small_corpus, tmp_path, capsys):
    settings = {"encoder.width": 16, "training.mwer": 0.5, "attention.scheduled_sampling": 0.1}
    model = harken.train(
        small_corpus, tmp_path, preset="las", epochs=2, ctc_weight=0.3, settings=settings
    ).model
    messages = capsys.readouterr().err
    assert messages.index("word_pieces") < messages.index("epoch 1")
    assert model.config.vocabulary.units == "word_pieces"
