"""The edit distance kernel, on tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from asr_app.native.backend import as_indices, run


class Sequences(NamedTuple):
    """Sequence i is `tokens.flatten()[starts[i] : starts[i] + lengths[i]]`. None is longer than `longest`."""

    tokens: Tensor
    starts: Tensor
    lengths: Tensor
    longest: int


def count_edits(hypotheses: Sequences, references: Sequences, device: torch.device) -> Tensor:
    """Returns int64 (B, 3) on `device`: insertions, deletions and substitutions."""
    batch = len(hypotheses.lengths)
    counts = torch.empty((batch, 3), dtype=torch.int64, device=device)
    if batch:
        scratch = torch.empty((batch, hypotheses.longest + 1), dtype=torch.int64, device=device)
        tensors = [as_indices(tensor, device) for tensor in (*hypotheses[:3], *references[:3])]
        run("edit_distance", device, *tensors, batch, hypotheses.longest, references.longest, scratch, counts)
    return counts
