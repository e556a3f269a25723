"""What makes the arguments of a loss valid."""

import math

import torch
from torch import Tensor

from asr_app.native import checks
from asr_app.native.backend import FLOAT_DTYPES
from asr_app.native.rnnt import columns_of

_INT32_MAX = 2**31 - 1


def check_options(reduction: str, fastemit_lambda: float, delay_penalty: float) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    if not 0 <= fastemit_lambda < math.inf:
        raise ValueError(f"fastemit_lambda must be finite and not negative, not {fastemit_lambda}")
    if not -math.inf < delay_penalty < math.inf:
        raise ValueError(f"delay_penalty must be finite, not {delay_penalty}")


def resolve_blank(blank: int, vocabulary: int) -> int:
    """Counts a negative blank from the end."""
    if not -vocabulary <= blank < vocabulary:
        raise ValueError(f"blank is {blank}, but the logits have {vocabulary} classes")
    return blank + vocabulary if blank < 0 else blank


def check_shapes(logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor) -> None:
    """The checks that need no data, and so can be traced."""
    if logits.dtype not in FLOAT_DTYPES:
        raise TypeError(f"logits must be float16, bfloat16, float32 or float64, not {logits.dtype}")
    if logits.dim() not in (2, 4):
        raise ValueError(f"logits must have shape (B, T, U+1, V), or (cells, V) if packed, not {tuple(logits.shape)}")
    checks.check_integers("targets", targets, "(B, U)", 2, logits.shape[0] if logits.dim() == 4 else None)
    batch = targets.shape[0]
    checks.check_integers("logit_lengths", logit_lengths, "(B,)", 1, batch)
    checks.check_integers("target_lengths", target_lengths, "(B,)", 1, batch)
    if batch == 0 or logits.numel() == 0:
        raise ValueError(f"the batch is empty: logits have shape {tuple(logits.shape)}, targets {tuple(targets.shape)}")


def check_values(shape: torch.Size, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int) -> None:
    """Checks the lengths and labels that are on the CPU against logits of `shape`."""
    packed, vocabulary, columns = len(shape) == 2, shape[-1], columns_of(shape, targets)
    if max(len(targets) * columns, *shape[1:]) > _INT32_MAX:
        raise ValueError(f"T, V and B * (U+1) must each be below 2**31; the logits have shape {tuple(shape)}")
    logits_have = f"the logits have shape {tuple(shape)}"
    checks.check_range("logit_lengths", logit_lengths, 1, min(shape[0 if packed else 1], _INT32_MAX), logits_have)
    both_have = f"{logits_have}, and the targets {tuple(targets.shape)}"
    checks.check_range("target_lengths", target_lengths, 0, min(targets.shape[1], columns - 1), both_have)
    if not checks.host_can_read(target_lengths):
        return
    target_lengths = target_lengths.long()
    if packed and checks.host_can_read(logit_lengths):
        cells = int((logit_lengths.long() * (target_lengths + 1)).sum())
        if cells != shape[0]:
            raise ValueError(f"packed logits have {shape[0]} rows, but the sum of T * (U+1) over the items is {cells}")
    if checks.host_can_read(targets):
        labels = targets.long()
        used = torch.arange(labels.shape[1], device=labels.device) < target_lengths[:, None]
        bad = used & ((labels < 0) | (labels >= vocabulary) | (labels == blank))
        if bad.any():
            item, place = bad.nonzero()[0].tolist()
            raise ValueError(
                f"item {item}: label {place} is {int(labels[item, place])}, but labels must be from 0 to "
                f"{vocabulary - 1} and must not be the blank ({blank})"
            )
