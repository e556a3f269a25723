"""The exact transducer loss of an additive joiner, without its B x T x U x V logits."""

import torch
from torch import Tensor

from asr_app.loss.arguments import check_joiner, check_options, check_shapes, resolve_blank
from asr_app.loss.joiner_ops import joiner_costs
from asr_app.loss.ops import reduce_costs
from asr_app.native.devices import kernel_device, within_reach
from asr_app.native.operators import without_tangent
from asr_app.native.rnnt import Arcs

SKIP_BELOW = 1e-8


def joiner_rnnt_loss(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    encoder_lengths: Tensor,
    target_lengths: Tensor,
    *,
    blank: int,
    activation: str = "tanh",
    reduction: str = "mean",
    skip_below: float = SKIP_BELOW,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
) -> Tensor:
    """`rnnt_loss` of `linear(activation(encoder_out[:, :, None] + predictor_out[:, None]), weight, bias)`.

    The four floating-point inputs share a device and a dtype. Under autocast they are cast as `linear` would cast
    them. Arguments not listed here are as in `rnnt_loss`.

    Args:
        encoder_out: (B, T, D). Padding is never read.
        predictor_out: (B, U+1, D).
        weight: (V, D).
        bias: (V,), or None.
        encoder_lengths: (B,). With both lengths on the CPU, the host waits for a GPU once, in backward.
        activation: "tanh" or "relu".
        skip_below: Backward leaves out cells whose occupancy is no more than this. The cost is always exact, and 0
            makes the gradient exact too.

    Returns:
        The cost: fp64 for fp64 inputs, and fp32 otherwise.
    """
    joiner = (encoder_out, predictor_out, weight, bias)
    indices = (targets, encoder_lengths, target_lengths)
    return exact_loss(
        joiner, indices, blank, activation, reduction, skip_below, Arcs([], fastemit_lambda, delay_penalty)
    )


def exact_loss(
    joiner: tuple[Tensor, Tensor, Tensor, Tensor | None],
    indices: tuple[Tensor, Tensor, Tensor],
    blank: int,
    activation: str,
    reduction: str,
    skip_below: float,
    arcs: Arcs,
) -> Tensor:
    shape = check_joiner(*joiner, activation)
    check_shapes(shape, *indices, "encoder_lengths")
    check_options(reduction, *arcs[1:])
    if not 0 <= skip_below < 1:
        raise ValueError(f"skip_below must be at least 0 and below 1, not {skip_below}")
    blank = resolve_blank(blank, shape[3], len(arcs.durations))
    return reduce_costs(checked_joiner_costs(joiner, indices, blank, activation, skip_below, arcs), reduction)


def checked_joiner_costs(
    joiner: tuple[Tensor, Tensor, Tensor, Tensor | None],
    indices: tuple[Tensor, Tensor, Tensor],
    blank: int,
    activation: str,
    skip_below: float,
    arcs: Arcs,
    guide: Tensor | None = None,
    prune_range: int = 0,
) -> Tensor:
    """Applies autocast and the choice of device to arguments whose shapes have been checked."""
    weight = joiner[2]
    home = weight.device
    inputs = (*joiner[:3], weight.new_zeros(weight.shape[0]) if joiner[3] is None else joiner[3])
    dtypes = [tensor.dtype for tensor in inputs]
    if home.type != "meta" and torch.is_autocast_enabled(home.type):
        dtypes = [dtype if dtype == torch.float64 else torch.get_autocast_dtype(home.type) for dtype in dtypes]
    if any(dtype != dtypes[0] for dtype in dtypes):
        raise TypeError(f"encoder_out, predictor_out, weight and bias must have one dtype, not {dtypes}")
    device = kernel_device(home)
    tensors = (*(without_tangent(tensor).to(device) for tensor in inputs), *within_reach(device, *indices))
    options = (blank, activation == "relu", dtypes[0], skip_below, *arcs, guide, prune_range)
    return joiner_costs(*tensors, *options)[0].to(home)
