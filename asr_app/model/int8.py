"""An encoder's matrix products in int8: by oneDNN, which torch includes, or in an export by `MatMulInteger`.

Weights have a scale for each output. Inputs get a scale and an offset for each frame as the model runs, so no data
is needed beforehand, and a frame's rounding depends neither on its batch nor on its recording's length.

A few large channels would leave the rest with few levels. So each input is first scaled by the size of its weights,
and then spread over its neighbours by a Hadamard matrix. The weights get the inverse, so the product is the same.
"""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

CODES, _FACTORS = ".int8_codes", ".int8_factors"  # They stand in the place of a `.weight`.
# Without VNNI, an x86 processor adds two products in 16 bits, where 2 * 255 * 63 is all that fits.
_LARGEST_WEIGHT, LARGEST_INPUT = 63, 255
_NEIGHBOURS = 32
TINY = 1e-20


def int8_weights(model: nn.Module, products: Iterable[nn.Module]) -> dict[str, Tensor]:
    """The model's state dict, with the weights of these linear layers rounded."""
    weights, chosen = dict(model.state_dict()), set(products)
    for name, module in model.named_modules(remove_duplicate=False):
        if module in chosen:
            weights[name + CODES], weights[name + _FACTORS] = _rounded(weights.pop(f"{name}.weight").flatten(1))
    return weights


def _rounded(weight: Tensor) -> tuple[Tensor, Tensor]:
    gains = weight.square().sum(0).sqrt().clamp(min=TINY)
    weight = _spread(weight / gains, _hadamard(len(gains)))
    scales = (weight.abs().amax(1) / _LARGEST_WEIGHT).clamp(min=TINY)
    codes = weight.div_(scales[:, None]).round_()
    return codes.to(torch.int8), torch.cat([scales, codes.sum(1) * scales, gains])


def _hadamard(inputs: int) -> Tensor:
    """Of a size that divides `inputs`. It is its own inverse."""
    matrix = torch.ones(1, 1)
    while len(matrix) < math.gcd(inputs, _NEIGHBOURS):
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(len(matrix))


def _spread(x: Tensor, hadamard: Tensor) -> Tensor:
    return (x.unflatten(-1, (-1, len(hadamard))) @ hadamard).flatten(-2)


def packed(codes: Tensor) -> Tensor:
    """In the layout that oneDNN wants on this processor. It reads memory in order, whatever the strides."""
    return torch.ops.onednn.qlinear_prepack(codes.contiguous(), None)


def install_int8(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replaces each layer whose weight is rounded, if any is. Gives the weights that are left for the model."""
    left = dict(weights)
    for name in (name.removesuffix(CODES) for name in weights if name.endswith(CODES)):
        layer = Int8Linear(left.pop(name + CODES), left.pop(name + _FACTORS), left.pop(f"{name}.bias", None))
        model.set_submodule(name, layer)
    return left


class Int8Linear(nn.Module):
    """`gains` are for the inputs. `sums` are each output's weights added up, which a frame's offset multiplies."""

    def __init__(self, codes: Tensor, factors: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        codes = codes if codes.is_mkldnn else codes.T.contiguous()  # (inputs, outputs), as packed ones are.
        self.in_features, self.out_features = codes.shape
        scales, sums, gains = factors.split([self.out_features, self.out_features, self.in_features])
        self.codes = nn.Buffer(codes, persistent=False)
        self.scales = nn.Buffer(scales.clone(), persistent=False)
        self.sums = nn.Buffer(sums.clone(), persistent=False)
        self.gains = nn.Buffer(gains.clone(), persistent=False)
        self.hadamard = nn.Buffer(_hadamard(self.in_features), persistent=False)
        self.bias = None if bias is None else nn.Buffer(bias, persistent=False)

    @property
    def weight(self) -> Tensor:
        """For an encoder that reads it without calling the layer, as torch's own transformer layers do."""
        return _spread((self.codes.to_dense() * self.scales).T, self.hadamard) * self.gains

    def forward(self, x: Tensor) -> Tensor:
        product = _product if self.codes.is_mkldnn else traceable_product
        y = product(x, self.codes, self.scales, self.sums, self.gains, self.hadamard)
        return y if self.bias is None else y + self.bias


def _product(x: Tensor, codes: Tensor, scales: Tensor, sums: Tensor, gains: Tensor, hadamard: Tensor) -> Tensor:
    x = _spread(x * gains, hadamard)
    least = x.amin(-1, keepdim=True)
    step = ((x.amax(-1, keepdim=True) - least) / LARGEST_INPUT).clamp(min=TINY)
    levels = x.sub_(least).div_(step).round_().short().byte()  # Two casts are several times as fast as one.
    no_offset = torch.zeros(1, dtype=torch.int64)
    y = torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, 0, codes, scales, no_offset, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return y.mul_(step).addcmul_(least, sums)


@torch.library.custom_op("asr_app::int8_product", mutates_args=())
def traceable_product(
    x: Tensor, codes: Tensor, scales: Tensor, sums: Tensor, gains: Tensor, hadamard: Tensor
) -> Tensor:
    """One step to the exporter, which has its translation. Its codes are not packed yet."""
    return _product(x, packed(codes.T), scales, sums, gains, hadamard)


@traceable_product.register_fake
def _(x: Tensor, codes: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty((*x.shape[:-1], codes.shape[1]))
