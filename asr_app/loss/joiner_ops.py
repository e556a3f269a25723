"""The joiner and the loss together, a tile of cells at a time, as `torch.library` ops.

Forward keeps a few numbers for each cell. Backward recomputes the logits of only those cells that paths are likely to
cross. `dtype` is that of the tiles; sums across tiles are fp32 or better.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from asr_app.loss.arguments import check_values
from asr_app.loss.band import cells_in_band
from asr_app.native import joiner
from asr_app.native import rnnt as stages
from asr_app.native.devices import verify
from asr_app.native.operators import differentiate, operator

# Values in a tile's hidden layer and logits together: within a CPU's cache, and enough to fill a GPU.
_TILE_VALUES = {"cpu": 2**21, "cuda": 2**26}
# Libraries prepare, and keep, a kernel for each shape of product. Without this, every step would bring new shapes.
_ROW_MULTIPLE = 256
SKIP_NOTHING = -1.0  # As `skip_below`. Backward then does not look for live cells, and so does not wait.


class _Joiner:
    def __init__(
        self, encoder_out: Tensor, predictor_out: Tensor, weight: Tensor, bias: Tensor, relu: bool, dtype: torch.dtype
    ) -> None:
        inputs = (tensor.to(dtype).contiguous() for tensor in (encoder_out, predictor_out, weight, bias))
        self.encoder_out, self.predictor_out, self.weight, self.bias = inputs
        self.relu = relu
        self.weight, self.bias = pad_classes(self.weight), pad_classes(self.bias)

    def tiles(self, frames: Tensor, positions: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields each tile's cells, hidden layer and logits. The next tile reuses their memory.

        The two matrices may have spare rows after the cells'. Those of the hidden layer are zero.
        """
        vocabulary, width = self.weight.shape
        size = tile_cells(self.weight)
        buffers = [self.weight.new_empty((min(size, _round_up(len(frames))), n)) for n in (width, vocabulary)]
        for start in range(0, len(frames), size):
            cells = min(size, len(frames) - start)
            tile = slice(start, start + cells)
            hidden, logits = (buffer[: _round_up(cells)] for buffer in buffers)
            joiner.join(hidden[:cells], frames[tile], positions[tile], self.encoder_out, self.predictor_out, self.relu)
            hidden[cells:] = 0
            yield tile, hidden, torch.addmm(self.bias, hidden, self.weight.T, out=logits)


def pad_classes(tensor: Tensor) -> Tensor:
    """A GPU's fastest half products need rows that are a multiple of 16 bytes. The stages skip the spare columns."""
    extra = -len(tensor) % 8 if tensor.dtype.itemsize == 2 else 0
    return pad(tensor, (0, 0) * (tensor.dim() - 1) + (0, extra)) if extra else tensor


