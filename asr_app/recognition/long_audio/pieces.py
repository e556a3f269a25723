"""A recording as pieces that are like a model's training utterances, in length and in level."""

import math
from collections.abc import Iterable, Iterator

from torch import Tensor

from asr_app.checkpoint.file import Checkpoint
from asr_app.recognition.long_audio.segments import cut_at_pauses

_LIMITS = (4.0, 30.0)  # Of the longest piece, in seconds.


class Cutter:
    """A model that has heard every kind of audio gets a recording as it is."""

    def __init__(self, checkpoint: Checkpoint, rate: int) -> None:
        longest = checkpoint.traits.longest_seconds
        self.seconds = min(max(longest or math.inf, _LIMITS[0]), _LIMITS[1])
        self._levels, self._rate = checkpoint.traits.levels, rate

    def __call__(self, blocks: Iterable[Tensor]) -> Iterator[tuple[float, Tensor]]:
        """Each piece's start in seconds, and its samples. Long silences are left out."""
        levels = self._levels
        pieces = cut_at_pauses(blocks, self._rate, self.seconds, levels is not None, bool(levels and levels.has_zeros))
        for start, samples in pieces:
            yield start, samples if levels is None else levels.imposed_on(samples, self._rate)
