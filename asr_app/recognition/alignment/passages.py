"""Cuts an alignment into passages for training, each with a score."""

import itertools
import statistics
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from asr_app.recognition.alignment.aligner import Alignment
from asr_app.recognition.output.segments import LONG_PAUSE, short_enough

_LEAST_SECONDS = 0.1
_BREAK_PAUSE = 0.1  # Seconds, which part passages at the end of a line or sentence.
_UNSPOKEN_WORDS = 3  # So many skipped words in a row are a passage of their own, as a whole skipped sentence is.


class Passage(NamedTuple):
    words: range
    start: float
    end: float
    score: float  # The words' mean confidence. A word that is heard here, and is not in the text, counts as 0.
    spoken: bool


def passages(alignment: Alignment) -> list[Passage]:
    words, sound, found = alignment.words, alignment.sound, []
    groups = [part for group in _groups(alignment) for part in short_enough(words, group)]
    spoken = [group for group in groups if any(alignment.found[place] for place in group)]
    spans = [(words[group[0]].start, words[group[-1]].end) for group in spoken]
    cuts = [
        _cuts(before and before[1], after and after[0], alignment)
        for before, after in itertools.pairwise([None, *spans, None])
    ]
    times = {group: (left[1], right[0]) for group, (left, right) in zip(spoken, itertools.pairwise(cuts), strict=True)}
    for group in groups:
        start, end = times.get(group, (words[group[0]].start, words[group[-1]].end))
        end = min(max(end, start + _LEAST_SECONDS), sound.seconds)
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
        if word.start - before.end >= (_BREAK_PAUSE if breaks[place] else LONG_PAUSE) or unwritten >= _UNSPOKEN_WORDS:
            edges.add(place)
    return itertools.starmap(range, itertools.pairwise(sorted(edges)))


def _cuts(end: float | None, start: float | None, alignment: Alignment) -> tuple[float, float]:
    low, high = end or 0.0, alignment.sound.seconds if start is None else start
    between = alignment.unwritten[bisect_left(alignment.unwritten, low) : bisect_left(alignment.unwritten, high)]
    return alignment.sound.cuts(end, start, between)
