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

CODES = ".int8_codes"
_PARTS = (CODES, ".int8_scales", ".int8_sums", ".int8_gains")  # What stands in the place of a `.weight`.
# Without VNNI, an x86 processor adds two products in 16 bits, where 2 * 255 * 63 is all that fits.
_LARGEST_WEIGHT, LARGEST_INPUT = 63, 255
_NEIGHBOURS = 32
TINY = 1e-20


def int8_weights(model: nn.Module, products: Iterable[nn.Module]) -> dict[str, Tensor]:
    """The model's state dict, with the weights of these linear layers rounded."""
    weights, chosen = dict(model.state_dict()), set(products)
    for name, module in model.named_modules(remove_duplicate=False):
        if module in chosen:
            parts = _rounded(weights.pop(f"{name}.weight").flatten(1))
            weights |= {name + suffix: part for suffix, part in zip(_PARTS, parts, strict=True)}
    return weights


def _rounded(weight: Tensor) -> tuple[Tensor, ...]:
    gains = weight.square().sum(0).sqrt().clamp(min=TINY)
    weight = _spread(weight / gains, _hadamard(len(gains)))
    scales = (weight.abs().amax(1) / _LARGEST_WEIGHT).clamp(min=TINY)
    codes = weight.div_(scales[:, None]).round_()
    return codes.to(torch.int8), scales, codes.sum(1) * scales, gains


def _hadamard(inputs: int) -> Tensor:
    """Of a size that divides `inputs`. It is its own inverse."""
    matrix = torch.ones(1, 1)
    while len(matrix) < math.gcd(inputs, _NEIGHBOURS):
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(len(matrix))


def _spread(x: Tensor, hadamard: Tensor) -> Tensor:
    return (x.unflatten(-1, (-1, len(hadamard))) @ hadamard).flatten(-2)


def packed(codes: Tensor) -> Tensor:
    """In the layout that oneDNN wants on this processor."""
    return torch.ops.onednn.qlinear_prepack(codes, None)


def install_int8(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replaces each layer whose weight is rounded, if any is. Gives the weights that are left for the model."""
    left = dict(weights)
    for name in (name.removesuffix(CODES) for name in weights if name.endswith(CODES)):
        codes, scales, sums, gains = (left.pop(name + suffix) for suffix in _PARTS)
        model.set_submodule(name, Int8Linear(codes, scales, sums, gains, left.pop(f"{name}.bias", None)))
    return left


class Int8Linear(nn.Module):
    """`gains` are for the inputs. `sums` are each output's weights added up, which a frame's offset multiplies."""

    def __init__(self, codes: Tensor, scales: Tensor, sums: Tensor, gains: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.codes = codes if codes.is_mkldnn else codes.T.contiguous()  # (inputs, outputs), as packed ones are.
        self.scales, self.sums, self.gains, self.bias = scales, sums, gains, bias
        self.in_features, self.out_features = self.codes.shape
        self._hadamard = _hadamard(self.in_features)

    @property
    def weight(self) -> Tensor:
        """For an encoder that reads it without calling the layer, as torch's own transformer layers do."""
        return _spread((self.codes.to_dense() * self.scales).T, self._hadamard) * self.gains

    def forward(self, x: Tensor) -> Tensor:
        product = _product if self.codes.is_mkldnn else traceable_product
        y = product(x, self.codes, self.scales, self.sums, self.gains, self._hadamard)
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
