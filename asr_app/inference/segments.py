"""Cuts a long recording at its pauses. The pieces do not overlap, so no word can be heard twice."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

_PAUSE_FRAMES = 31  # Of 10 ms. A stop consonant's silence is shorter.


def cut_at_pauses(blocks: Iterable[Tensor], rate: int, limit: float) -> Iterator[tuple[float, Tensor]]:
    """Each piece's start in seconds, and its samples, which last at most `limit` seconds."""
    most, start = round(limit * rate), 0
    held = torch.zeros(0, dtype=torch.float32)
    for block in blocks:
        held = torch.cat([held, block])
        while len(held) > most:
            cut = _quietest(held[:most], rate // 100)
            yield start / rate, held[:cut].clone()
            held, start = held[cut:], start + cut
    if len(held):
        yield start / rate, held


def _quietest(samples: Tensor, frame: int) -> int:
    """The middle of the quietest stretch after the first quarter, which ensures progress."""
    energies = samples.double().unfold(0, frame, frame).var(1)
    # A window that peaks in its middle finds the centre of a pause even if the pause is shorter than itself.
    window = torch.hann_window(_PAUSE_FRAMES, periodic=False, dtype=torch.float64)
    loudness = F.conv1d(energies.sqrt()[None, None], window[None, None])[0, 0]
    first = len(energies) // 4
    return (first + int(loudness[first:].argmin()) + _PAUSE_FRAMES // 2) * frame
