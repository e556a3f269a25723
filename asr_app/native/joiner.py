"""The joiner's elementwise ends, on tensors. csrc/joiner.h describes them."""

from torch import Tensor

from asr_app.native.backend import run


def join(
    hidden: Tensor, frames: Tensor, positions: Tensor, encoder_out: Tensor, predictor_out: Tensor, relu: bool
) -> None:
    """Fills `hidden` (cells, D) from `encoder_out` (B, T, D) and `predictor_out` (B, U+1, D)."""
    run("join", hidden.device, hidden.dtype, frames, positions, *hidden.shape, relu, encoder_out, predictor_out, hidden)


def spread(
    hidden: Tensor,
    hidden_gradient: Tensor,
    frames: Tensor,
    positions: Tensor,
    encoder_gradient: Tensor,
    predictor_gradient: Tensor,
    relu: bool,
) -> None:
    """Adds a tile's share to the two gradients, which are fp32, or fp64 for an fp64 tile."""
    tile = (hidden.dtype, frames, positions, len(hidden), hidden.shape[1], relu)
    sizes = (len(encoder_gradient), encoder_gradient.shape[1], predictor_gradient.shape[1])
    run("spread", hidden.device, *tile, *sizes, hidden, hidden_gradient, encoder_gradient, predictor_gradient)
