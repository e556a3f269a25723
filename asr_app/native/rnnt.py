"""The stages of the loss, on tensors. csrc/rnnt.h describes them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from asr_app.native.backend import as_indices, run

_ITEM_WORDS = 4  # sizeof(Item) / 8


class CellIndex(NamedTuple):
    labels: Tensor  # (B, U+1) int32: the label that leaves each column
    positions: Tensor  # (rows,) int32: each row's place in `labels`, or -1 for padding


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype of costs and of arithmetic, for logits of `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def columns_of(shape: torch.Size, targets: Tensor) -> int:
    """The width of the label table, for padded or packed logits of `shape`."""
    return targets.shape[1] + 1 if len(shape) == 2 else shape[2]


def index_cells(
    shape: torch.Size, device: torch.device, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, CellIndex]:
    """Lays out the lattices of padded or packed logits of `shape`. Returns the table of items, and the rows' index."""
    packed, rows = len(shape) == 2, math.prod(shape[:-1])
    max_frames = min(rows, torch.iinfo(torch.int32).max) if packed else shape[1]
    sizes = (max_frames, columns_of(shape, targets), rows, shape[-1], blank)
    return _index(device, (targets, frame_lengths, target_lengths), sizes, packed, None)


def index_joiner_cells(
    shape: torch.Size, device: torch.device, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, CellIndex, Tensor]:
    """As `index_cells`, for only the valid cells of logits of padded `shape`. Also returns each cell's b * T + t.

    The lengths must be on the CPU, and checked.
    """
    rows = int((frame_lengths.long() * (target_lengths.long() + 1)).sum())
    frames = torch.empty(rows, dtype=torch.int32, device=device)
    sizes = (shape[1], shape[2], rows, shape[3], blank)
    return *_index(device, (targets, frame_lengths, target_lengths), sizes, True, frames), frames


def _index(
    device: torch.device, inputs: tuple[Tensor, ...], sizes: tuple[int, ...], packed: bool, frames: Tensor | None
) -> tuple[Tensor, CellIndex]:
    (batch, max_labels), (_, columns, rows, *_) = inputs[0].shape, sizes
    items = torch.empty((batch, _ITEM_WORDS), dtype=torch.int64, device=device)
    labels = torch.empty((batch, columns), dtype=torch.int32, device=device)
    positions = torch.empty(rows, dtype=torch.int32, device=device)
    on_device = [as_indices(tensor, device) for tensor in inputs]
    run("index", device, *on_device, batch, max_labels, *sizes, packed, items, labels, positions, frames)
    return items, CellIndex(labels, positions)


def score_rows(
    logits: Tensor, index: CellIndex, blank: int, softmax: bool, out: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each row's softmax normaliser and its (blank, label) log-probabilities, both (rows, 2)."""
    rows = len(index.positions)
    norms, moves = out or (logits.new_empty((rows, 2), dtype=real_dtype(logits.dtype)) for _ in range(2))
    run("rows", logits.device, logits.dtype, logits, rows, logits.shape[-1], blank, softmax, *index, norms, moves)
    return norms, moves


def solve_lattices_(moves: Tensor, items: Tensor, columns: int, fastemit_lambda: float, delay_penalty: float) -> Tensor:
    """Returns the costs (B,), and overwrites the log-probabilities in `moves` with the exit probabilities."""
    batch, rows = len(items), len(moves)
    alpha, beta = (moves.new_empty(rows, dtype=torch.float64) for _ in range(2))
    costs = moves.new_empty(batch)
    options = (fastemit_lambda, delay_penalty)
    run("lattice", moves.device, moves.dtype, items, batch, columns, rows, *options, moves, alpha, beta, costs)
    return costs


def write_gradient(
    out: Tensor,
    logits: Tensor,
    index: CellIndex,
    norms: Tensor,
    exits: Tensor,
    cost_gradients: Tensor,
    blank: int,
    softmax: bool,
    clamp: float,
) -> None:
    """Writes the gradient of the logits into `out`, which may be `logits` itself."""
    rows = (logits.dtype, logits, len(index.positions), logits.shape[-1], blank, softmax, *index)
    scales = cost_gradients.to(exits.dtype).contiguous()
    limit = clamp if clamp > 0 else math.inf
    run("gradient", logits.device, *rows, index.labels.shape[1], norms, exits, scales, limit, out)
