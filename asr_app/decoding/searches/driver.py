"""What greedy and beam search share. An offline search is a stream's search that is told that its input has ended."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from asr_app.decoding.hypotheses import Hypotheses

_DEVICE_BLOCK = 16

State = list[Tensor]  # Each has the batch first.


class Progress(NamedTuple):
    ranked: list[Hypotheses]  # For each place in the beam: the new tokens, and the score since the start.
    places: Tensor  # (B, K, 2): the earlier place that each extends, and the next frame that it needs.
    state: State


class Driver(ABC):
    @abstractmethod
    def start(self, batch: int) -> State: ...

    @abstractmethod
    def resume(self, encoded: Tensor, lengths: Tensor, state: State, is_last: Sequence[bool]) -> Progress:
        """Searches (B, T, encoder width), which begins for each item with the first frame that a hypothesis needs.

        Args:
            is_last: Whether an item's frames end here. If not, at least one more must follow.
        """

    def __call__(self, encoded: Tensor, lengths: Tensor) -> list[Hypotheses]:
        """Each whole utterance's best hypothesis, then its second best, and so on."""
        return self.resume(encoded, lengths, self.start(len(encoded)), [True] * len(encoded)).ranked


def steps_per_block(device: torch.device) -> int:
    """Asking whether a search has finished makes the host wait for a GPU, so there it takes a block of steps first.

    A step is a pure function of tensors of fixed shapes, and changes nothing for an utterance that has finished.
    """
    return 1 if device.type == "cpu" else _DEVICE_BLOCK
