import pytest
import torch
from torch import nn

from asr_app.model.encoders.base import Encoder
from asr_app.model.int8 import CODES, Int8Linear, install_int8, int8_weights, packed


def in_int8(model, products):
    weights = int8_weights(model, products)
    install_int8(model, {name: packed(each) if name.endswith(CODES) else each for name, each in weights.items()})
    return model


def layer_of(weight, bias=None):
    model = nn.Sequential(nn.Linear(*weight.T.shape, bias=bias is not None))
    model.load_state_dict({"0.weight": weight} | ({} if bias is None else {"0.bias": bias}))
    return in_int8(model, [model[0]])


@pytest.mark.parametrize("rows", [1, 7, 100])
def test_the_largest_products_do_not_saturate(rows):
    """Without VNNI, full-range weights would give about half of this. An odd number of inputs is not spread."""
    weight, x = torch.tensor([[1.0], [-1.0]]).repeat(9, 259), torch.ones(rows, 259)
    x[:, 0] = 0
    torch.testing.assert_close(layer_of(weight)(x), x @ weight.T, rtol=1e-4, atol=0)


def test_a_huge_channel_with_small_weights_costs_the_others_nothing():
    weight, x = torch.randn(48, 96), torch.randn(20, 96)
    weight[:, 5] /= 1000
    x[:, 5] *= 1000
    assert (layer_of(weight)(x) - x @ weight.T).norm() < 0.02 * (x @ weight.T).norm()


def test_the_rounding_of_a_frame_follows_its_own_size_and_no_other_frame():
    weight, bias = torch.randn(40, 64) * torch.logspace(-3, 3, 40)[:, None], torch.randn(40) * 1e-9
    x = torch.randn(3, 5, 64) * torch.logspace(-4, 4, 5)[:, None]
    layer, sizes = layer_of(weight, bias), x.norm(dim=2, keepdim=True) * weight.norm(dim=1) / 8
    assert ((layer(x) - (x @ weight.T + bias)) / sizes).abs().max() < 0.06
    assert layer(x[1:2]).equal(layer(x)[1:2])


def test_constant_frames_and_weights_of_zero_stay_finite_and_nan_stays_nan():
    layer = layer_of(torch.tensor([[0.0, 0.0], [1.0, 1.0]]), torch.tensor([5.0, 0.0]))
    found = layer(torch.tensor([[0.0, 0.0], [3.0, 3.0], [torch.nan, 1.0]]))
    torch.testing.assert_close(
        found, torch.tensor([[5, 0], [5, 6], [torch.nan] * 2]), equal_nan=True, atol=1e-4, rtol=0
    )


@torch.no_grad()
def test_an_encoder_may_read_a_weight_without_calling_its_layer():
    encoder = Encoder(sample_rate=16000, width=16, frame_seconds=0.04)
    encoder.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x = torch.randn(2, 9, 16)
    expected = encoder.layer(x)
    assert isinstance(in_int8(encoder, encoder.products()).layer.linear1, Int8Linear)
    torch.testing.assert_close(encoder.layer(x), expected, atol=0.03, rtol=0)


def test_codes_that_are_not_packed_yet_give_the_same_product():
    model, x = nn.Sequential(nn.Linear(64, 40)), torch.randn(5, 64)
    expected = layer_of(model[0].weight.detach(), model[0].bias.detach())(x)
    install_int8(model, int8_weights(model, [model[0]]))
    assert model(x).equal(expected)
