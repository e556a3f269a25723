"""Chooses the band of cells that the pruned loss keeps."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from asr_app.native.backend import as_indices


def cells_in_band(guide: Tensor, frame_lengths: Tensor, target_lengths: Tensor, prune_range: int) -> Tensor:
    """The band's cells, as rows of the packed layout. The lengths are on the CPU, and the host never waits."""
    frames, labels = frame_lengths.long(), target_lengths.long()
    # A path climbs at most width - 1 labels in a frame.
    widths = (-(-labels // frames) + 1).clamp(min=prune_range).minimum(labels + 1)
    # All but the band's course follows from the lengths, so the host lists the cells of a band that stays at u = 0.
    kept, cells = frames * widths, frames * (labels + 1)
    item = torch.repeat_interleave(kept)
    place = torch.arange(len(item), device="cpu") - (kept.cumsum(0) - kept)[item]
    t, u = place // widths[item], place % widths[item]
    flat = torch.stack([(cells.cumsum(0) - cells)[item] + t * (labels[item] + 1) + u, item * guide.shape[1] + t])
    rows, frame_of_row = as_indices(flat, guide.device)
    starts = band_starts(guide, *as_indices(torch.stack([frames, labels, widths]), guide.device))
    return rows + starts.flatten().index_select(0, frame_of_row)


def band_starts(guide: Tensor, frame_lengths: Tensor, target_lengths: Tensor, widths: Tensor) -> Tensor:
    """(B, T): the band's first column in each frame, such that a path runs through it from start to end.

    `guide` is (B, T, U+1, 2): the probabilities of leaving each cell by blank and by label.
    """
    _, frames, columns, _ = guide.shape
    t, u = (torch.arange(size, device=guide.device) for size in (frames, columns))
    climb, last = widths[:, None] - 1, (target_lengths + 1 - widths)[:, None]
    # The share of paths that stay inside the band in a frame: those that leave the frame from it, less those that
    # climbed into it from below (Kuang et al. 2022).
    below = pad(guide[..., 0].cumsum(2), (1, 0))
    ends = (u + widths[:, None]).clamp(max=columns)[:, None].expand(-1, frames, -1)
    kept = below.gather(2, ends) - below[..., :-1] - pad(guide[..., :-1, 1], (1, 0))
    starts = kept.masked_fill((u > last)[:, None], -math.inf).argmax(2)
    # Keep both corners within reach, never descend, and never climb so fast that two frames share no column.
    starts = starts.maximum(last - (frame_lengths[:, None] - 1 - t) * climb).minimum(t * climb).minimum(last)
    starts = starts.cummax(1).values
    return (starts - t * climb).flip(1).cummax(1).values.flip(1) + t * climb
