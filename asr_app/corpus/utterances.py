"""Utterances, and sets of them."""

import copy
import pickle
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asr_app.audio.files import Audio, AudioFile


@dataclass(slots=True)  # Freezing makes each one slower to build. A corpus hands out copies.
class Utterance:
    id: str
    audio: Audio
    text: str  # As written; `TextNormalizer` is applied where it is used.
    duration: float  # Until the corpus has been checked, only what its manifest says, or NaN.
    origin: str  # File and row, for messages.
    speaker: str | None = None
    is_styled: bool = False  # Its row says that its capitals and punctuation are to be learnt.

    @property
    def listed_in(self) -> Path:
        """The file that its origin names."""
        return Path(self.origin.rpartition(", ")[0])


class Corpus:
    """An ordered set of utterances, packed into one buffer.

    Forked loader workers share the buffer. They would each copy a list of objects, by touching its reference counts.
    """

    def __init__(self, utterances: Iterable[Utterance]) -> None:
        self._records = bytearray()
        ends, durations, styled = array("q", [0]), array("d"), array("b")
        for utterance in utterances:
            audio: Any = utterance.audio
            if type(audio) is AudioFile:
                audio = (str(audio.path), audio.offset, audio.duration, audio.channel, audio.member)
            self._records += pickle.dumps((utterance.text, utterance.id, audio, utterance.origin, utterance.speaker))
            ends.append(len(self._records))
            durations.append(utterance.duration)
            styled.append(utterance.is_styled)
        self._starts, self._ends = np.array(ends)[:-1], np.array(ends)[1:]
        self.durations = np.array(durations, dtype=np.float64)
        self.styled = np.array(styled, dtype=bool)
        self.sources = np.zeros(len(durations), dtype=np.int32)  # Which of a set's paths listed each.
        self.mended = False  # Its reader has dropped marks or repeats that the first release kept.
        self._regular = np.zeros(len(durations), dtype=bool)
        self.sounds = np.zeros((len(durations), 3), dtype=np.int64)  # As `copies` means them. The check fills them.
        self.heard = np.zeros(len(durations), dtype=bool)  # Test rows whose audio has trained the model.

    def __len__(self) -> int:
        return len(self.durations)

    def __getitem__(self, index: int) -> Utterance:
        text, name, audio, origin, speaker = self._record(index)
        audio = AudioFile(*(*audio, self._regular.item(index))) if type(audio) is tuple else audio
        return Utterance(name, audio, text, self.durations.item(index), origin, speaker, self.styled.item(index))

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.__getitem__, range(len(self)))

    def texts(self) -> Iterator[str]:
        """Faster than making each utterance."""
        return (self._record(index)[0] for index in range(len(self)))

    def select(self, indices: Sequence[int] | np.ndarray) -> "Corpus":
        """Shares this corpus's buffer."""
        chosen = np.asarray(indices, dtype=np.int64)
        part = copy.copy(self)
        vars(part).update({name: rows[chosen] for name, rows in vars(self).items() if isinstance(rows, np.ndarray)})
        return part

    def measured(self, durations: np.ndarray, regular: np.ndarray, sounds: np.ndarray) -> "Corpus":
        """With what decoding its files has shown."""
        measured = copy.copy(self)
        vars(measured).update(durations=durations, _regular=regular, sounds=sounds)
        return measured

    def _record(self, index: int) -> tuple[Any, ...]:
        return pickle.loads(self._records[self._starts.item(index) : self._ends.item(index)])
