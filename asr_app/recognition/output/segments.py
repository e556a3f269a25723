"""Segments for training: where to cut between timed words, and a manifest's row. For `align` and `transcribe`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from asr_app.outputs import json_line
from asr_app.recognition.output.phrases import ends_clause
from asr_app.recognition.transcript import Word

LEVELS_A_SECOND = 50
LONG_PAUSE = 2.0  # Seconds, which part two segments anywhere.
# A cut is made at the quietest moment within so many seconds of a segment's words. A model may mark a word late.
REACH, _CLEARANCE = 0.6, 0.1
_MOST_SECONDS = 15.0  # From a segment's first word to its last.
_LATE_SECONDS, _SHORTEST_SECONDS = 0.2, 0.04  # By which a word's sound may precede its first mark; and of a word.
_QUIET = 0.15  # Of a word's highest level.
_SMOOTHING = np.hanning(11)


class Segment(NamedTuple):
    start: float
    end: float
    text: str
    score: float  # The words' mean confidence.


def manifest_row(audio: Path, segment: Segment, **more: Any) -> str:
    start, end = round(segment.start, 3), int(segment.end * 1000) / 1000  # Never past the recording's end.
    place = {"audio_filepath": str(audio.absolute()), "offset": start, "duration": round(end - start, 3)}
    return json_line(place | {"text": segment.text, "score": round(segment.score, 3)} | more)


class Loudness:
    """Of a recording, which shows where its words end and its pauses lie."""

    def __init__(self, blocks: Iterable[Tensor], rate: int) -> None:
        size, held, levels, count = rate / LEVELS_A_SECOND, np.zeros(0, dtype=np.float32), [], 0
        for block in blocks:
            done = count - len(held)
            held = np.concatenate([held, block.numpy()])
            count += len(block)
            edges = (np.arange(round(done / size), int(count / size) + 1) * size).round().astype(int) - done
            if len(edges) > 1:
                changes = np.diff(held[: edges[-1]], prepend=held[0])
                levels.append(np.sqrt(np.add.reduceat(changes**2, edges[:-1])))
                held = held[edges[-1] :]
        self.seconds = count / rate
        self._levels = np.concatenate([*levels, [0.0]])
        self._smooth = np.convolve(np.pad(self._levels, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")

    def within_its_sound(self, word: Word) -> Word:
        """A model often writes a word's last letters in the pause after it."""
        first, stop = (round(max(time, 0) * LEVELS_A_SECOND) for time in (word.start - _LATE_SECONDS, word.end))
        if not len(own := self._levels[first:stop]):
            return word
        last = first + int(np.flatnonzero(own >= _QUIET * own.max())[-1])
        return replace(word, end=min(max((last + 1) / LEVELS_A_SECOND, word.start + _SHORTEST_SECONDS), word.end))

    def cuts(self, end: float | None, start: float | None, between: Sequence[float] = ()) -> tuple[float, float]:
        """Where a segment ends and where the next starts, given their words' times. None is the recording's edge.

        Args:
            between: When words are heard that belong to neither.
        """
        low, high = end or 0.0, self.seconds if start is None else start
        if end is not None and start is not None and not between and high - low < 2 * REACH:
            cut = self._quietest(low, high - _CLEARANCE)
            return cut, cut
        return (
            self._quietest(low, min(low + REACH, between[0] if between else high)),
            self._quietest(max(high - REACH, between[-1] if between else low), high - _CLEARANCE),
        )

    def _quietest(self, low: float, high: float) -> float:
        first, last = (min(round(time * LEVELS_A_SECOND), len(self._smooth) - 1) for time in (low, max(low, high)))
        return (first + int(self._smooth[first : last + 1].argmin())) / LEVELS_A_SECOND


def short_enough(words: Sequence[Word], group: range) -> Iterator[range]:
    """Halves a group of the words at its best pause, as often as needed."""
    waiting = [group]
    while waiting:
        group = waiting.pop()
        if len(group) == 1 or words[group[-1]].end - words[group[0]].start <= _MOST_SECONDS:
            yield group
            continue
        middle = max(
            group[max(len(group) // 5, 1) : len(group) - len(group) // 5],
            key=lambda at: words[at].start - words[at - 1].end + 0.2 * ends_clause(words[at - 1].text),
        )
        waiting += [range(middle, group.stop), range(group.start, middle)]
