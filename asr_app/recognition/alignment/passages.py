"""Cuts an alignment into passages for training, each with a score."""

import itertools
import statistics
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asr_app.recognition.alignment.aligner import LEVELS_A_SECOND, Alignment
from asr_app.recognition.output.phrases import ends_clause

_MOST_SECONDS, _LEAST_SECONDS = 15.0, 0.1  # The first is from a passage's first word to its last.
_BREAK_PAUSE, _LONG_PAUSE = 0.1, 2.0  # That part passages: at the end of a line or sentence, and anywhere.
_UNSPOKEN_WORDS = 3  # So many skipped words in a row are a passage of their own, as a whole skipped sentence is.
# A cut is made at the quietest moment within so many seconds of a passage's words. A model may mark a word late.
_REACH, _CLEARANCE = 0.6, 0.1
_SMOOTHING = np.hanning(11)


class Passage(NamedTuple):
    words: range
    start: float
    end: float
    score: float  # The words' mean confidence. A word that is heard here, and is not in the text, counts as 0.
    spoken: bool


def passages(alignment: Alignment) -> list[Passage]:
    groups = [part for group in _groups(alignment) for part in _short_enough(alignment, group)]
    words, found = alignment.words, []
    levels = np.convolve(np.pad(alignment.levels, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
    spoken = [group for group in groups if any(alignment.found[place] for place in group)]
    spans = [(words[group[0]].start, words[group[-1]].end) for group in spoken]
    cuts = [
        _cuts(before and before[1], after and after[0], alignment, levels)
        for before, after in itertools.pairwise([None, *spans, None])
    ]
    times = {group: (left[1], right[0]) for group, (left, right) in zip(spoken, itertools.pairwise(cuts), strict=True)}
    for group in groups:
        start, end = times.get(group, (words[group[0]].start, words[group[-1]].end))
        end = min(max(end, start + _LEAST_SECONDS), alignment.seconds)
        start = max(min(start, end - _LEAST_SECONDS), 0)
        unwritten = bisect_left(alignment.unwritten, end) - bisect_left(alignment.unwritten, start)
        score = statistics.fmean([words[place].confidence for place in group] + [0] * unwritten)
        found.append(Passage(group, start, end, score, group in times))
    return found


def _groups(alignment: Alignment) -> Iterator[range]:
    words = alignment.words
    breaks = alignment.script.breaks()
    edges = {0, len(alignment.words)}
    for is_found, run in itertools.groupby(range(len(words)), alignment.found.__getitem__):
        places = list(run)
        first, stop = places[0], places[-1] + 1
        if not is_found:
            edges |= {place for place in range(first, stop + 1) if breaks[place]}
            edges |= {first, stop} if stop - first >= _UNSPOKEN_WORDS else set()
    for place, (before, word) in enumerate(itertools.pairwise(words), 1):
        unwritten = bisect_left(alignment.unwritten, word.start) - bisect_left(alignment.unwritten, before.end)
        if word.start - before.end >= (_BREAK_PAUSE if breaks[place] else _LONG_PAUSE) or unwritten >= _UNSPOKEN_WORDS:
            edges.add(place)
    return itertools.starmap(range, itertools.pairwise(sorted(edges)))


def _short_enough(alignment: Alignment, group: range) -> Iterator[range]:
    """Halves it at its best pause, as often as needed."""
    words, waiting = alignment.words, [group]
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


def _cuts(end: float | None, start: float | None, alignment: Alignment, levels: np.ndarray) -> tuple[float, float]:
    """Where a passage ends and where the next starts, given their words' times. None is the recording's edge."""

    def quietest(low: float, high: float) -> float:
        first, last = (min(round(time * LEVELS_A_SECOND), len(levels) - 1) for time in (low, max(low, high)))
        return (first + int(levels[first : last + 1].argmin())) / LEVELS_A_SECOND

    low, high = end or 0.0, alignment.seconds if start is None else start
    between = alignment.unwritten[bisect_left(alignment.unwritten, low) : bisect_left(alignment.unwritten, high)]
    if end is not None and start is not None and not between and high - low < 2 * _REACH:
        cut = quietest(low, high - _CLEARANCE)
        return cut, cut
    return (
        quietest(low, min(low + _REACH, between[0] if between else high)),
        quietest(max(high - _REACH, between[-1] if between else low), high - _CLEARANCE),
    )
