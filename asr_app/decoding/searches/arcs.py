"""How a beam's hypothesis moves through the lattice, with a label or without one.

Its *mass* is a row of log-probabilities. The first limit + 1 are of being in its cell, by the labels written in that
frame, so that the limit is exact. A TDT model has more: those of having skipped to each of the next frames.
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F


class Moves(NamedTuple):
    stayed: Tensor  # The mass with the same tokens, one frame on.
    wrote: Tensor  # The mass with one more, in the same frame, but for that token's own probability.
    duration: Tensor | None  # The likeliest, of that token.


class Arcs(Protocol):
    width: int  # Of a mass.

    def moves(self, mass: Tensor, blank: Tensor, logits: Tensor) -> Moves:
        """Of (B, K, width) masses, given the blank's (B, K, 1) log-probability and the joiner's logits."""


class RnntArcs:
    def __init__(self, limit: int) -> None:
        self.width = limit + 1

    def moves(self, mass: Tensor, blank: Tensor, logits: Tensor) -> Moves:
        stayed = F.pad(mass.logsumexp(2, keepdim=True) + blank, (0, self.width - 1), value=-math.inf)
        return Moves(stayed, F.pad(mass[..., :-1], (1, 0), value=-math.inf), None)


class TdtArcs:
    """A step may skip past the last frame, as it may in greedy search, since a stream cannot know where that is."""

    def __init__(self, limit: int, durations: list[int], device: torch.device) -> None:
        self._here = limit + 1
        self._count = len(durations)
        self.width = limit + 1 + max(durations)
        places = [
            durations.index(frames) if frames in durations else self._count for frames in range(max(durations) + 1)
        ]
        self._places, self._durations = (torch.tensor(row).to(device, non_blocking=True) for row in (places, durations))

    def moves(self, mass: Tensor, blank: Tensor, logits: Tensor) -> Moves:
        own = logits[..., -self._count :].double()
        by_frames = F.pad(own.log_softmax(2), (0, 1), value=-math.inf).index_select(2, self._places)
        here, ahead, writing = mass[..., : self._here], mass[..., self._here :], mass[..., : self._here - 1]
        ahead = torch.logaddexp(ahead, here.logsumexp(2, keepdim=True) + blank + by_frames[..., 1:])
        stayed = [
            F.pad(ahead[..., :1], (0, self._here - 1), value=-math.inf),
            F.pad(ahead[..., 1:], (0, 1), value=-math.inf),
        ]
        wrote = [
            F.pad(writing + by_frames[..., :1], (1, 0), value=-math.inf),
            writing.logsumexp(2, keepdim=True) + by_frames[..., 1:],
        ]
        return Moves(torch.cat(stayed, dim=2), torch.cat(wrote, dim=2), self._durations[own.argmax(2)])
