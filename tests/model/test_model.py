import json

import numpy as np
import pytest
import torch
from helpers import DECODERS, ENCODERS, ctc_text_probabilities, random_features, tiny_model

from harken import HarkenError
from harken.corpus.batches import Padded
from harken.model.folder import load_model, save_model
from harken.model.front_end import FrontEnd, FrontEndConfig
from harken.recognizer.search_settings import settle_search


@pytest.mark.parametrize(
    ("weight", "heads", "default"), [(0, ["attention"], "attention"), (1, ["ctc"], "ctc")]
)
def test_a_weight_of_0_or_1_builds_one_head(weight, heads, default):
    model = tiny_model(ctc_weight=weight)
    assert {name.split(".")[0] for name in model.state_dict()} == {"front_end", "encoder", *heads}
    assert settle_search(model.config).decode == default
    for request in ({"decode": "joint"}, {"ctc_weight": 0.3}, {"decode": "attention" if weight else "ctc"}):
        with pytest.raises(HarkenError, match=r"has no (ctc|attention) head"):
            settle_search(model.config, **request)


def test_the_loss_is_the_papers_weighted_sum():
    model = tiny_model(ctc_weight=0.2, attention={"label_smoothing": 0})
    encoded, texts = model.encode(Padded.of(random_features([40]))), Padded.of_labels([[1, 2]])
    expected = -0.2 * model.ctc.log_likelihood(encoded, texts) - 0.8 * model.attention.log_likelihood(
        encoded, texts
    )
    torch.testing.assert_close(model.total_loss(model.losses(encoded, texts)), expected[0])


@torch.no_grad()
def test_ctc_needs_exactly_the_frames_that_enumeration_does():
    model = tiny_model()
    encoded = model.encode(Padded.of(random_features([19])))
    possible = ctc_text_probabilities(model.ctc.log_probs(encoded.values)[0], 0)
    for text in [(1, 2, 1, 2), (1, 1, 2), (1, 1, 2, 3), (1, 1, 1), (1, 2, 1, 2, 1)]:
        assert (model.ctc.frames_needed(text) <= encoded.lengths[0]) == (text in possible)
        likelihood = model.ctc.log_likelihood(encoded, Padded.of_labels([text])).exp()
        assert likelihood.item() == pytest.approx(possible.get(text, 0), rel=1e-4)


@pytest.mark.parametrize(("encoder", "decoder"), [*zip(ENCODERS, [*DECODERS] * 5, strict=False)])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_every_weight_gets_a_finite_gradient(encoder, decoder, bfloat16):
    model = tiny_model(encoder, decoder, transducer={"width": 8}).train()
    with torch.autocast("cpu", enabled=bfloat16):
        encoded = model.encode(Padded.of(random_features([70, 41])))
        loss = model.total_loss(model.losses(encoded, Padded.of_labels([[1, 2, 2], [3]])))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@torch.no_grad()
def test_the_lstm_encoder_equals_torchs_bidirectional_lstm():
    layer = tiny_model("lstm").encoder.layers[0]
    reference = torch.nn.LSTM(16, 12, batch_first=True, bidirectional=True)
    backwards = {f"{name}_reverse": weight for name, weight in layer.backwards.state_dict().items()}
    reference.load_state_dict(layer.forwards.state_dict() | backwards)
    batch = Padded.of(random_features([9, 14]))
    torch.testing.assert_close(layer(*batch)[0][0, :9], layer.project(reference(batch.values[:1, :9])[0])[0])


@torch.no_grad()
def test_a_window_confines_attention_and_sharpening_concentrates_it():
    def alignment(decoder, **settings):
        model = tiny_model(decoder=decoder, attention=settings)
        return model.attention.alignment(
            model.encode(Padded.of(random_features([90]))), Padded.of_labels([[1, 2] * 4])
        )[0]

    weights = alignment("window")
    distances = (torch.arange(weights.size(1)) - weights[:-1].argmax(dim=1, keepdim=True)).abs()
    assert ((weights[1:] > 0) == (distances <= 2)).all()
    squared = alignment("content")[0] ** 2
    torch.testing.assert_close(alignment("content", sharpening=2)[0], squared / squared.sum())


def test_location_filters_are_a_convolution_over_the_last_weights():
    attention, weights = tiny_model(decoder="multi_head").attention.decoder.attention, torch.rand(3, 1, 2, 61)
    expected = torch.nn.functional.conv1d(weights[:, 0], attention.filters.flip(2), padding=3)
    torch.testing.assert_close(attention._filter(weights)[:, 0], expected)


def test_deltas_of_a_parabola_are_its_derivatives():
    front_end = FrontEnd(FrontEndConfig(mels=8, deltas=True, normalization="corpus"))
    time = np.arange(20, dtype=np.float32)
    features = (front_end(Padded.of([np.tile(time[:, None] ** 2, 8)])).values * front_end.spread)[0, 4:-4]
    np.testing.assert_allclose(features[:, 8], 2 * time[4:-4], rtol=1e-5)
    np.testing.assert_allclose(features[:, 16], 2, rtol=1e-4)


def test_neither_gain_nor_added_silence_changes_the_normalised_speech():
    front_end, (speech,) = FrontEnd(FrontEndConfig(mels=16)), random_features([30])
    padded = np.concatenate([speech + 2, np.full((200, 16), -15.9, np.float32)])
    torch.testing.assert_close(
        front_end(Padded.of([padded])).values[:, :30], front_end(Padded.of([speech])).values
    )


@pytest.mark.parametrize(("encoder", "decoder"), [("macaron", "transformer"), ("lstm", "location")])
def test_a_saved_model_opens_whole(tmp_path, encoder, decoder):
    model = tiny_model(encoder, decoder)
    save_model(model, tmp_path)
    loaded = load_model(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    }
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert (loaded.config.encoder, loaded.config.attention) == (model.config.encoder, model.config.attention)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_or_missing_file_is_named(tmp_path, name):
    save_model(tiny_model(), tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    with pytest.raises(HarkenError, match=name):
        load_model(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(HarkenError, match=f"no {name}"):
        load_model(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    save_model(tiny_model(), tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(HarkenError, match="Upgrade"):
        load_model(tmp_path)
