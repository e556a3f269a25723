"""Utterances, and sets of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from asr_app.data.audio import Audio


@dataclass(frozen=True)
class Utterance:
    id: str
    audio: Audio
    text: str  # As written; `TextNormalizer` is applied where it is used.
    duration: float
    origin: str  # File and row, for messages.
    speaker: str | None = None


class Corpus:
    """An ordered set of utterances."""

    def __init__(self, utterances: Iterable[Utterance]) -> None:
        self._utterances = list(utterances)
        self.durations = np.array([utterance.duration for utterance in self._utterances], dtype=np.float64)

    def __len__(self) -> int:
        return len(self._utterances)

    def __getitem__(self, index: int) -> Utterance:
        return self._utterances[index]

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self._utterances)

    def select(self, indices: Iterable[int]) -> "Corpus":
        return Corpus(self[index] for index in indices)
