"""Trains transformers' own Parakeet models with this project's losses. Importing this does not import transformers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from asr_app.loss import rnnt_loss, tdt_loss

__all__ = ["use_losses"]

# Of the costs and the labels' lengths. These are NeMo's, which transformers took over.
_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean_volume": lambda costs, lengths: costs.sum() / lengths.sum(),
    "mean_batch": lambda costs, _: costs.mean(),
    "mean": lambda costs, lengths: (costs / lengths).mean(),
    "sum": lambda costs, _: costs.sum(),
    "none": lambda costs, _: costs,
}


def use_losses(model: nn.Module) -> None:
    """Makes a `ParakeetForRNNT` or `ParakeetForTDT` compute its `loss` with our kernels. Other models are untouched.

    `model` may also be a module that holds one, such as PEFT's.
    """
    from transformers import ParakeetForRNNT, ParakeetForTDT

    modules = model.modules() if isinstance(model, nn.Module) else ()
    parakeets: list[Any] = [module for module in modules if isinstance(module, ParakeetForRNNT)]
    if not parakeets:
        raise TypeError(f"use_losses takes a ParakeetForRNNT or a ParakeetForTDT, not {type(model).__name__}")
    for parakeet in parakeets:
        parakeet.loss_function = _tdt_loss if isinstance(parakeet, ParakeetForTDT) else _rnnt_loss


def _rnnt_loss(
    logits: Tensor,
    labels: Tensor,
    logit_lengths: Tensor,
    label_lengths: Tensor,
    blank_token_id: int,
    reduction: str = "mean_volume",
    **_: Any,
) -> Tensor:
    costs = rnnt_loss(logits, labels, logit_lengths, label_lengths, blank_token_id, reduction="none")
    return _reduce(costs, label_lengths, reduction)


def _tdt_loss(
    token_logits: Tensor,
    duration_logits: Tensor,
    labels: Tensor,
    logit_lengths: Tensor,
    label_lengths: Tensor,
    blank_token_id: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    reduction: str = "mean",
    **_: Any,
) -> Tensor:
    tensors = (torch.cat([token_logits, duration_logits], 3), labels, logit_lengths, label_lengths)
    costs = tdt_loss(*tensors, durations=durations, blank=blank_token_id, sigma=sigma, reduction="none")
    return _reduce(costs, label_lengths, reduction)


def _reduce(costs: Tensor, label_lengths: Tensor, reduction: str) -> Tensor:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(_REDUCTIONS)}, not {reduction!r}")
    return _REDUCTIONS[reduction](costs, label_lengths.to(costs.device))
