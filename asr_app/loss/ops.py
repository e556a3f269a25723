"""The loss on logits as `torch.library` ops, with their shape and autograd rules. RNN-T is TDT with no `durations`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from asr_app.loss.arguments import check_logits, check_options, check_shapes, check_values, resolve_blank
from asr_app.native.devices import kernel_device, verify, within_reach
from asr_app.native.operators import differentiate, direct, is_watched, operator, without_tangent
from asr_app.native.rnnt import Arcs, CellIndex, Classes, Scores, columns_of, real_dtype, solve, write_gradient
from asr_app.torch_private import may_be_saved_by_hook


def loss_of_logits(
    logits: Tensor,
    indices: tuple[Tensor, Tensor, Tensor],
    blank: int,
    softmax: bool,
    clamp: float,
    arcs: Arcs,
    reduction: str,
    inplace: bool,
) -> Tensor:
    check_logits(logits)
    check_shapes(logits.shape, *indices, "logit_lengths")
    check_options(reduction, *arcs[1:])
    options = (resolve_blank(blank, logits.shape[-1], len(arcs.durations)), softmax, clamp, *arcs)
    home = logits.device
    device = kernel_device(home)
    if device != home:
        return loss_of_logits(logits.to(device), indices, blank, softmax, clamp, arcs, reduction, inplace).to(home)
    tensors = (without_tangent(logits).contiguous(), *within_reach(device, *indices))
    if is_watched(*tensors):
        return reduce_costs(rnnt_costs(*tensors, *options)[0], reduction)
    # Autograd notices when a tensor that it saved is overwritten, unless a hook saved it.
    inplace = inplace and not may_be_saved_by_hook(logits)
    return _EagerLoss.apply(tensors[0], (*tensors, *options), reduction, inplace)


def reduce_costs(costs: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return costs
    return costs.mean() if reduction == "mean" else costs.sum()


def _fake_costs(logits: Tensor, targets: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    batch, rows = targets.shape[0], math.prod(logits.shape[:-1])
    real = real_dtype(logits.dtype)
    return (
        logits.new_empty(batch, dtype=real),
        logits.new_empty((batch, columns_of(logits.shape, targets)), dtype=torch.int32),
        logits.new_empty(rows, dtype=torch.int32),
        *(logits.new_empty((rows, width), dtype=real) for width in (2, 2, len(arguments[5]))),
    )


@operator(_fake_costs)
def rnnt_costs(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    softmax: bool,
    clamp: float,
    durations: list[int],
    fastemit_lambda: float,
    delay_penalty: float,
    sigma: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns the costs (B,), then what the gradient needs: the fields of a `CellIndex` and of `Scores`."""
    check_values(logits.shape, targets, logit_lengths, target_lengths, blank, "logit_lengths", len(durations))
    verify(logits.device)
    arcs = Arcs(durations, fastemit_lambda, delay_penalty, sigma)
    classes = Classes(logits.shape[-1] - len(durations), blank, len(durations))
    costs, index, scores = solve(logits.contiguous(), (targets, logit_lengths, target_lengths), classes, softmax, arcs)
    return costs, *index, *scores


@operator(lambda inputs, *_: [inputs[0].new_empty(inputs[0].shape)])
def rnnt_gradient(
    inputs: list[Tensor], kept: list[Tensor], cost_gradients: Tensor, blank: int, softmax: bool, clamp: float
) -> list[Tensor]:
    (logits,) = inputs
    gradient = logits.new_empty(logits.shape)
    _write_gradient(gradient, logits, kept, cost_gradients, blank, softmax, clamp)
    return [gradient]


def _write_gradient(
    out: Tensor, logits: Tensor, kept: Sequence[Tensor], cost_gradients: Tensor, blank: int, *options: Any
) -> None:
    index, scores = CellIndex(*kept[:2]), Scores(*kept[2:])
    durations = scores.durations.shape[1]
    classes = Classes(logits.shape[-1] - durations, blank, durations)
    write_gradient(out, logits.contiguous(), index, scores, cost_gradients, classes, *options)


_GRADIENT_OPTIONS = slice(4, 7)  # Among the arguments of `rnnt_costs`.
differentiate(rnnt_costs, rnnt_gradient, 1, _GRADIENT_OPTIONS)


class _EagerLoss(torch.autograd.Function):
    """`rnnt_costs` and the reduction, with less overhead. Its backward may overwrite the logits; an op's may not."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, inputs: tuple[Any, ...], reduction: str, inplace: bool) -> Tensor:
        costs, *kept = direct(rnnt_costs)(*inputs)
        ctx.save_for_backward(logits, *kept)
        ctx.options = inputs[_GRADIENT_OPTIONS]
        ctx.divisor = {"none": 0, "sum": 1, "mean": costs.shape[0]}[reduction]
        ctx.inplace = inplace
        return reduce_costs(costs, reduction)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None, None]:
        logits, *kept = ctx.saved_tensors
        incoming = without_tangent(incoming)
        # With `create_graph`, the logits are part of the gradient's own graph.
        if torch.is_grad_enabled() or is_watched(incoming):
            cost_gradients = incoming.expand(len(kept[0])) / ctx.divisor if ctx.divisor else incoming
            return rnnt_gradient([logits], kept, cost_gradients, *ctx.options)[0], None, None, None
        logits = logits.contiguous()  # A hook may have given back another layout.
        gradient = logits.detach() if ctx.inplace else torch.empty_like(logits)
        _write_gradient(gradient, logits, kept, incoming, *ctx.options, ctx.divisor)
        if ctx.inplace:
            torch.autograd.graph.increment_version(gradient)
        return gradient, None, None, None
