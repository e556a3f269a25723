"""What makes the arguments of a loss valid."""

import math
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from asr_app.native import checks
from asr_app.native.backend import FLOAT_DTYPES
from asr_app.native.rnnt import columns_of

_INT32_MAX = 2**31 - 1


def check_options(reduction: str, fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, sigma: float = 0.0) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    if not 0 <= fastemit_lambda < math.inf:
        raise ValueError(f"fastemit_lambda must be finite and not negative, not {fastemit_lambda}")
    if not -math.inf < delay_penalty < math.inf:
        raise ValueError(f"delay_penalty must be finite, not {delay_penalty}")
    if not 0 <= sigma < math.inf:
        raise ValueError(f"sigma must be finite and not negative, not {sigma}")


def resolve_durations(durations: Sequence[int]) -> list[int]:
    """As plain integers."""
    if not isinstance(durations, Sequence) or not all(isinstance(frames, Integral) for frames in durations):
        raise TypeError(f"durations must be a sequence of integers, such as [0, 1, 2, 3, 4], not {durations!r}")
    frames = [int(duration) for duration in durations]
    if not all(0 <= duration <= _INT32_MAX and duration not in frames[:i] for i, duration in enumerate(frames)):
        raise ValueError(f"durations must be distinct, and from 0 to 2**31 - 1, not {frames}")
    if not any(duration > 0 for duration in frames):
        raise ValueError(f"durations must include one above 0, for the blank to take, but they are {frames}")
    return frames


def resolve_blank(blank: int, classes: int, durations: int = 0) -> int:
    """Counts a negative blank from the end of the tokens. `classes` counts the tokens and the durations."""
    vocabulary = classes - durations
    if vocabulary < 1:
        raise ValueError(f"the logits have {classes} classes, so {durations} durations leave none for the tokens")
    if not -vocabulary <= blank < vocabulary:
        raise ValueError(f"blank is {blank}, but the logits have {vocabulary} classes of token")
    return blank + vocabulary if blank < 0 else blank


def check_logits(logits: Tensor) -> None:
    if logits.dtype not in FLOAT_DTYPES:
        raise TypeError(f"logits must be float16, bfloat16, float32 or float64, not {logits.dtype}")
    if logits.dim() not in (2, 4):
        raise ValueError(f"logits must have shape (B, T, U+1, V), or (cells, V) if packed, not {tuple(logits.shape)}")


def check_shapes(
    shape: Sequence[int], targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, name: str
) -> None:
    """The checks that need no data, and so can be traced. `shape` is the logits', and `name` the frame lengths'."""
    checks.check_integers("targets", targets, "(B, U)", 2, shape[0] if len(shape) == 4 else None)
    batch = targets.shape[0]
    checks.check_integers(name, frame_lengths, "(B,)", 1, batch)
    checks.check_integers("target_lengths", target_lengths, "(B,)", 1, batch)
    if batch == 0 or 0 in shape:
        raise ValueError(
            f"the batch is empty: the logits have shape {tuple(shape)}, the targets {tuple(targets.shape)}"
        )


def check_joiner(
    encoder_out: Tensor, predictor_out: Tensor, weight: Tensor, bias: Tensor | None, activation: str
) -> tuple[int, int, int, int]:
    """Returns the shape of the logits that these would make."""
    if activation not in ("tanh", "relu"):
        raise ValueError(f"activation must be 'tanh' or 'relu', not {activation!r}")
    tensors = {"encoder_out": encoder_out, "predictor_out": predictor_out, "weight": weight, "bias": bias}
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype not in FLOAT_DTYPES:
            raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {tensor.dtype}")
        if tensor is not None and tensor.device != encoder_out.device:
            raise ValueError(f"{name} is on {tensor.device}, but encoder_out is on {encoder_out.device}")
    if not (
        (encoder_out.dim(), predictor_out.dim(), weight.dim()) == (3, 3, 2)
        and encoder_out.shape[0] == predictor_out.shape[0]
        and encoder_out.shape[2] == predictor_out.shape[2] == weight.shape[1] > 0
        and (bias is None or bias.shape == weight.shape[:1])
    ):
        shapes = ", ".join(str(None if tensor is None else tuple(tensor.shape)) for tensor in tensors.values())
        raise ValueError(f"{', '.join(tensors)} must have shapes (B, T, D), (B, U+1, D), (V, D), (V,), not {shapes}")
    return encoder_out.shape[0], encoder_out.shape[1], predictor_out.shape[1], weight.shape[0]


def check_values(
    shape: torch.Size,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    name: str,
    durations: int = 0,
) -> None:
    """Checks the lengths and labels that are on the CPU against logits of `shape`."""
    packed = len(shape) == 2
    vocabulary = shape[-1] - durations
    columns = columns_of(shape, targets)
    batch, max_labels = targets.shape
    if max(batch * (columns if packed else max(shape[1], shape[2])), shape[-1]) > _INT32_MAX:
        raise ValueError(f"B * T, B * (U+1) and V must each be below 2**31; the logits have shape {tuple(shape)}")
    frames = checks.check_range(name, frame_lengths, 1, min(shape[0 if packed else 1], _INT32_MAX), logits=shape)
    most = min(max_labels, columns - 1)
    counts = checks.check_range("target_lengths", target_lengths, 0, most, logits=shape, targets=targets.shape)
    if counts is None:
        return
    if packed and frames is not None:
        cells = sum(t * (u + 1) for t, u in zip(frames, counts, strict=True))
        if cells != shape[0]:
            raise ValueError(f"packed logits have {shape[0]} rows, but the sum of T * (U+1) over the items is {cells}")
    if not checks.host_can_read(targets):
        return
    for item, row in enumerate(targets.tolist()):
        labels = row[: counts[item]]
        if labels and (min(labels) < 0 or max(labels) >= vocabulary or blank in labels):
            place = next(i for i, label in enumerate(labels) if label == blank or not 0 <= label < vocabulary)
            raise ValueError(
                f"item {item}: label {place} is {labels[place]}, but labels must be from 0 to "
                f"{vocabulary - 1} and must not be the blank ({blank})"
            )
