"""The stages of the loss, on tensors. csrc/rnnt.h describes them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from asr_app.native.backend import Field, as_indices, keeps_sums, run

_ITEM_BYTES = 32  # sizeof(Item)


class CellIndex(NamedTuple):
    labels: Tensor  # (B, U+1) int32: the label that leaves each column
    positions: Tensor  # (rows,) int32: each row's place in `labels`, or -1 for padding


class Classes(NamedTuple):
    """A row of logits has the tokens', then TDT's durations'. Any columns after those are left alone."""

    vocabulary: int
    blank: int
    durations: int = 0


class Arcs(NamedTuple):
    """The kind of lattice, and what is added to its scores. RNN-T has no durations."""

    durations: list[int]
    fastemit_lambda: float = 0.0
    delay_penalty: float = 0.0
    sigma: float = 0.0


class Scores(NamedTuple):
    """What is kept of each row. Solving the lattices overwrites the last two."""

    norms: Tensor  # (rows, 2): the tokens' softmax normaliser
    moves: Tensor  # (rows, 2): the blank's and the label's log-probabilities, and then their exit probabilities
    durations: Tensor  # (rows, durations): log-probabilities, and then the gradient of their logits

    @staticmethod
    def empty(rows: int, classes: Classes, dtype: torch.dtype, device: torch.device) -> "Scores":
        real = real_dtype(dtype)
        return Scores(*[torch.empty(rows, width, dtype=real, device=device) for width in (2, 2, classes.durations)])

    def of(self, rows: slice) -> "Scores":
        return Scores(*[tensor[rows] for tensor in self])


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype of costs and of arithmetic, for logits of `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def columns_of(shape: Sequence[int], targets: Tensor) -> int:
    """The width of the label table, for padded or packed logits of `shape`."""
    return targets.shape[1] + 1 if len(shape) == 2 else shape[2]


def index_cells(
    shape: Sequence[int],
    device: torch.device,
    indices: Sequence[Tensor],
    classes: Classes,
    frames: Tensor | None = None,
) -> tuple[Tensor, CellIndex]:
    """The table of items, and the index of the rows of logits of `shape`. `indices` are the targets and both lengths.

    With `frames`, which has a place for each valid cell, only those are laid out, and it gets each one's b * T + t.
    """
    batch, max_labels = indices[0].shape
    columns = columns_of(shape, indices[0])
    rows = math.prod(shape[:-1]) if frames is None else len(frames)
    max_frames = min(rows, 2**31 - 1) if len(shape) == 2 else shape[1]
    is_packed = len(shape) == 2 or frames is not None
    are_int32 = all(x.dtype == torch.int32 and x.device == device and x.is_contiguous() for x in indices)
    if not are_int32:
        indices = [as_indices(tensor, device) for tensor in indices]
    items = torch.empty((batch, _ITEM_BYTES), dtype=torch.uint8, device=device)
    index = CellIndex(*[torch.empty(size, dtype=torch.int32, device=device) for size in ((batch, columns), rows)])
    sizes = (batch, max_labels, max_frames, columns, rows, classes.vocabulary, classes.blank)
    run("index", device, *indices, are_int32, *sizes, is_packed, items, *index, frames)
    return items, index


def score_rows(logits: Tensor, index: CellIndex, classes: Classes, softmax: bool, out: Scores | None = None) -> Scores:
    scores = out or Scores.empty(index.positions.shape[0], classes, logits.dtype, logits.device)
    run("rows", logits.device, *_rows(logits, index, classes, softmax), *scores)
    return scores


def solve_lattices_(scores: Scores, items: Tensor, columns: int, arcs: Arcs) -> Tensor:
    """Returns the costs (B,), and overwrites the log-probabilities in `scores`."""
    moves = scores.moves
    durations, *bonuses = arcs
    batch, rows, device = items.shape[0], moves.shape[0], moves.device
    frames = as_indices(torch.tensor(durations, device="cpu"), device) if durations else None
    sums = moves.new_empty((2, rows), dtype=torch.float64) if keeps_sums(device) else None
    costs = moves.new_empty(batch)
    sizes = (batch, columns, rows, len(durations))
    run("lattice", device, moves.dtype, items, *sizes, frames, *bonuses, moves, scores.durations, sums, costs)
    return costs


def solve(
    logits: Tensor, indices: Sequence[Tensor], classes: Classes, softmax: bool, arcs: Arcs
) -> tuple[Tensor, CellIndex, Scores]:
    """The first three stages, on whole logits. Returns the costs (B,), and what `write_gradient` needs."""
    items, index = index_cells(logits.shape, logits.device, indices, classes)
    scores = score_rows(logits, index, classes, softmax)
    return solve_lattices_(scores, items, index.labels.shape[1], arcs), index, scores


def write_gradient(
    out: Tensor,
    logits: Tensor,
    index: CellIndex,
    scores: Scores,
    cost_gradients: Tensor,
    classes: Classes,
    softmax: bool = True,
    clamp: float = -1,
    divisor: int = 0,
) -> None:
    """`out` may be `logits`. Unless `divisor` is 0, `cost_gradients` is the one gradient of the costs' sum over it."""
    scales = cost_gradients.to(logits.device, scores.moves.dtype).contiguous()
    rows = _rows(logits, index, classes, softmax)
    limit = clamp if clamp > 0 else math.inf
    run("gradient", logits.device, *rows, index.labels.shape[1], *scores, scales, divisor, limit, out)


def _rows(logits: Tensor, index: CellIndex, classes: Classes, softmax: bool) -> tuple[Field, ...]:
    """The fields that both row stages start with."""
    sizes = (index.positions.shape[0], logits.shape[-1], classes.vocabulary, classes.durations)
    return logits.dtype, logits, *sizes, classes.blank, softmax, *index
