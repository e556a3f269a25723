"""A run stores the weights that never change once, in best.ckpt. Its other checkpoints borrow them from there."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

_SAMPLE = 1024  # Values of each weight. Archives have checksums of their own, so a mark need only tell weights apart.


@dataclass(frozen=True)
class Loan:
    marks: dict[str, int]  # By name, of the weights that the file leaves out.
    origin: str | None  # The run's `init_from`, which has them too.

    def left_out(self, weights: dict[str, Tensor] | None) -> dict[str, Tensor] | None:
        return weights and {name: weight for name, weight in weights.items() if name not in self.marks}

    def taken_from(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
        """None unless these hold every weight that was left out."""
        if all(name in weights and mark_of(weights[name]) == mark for name, mark in self.marks.items()):
            return {name: weights[name] for name in self.marks}
        return None


def mark_of(weight: Tensor) -> int:
    """The same in fp32 and in fp64, and on any device."""
    return zlib.crc32(weight.flatten()[:_SAMPLE].float().cpu().numpy().tobytes())
