import pytest
import torch
import torch.nn.functional as F

from harken import HarkenError
from harken.kernels import convolution, linear
from harken.kernels.additive_scores import AdditiveScores
from harken.kernels.attention import attend
from harken.kernels.device import choose_device
from harken.kernels.dropout import Dropout
from harken.kernels.int8 import Int8Linear
from harken.kernels.recurrent_linear import RecurrentLinear
from harken.kernels.tanh import tanh_


@pytest.mark.parametrize("as_convolution", [False, True])
def test_both_routes_to_a_linear_layer_equal_torchs(monkeypatch, as_convolution):
    monkeypatch.setattr(linear, "onednn_multiplies_faster", lambda: as_convolution)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(4, 300, 128), (256, 128), (256,)]]
    upstream = torch.randn(4, 300, 256)
    ours, theirs = linear.linear(*inputs), F.linear(*inputs)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
    gradients = [torch.autograd.grad(outputs, inputs, upstream) for outputs in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("stride", [(2, 2), (1, 2)])
def test_a_wide_convolution_equals_torchs(monkeypatch, stride):
    monkeypatch.setattr(convolution, "has_onednn_kernels", lambda: True)
    torch.manual_seed(0)
    layer, image = torch.nn.Conv2d(128, 8, 3, stride), torch.randn(2, 128, 10, 7, requires_grad=True)
    results = [
        (outputs, *torch.autograd.grad(outputs.sin().sum(), [image, *layer.parameters()]))
        for outputs in (convolution.convolve(image, layer), layer(image))
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_recurrent_linear_layer_has_the_right_gradient():
    def loop(weight, offsets, state):
        layer = RecurrentLinear(weight, offsets)
        for _ in range(4):
            state = layer(state).tanh()
        return state

    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(3, 3), (2, 4, 3), (2, 3)]
    ]
    assert torch.autograd.gradcheck(loop, inputs)


def test_tanh_equals_torchs():
    values = torch.linspace(-100, 100, 10_001)
    torch.testing.assert_close(tanh_(values.clone()), values.tanh(), atol=3e-7, rtol=0)


def test_attention_for_training_equals_torchs():
    torch.manual_seed(0)
    *inputs, bias = (torch.randn(2, 3, 5, 5, requires_grad=True) for _ in range(4))
    torch.testing.assert_close(attend(*inputs, bias), F.scaled_dot_product_attention(*inputs, bias))


@pytest.mark.parametrize("texts", [1, 3])
def test_additive_scores_have_the_right_value_and_gradient(texts):
    def two_steps(keys, clues, mixers, weight):
        score = AdditiveScores(keys, texts)
        return score(clues * score(clues, mixers, weight)[..., :1], mixers, weight)

    torch.manual_seed(0)
    shapes = [(2, 5, 4), (2, texts, 5, 3), (2, texts, 3, 4), (2, 4)]
    keys, clues, mixers, weight = inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes
    ]
    expected = (keys[:, None] + clues @ mixers).tanh() @ weight.T
    torch.testing.assert_close(AdditiveScores(keys, texts)(clues, mixers, weight), expected)
    assert torch.autograd.gradcheck(two_steps, inputs)


def test_dropout_keeps_the_mean_and_varies_its_mask():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.2), torch.ones(8, 100, 64)
    first, second = dropout(ones), dropout(ones)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.04, abs=0.005)
    assert dropout.eval()(ones) is ones


def test_dropout_per_channel_is_the_same_at_every_step():
    dropped = Dropout(0.5, per_channel=True)(torch.ones(4, 10, 64))
    assert (dropped == dropped[:, :1]).all()
    assert (dropped[0] != dropped[1]).any()


def test_a_device_that_is_not_here_is_refused():
    with pytest.raises(HarkenError, match="Choose from: cpu"):
        choose_device("cuda:99")


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is for x86")
def test_int8_is_close_to_float32_and_each_row_is_rounded_alone():
    torch.manual_seed(0)
    layer = torch.nn.Linear(96, 40).requires_grad_(False)
    inputs = torch.randn(2, 5, 96) * torch.logspace(-2, 2, 5)[:, None]
    inputs[0, 0], inputs[0, 1], inputs[0, 2] = 0, inputs[0, 1].abs(), -inputs[0, 2].abs()
    fast = Int8Linear(layer)
    assert ((fast(inputs) - layer(inputs)).norm(dim=2) <= 0.02 * layer(inputs).norm(dim=2)).all()
    torch.testing.assert_close(fast(inputs[1:, 3:4]), fast(inputs)[1:, 3:4])
