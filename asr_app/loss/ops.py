"""The loss as `torch.library` ops, with their shape and autograd rules."""

import math
from typing import Any

import torch
from torch import Tensor

from asr_app.loss.arguments import check_values
from asr_app.native import rnnt as stages
from asr_app.native.devices import verify


@torch.library.custom_op("asr_app::rnnt_costs", mutates_args=())
def rnnt_costs(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    softmax: bool,
    clamp: float,
    fastemit_lambda: float,
    delay_penalty: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns the costs (B,), then what the gradient needs: labels, positions, norms and exits."""
    check_values(logits.shape, targets, logit_lengths, target_lengths, blank, "logit_lengths")
    verify(logits.device)
    items, index = stages.index_cells(logits.shape, logits.device, targets, logit_lengths, target_lengths, blank)
    norms, moves = stages.score_rows(logits.contiguous(), index, blank, softmax)
    costs = stages.solve_lattices_(moves, items, index.labels.shape[1], fastemit_lambda, delay_penalty)
    return costs, index.labels, index.positions, norms, moves


@rnnt_costs.register_fake
def _(logits: Tensor, targets: Tensor, *_: Any) -> tuple[Tensor, ...]:
    batch, rows, real = targets.shape[0], math.prod(logits.shape[:-1]), stages.real_dtype(logits.dtype)
    return (
        logits.new_empty(batch, dtype=real),
        logits.new_empty((batch, stages.columns_of(logits.shape, targets)), dtype=torch.int32),
        logits.new_empty(rows, dtype=torch.int32),
        logits.new_empty((rows, 2), dtype=real),
        logits.new_empty((rows, 2), dtype=real),
    )


@torch.library.custom_op("asr_app::rnnt_gradient", mutates_args=())
def rnnt_gradient(
    logits: Tensor, saved: list[Tensor], cost_gradients: Tensor, blank: int, softmax: bool, clamp: float
) -> Tensor:
    gradient = logits.new_empty(logits.shape)
    _write_gradient(gradient, logits.contiguous(), saved, cost_gradients, blank, softmax, clamp)
    return gradient


@rnnt_gradient.register_fake
def _(logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


@torch.library.custom_op("asr_app::rnnt_gradient_", mutates_args=("logits",))
def rnnt_gradient_(
    logits: Tensor, saved: list[Tensor], cost_gradients: Tensor, blank: int, softmax: bool, clamp: float
) -> None:
    """Overwrites contiguous logits with their gradient, and bumps their version counter."""
    _write_gradient(logits, logits, saved, cost_gradients, blank, softmax, clamp)


def _write_gradient(out: Tensor, logits: Tensor, saved: list[Tensor], cost_gradients: Tensor, *options: Any) -> None:
    labels, positions, norms, exits = saved
    stages.write_gradient(out, logits, stages.CellIndex(labels, positions), norms, exits, cost_gradients, *options)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(inputs[0], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.options = inputs[4:7]


def _backward(ctx: Any, cost_gradients: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    logits, *saved = ctx.saved_tensors
    gradient = None if cost_gradients is None else rnnt_gradient(logits, saved, cost_gradients, *ctx.options)
    return gradient, *[None] * 8


rnnt_costs.register_autograd(_backward, setup_context=_save)


class InplaceCosts(torch.autograd.Function):
    """`rnnt_costs` with the gradient written over the logits. `register_autograd` refuses a backward that mutates."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, *arguments: Any) -> Tensor:
        costs, *saved = rnnt_costs(logits, *arguments)
        ctx.save_for_backward(logits, *saved)
        ctx.options = arguments[3:6]
        return costs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cost_gradients: Tensor) -> tuple[Tensor | None, ...]:
        logits, *saved = ctx.saved_tensors
        gradient = logits.detach()
        rnnt_gradient_(gradient, saved, cost_gradients, *ctx.options)
        return gradient, *[None] * 8