def tile_cells(weight: Tensor) -> int:
    return _round_up(_TILE_VALUES[weight.device.type] // sum(weight.shape) + 1)


def _round_up(rows: int) -> int:
    return rows + -rows % _ROW_MULTIPLE


def _fake_costs(encoder_out: Tensor, predictor_out: Tensor, weight: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    cells, real = torch.library.get_ctx().new_dynamic_size(), stages.real_dtype(arguments[6])
    return (
        weight.new_empty(encoder_out.shape[0], dtype=real),
        weight.new_empty(predictor_out.shape[:2], dtype=torch.int32),
        *(weight.new_empty(cells, dtype=torch.int32) for _ in range(2)),
        *(weight.new_empty((cells, width), dtype=real) for width in (2, 2, len(arguments[8]))),
    )


@operator(_fake_costs)
def joiner_costs(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    encoder_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    relu: bool,
    dtype: torch.dtype,
    skip_below: float,
    durations: list[int],
    fastemit_lambda: float,
    delay_penalty: float,
    sigma: float,
    guide: Tensor | None,
    prune_range: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns the costs (B,), then what the gradient needs: labels, positions, frames, and a `Scores`' fields.

    With a `guide`, the (B, T, U+1, 2) exits of another lattice, RNN-T's paths keep to a band around its likely cells.
    """
    device, columns = weight.device, predictor_out.shape[1]
    shape = torch.Size((*encoder_out.shape[:2], columns, len(weight)))
    if not encoder_lengths.is_cpu and not target_lengths.is_cpu:  # The host needs the number of cells: one wait.
        encoder_lengths, target_lengths = torch.stack([encoder_lengths.long(), target_lengths.long()]).cpu()
    lengths = (encoder_lengths.cpu(), target_lengths.cpu())
    check_values(shape, targets, *lengths, blank, "encoder_lengths", len(durations))
    verify(device)
    classes = stages.Classes(len(weight) - len(durations), blank, len(durations))
    every_cell = int((lengths[0].long() * (lengths[1].long() + 1)).sum())
    frames = torch.empty(every_cell, dtype=torch.int32, device=device)
    items, (labels, positions) = stages.index_cells(shape, device, (targets, *lengths), classes, frames)
    cells = None if guide is None else cells_in_band(guide, *lengths, prune_range)
    if cells is not None:
        frames, positions = frames[cells], positions[cells]
    scores = stages.Scores.empty(len(frames), classes, dtype, device)
    for tile, _, logits in _Joiner(encoder_out, predictor_out, weight, bias, relu, dtype).tiles(frames, positions):
        stages.score_rows(logits, stages.CellIndex(labels, positions[tile]), classes, True, scores.of(tile))
    norms, moves, of_durations = scores
    lattices = moves if cells is None else moves.new_full((every_cell, 2), -math.inf).index_copy_(0, cells, moves)
    arcs = stages.Arcs(durations, fastemit_lambda, delay_penalty, sigma)
    costs = stages.solve_lattices_(scores._replace(moves=lattices), items, columns, arcs)
    return costs, labels, positions, frames, norms, lattices if cells is None else lattices[cells], of_durations


@operator(lambda inputs, *_: [tensor.new_empty(tensor.shape) for tensor in inputs])
def joiner_gradients(
    inputs: list[Tensor],
    saved: list[Tensor],
    cost_gradients: Tensor,
    blank: int,
    relu: bool,
    dtype: torch.dtype,
    skip_below: float,
) -> list[Tensor]:
    """The gradients of `inputs`: encoder_out, predictor_out, weight and bias."""
    labels, positions, frames = saved[:3]
    scores = stages.Scores(*saved[3:])
    durations = scores.durations.shape[1]
    classes = stages.Classes(len(inputs[2]) - durations, blank, durations)
    if skip_below != SKIP_NOTHING:
        # Written so that NaN counts as live: a scaler must see it. On a GPU, this is where the host waits.
        live = (~(scores.moves[:, 0] + scores.moves[:, 1] <= skip_below)).nonzero()[:, 0]
        positions, frames = positions.index_select(0, live), frames.index_select(0, live)
        scores = stages.Scores(*(tensor.index_select(0, live) for tensor in scores))
        del live
    model = _Joiner(inputs[0], inputs[1], inputs[2], inputs[3], relu, dtype)
    sums = [tensor.new_zeros(tensor.shape, dtype=stages.real_dtype(dtype)) for tensor in inputs]
    buffer = None
    product = torch.empty_like(model.weight)
    for tile, hidden, logits in model.tiles(frames, positions):
        index = stages.CellIndex(labels, positions[tile])
        stages.write_gradient(logits, logits, index, scores.of(tile), cost_gradients, classes)
        cells = tile.stop - tile.start
        logits[cells:] = 0
        buffer = torch.empty_like(hidden) if buffer is None else buffer[: len(hidden)]
        torch.mm(logits, model.weight, out=buffer)
        joiner.spread(hidden[:cells], buffer, frames[tile], positions[tile], sums[0], sums[1], relu)
        sums[2] += torch.mm(logits.T, hidden, out=product)[: len(sums[2])]
        sums[3] += logits.sum(0)[: len(sums[3])]
    return [total.to(tensor.dtype) for total, tensor in zip(sums, inputs, strict=True)]


differentiate(joiner_costs, joiner_gradients, 4, slice(7, 11))
