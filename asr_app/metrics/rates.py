"""Error rates as torchmetrics. Their state is integer, so no precision setting or number of ranks changes it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from asr_app.metrics.text import ErrorCounts, character_edits, word_edits


class _ErrorRate(Metric):
    is_differentiable = False
    higher_is_better = False
    full_state_update = False

    _edits: Callable[..., Tensor]
    totals: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("totals", torch.zeros(4, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, hypotheses: Sequence[str], references: Sequence[str]) -> None:
        """Adds the errors of a batch. They are aligned on the metric's device."""
        self.totals += self._edits(hypotheses, references, self.device).sum(0)

    def compute(self) -> Tensor:
        """The rate so far over all ranks, as an fp32 fraction."""
        return torch.tensor(ErrorCounts(*self.totals.tolist()).rate, dtype=torch.float32, device=self.device)

    def counts(self) -> ErrorCounts:
        """The counts so far over all ranks. Like `compute`, every rank must call it."""
        with self.sync_context(should_sync=self.sync_on_compute):
            return ErrorCounts(*self.totals.tolist())


class WordErrorRate(_ErrorRate):
    """Word errors over reference words."""

    _edits = staticmethod(word_edits)


class CharErrorRate(_ErrorRate):
    """Character errors over reference characters. The gap between two words counts as one character."""

    _edits = staticmethod(character_edits)
