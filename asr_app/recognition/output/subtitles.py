"""Breaks a transcript into cues of one or two lines, at the places that together cost least."""

import itertools
import math
import statistics
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from asr_app.recognition.output.phrases import ends_clause, ends_sentence
from asr_app.recognition.transcript import Transcript, Word

_COLUMNS, _SECONDS = 42, 6.0  # Of a line, and of a cue. A Chinese or Japanese character takes two columns.
_PAUSE = 0.5  # Always ends a cue.
_READABLE = 0.5  # A shorter cue stays so long, if the next leaves room.
# The cost of a break after a word. A short one is mostly an article or a preposition, which belongs to the next.
_SENTENCE, _CLAUSE, _PLAIN, _SHORT_WORD = -3.0, 0.5, 4.0, 6.0
_CUE, _UNEVEN = 2.0, 4.0  # The cost of a cue, and of two lines of which one is full and one empty.


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def cues(transcript: Transcript) -> list[Cue]:
    if not (words := transcript.words):
        return []
    texts = _with_gaps(transcript)
    breaks = _break_costs(words, texts)
    after = [0, *itertools.accumulate(map(_columns, texts))]

    def width(first: int, stop: int) -> int:
        return after[stop] - after[first] - texts[stop - 1].endswith(" ")

    def layout(first: int, stop: int) -> tuple[float, int]:
        """Its cost, which is infinite if the words do not fit, and the second line's first word."""
        if width(first, stop) <= _COLUMNS or stop == first + 1:
            return 0.0, stop
        widths = ((width(first, at), width(at, stop), at) for at in range(first + 1, stop))
        fitting = (
            (max(breaks[at - 1], -1) / 2 + _UNEVEN * abs(upper - lower) / _COLUMNS, at)
            for upper, lower, at in widths
            if max(upper, lower) <= _COLUMNS
        )
        return min(fitting, default=(math.inf, (first + stop) // 2))

    def endings(first: int) -> Iterator[tuple[int, float, int]]:
        """Where a cue that starts here may stop, with its layout. It outgrows its limits only in order to last."""
        lasts = False
        for stop in range(first + 1, len(words) + 1):
            seconds, is_last = words[stop - 1].end - words[first].start, stop == len(words)
            if not (seconds or is_last):
                continue
            cost, second = layout(first, stop)
            if lasts and (cost == math.inf or seconds > _SECONDS):
                return
            # The square makes neighbouring cues alike in length.
            yield stop, min(cost, 100) + 100 * (not seconds) + _CUE + (width(first, stop) / _COLUMNS) ** 2, second
            lasts = True
            if not is_last and words[stop].start - words[stop - 1].end >= _PAUSE:
                return

    best = [(0.0, 0, 0)] + [(math.inf, 0, 0)] * len(words)  # Of the words so far: cost, and the last cue's two lines.
    for first in range(len(words)):
        for stop, cost, second in endings(first):
            best[stop] = min(best[stop], (best[first][0] + cost + breaks[stop - 1], first, second))
    found: list[Cue] = []
    stop = len(words)
    while stop:
        _, first, second = best[stop]
        lines = ("".join(texts[first:second]), "".join(texts[second:stop]))
        start, end = words[first].start, words[stop - 1].end
        end = max(end, min(start + _READABLE, found[-1].start)) if found else end
        found.append(Cue(start, end, [line.rstrip(" ") for line in lines if line]))
        stop = first
    return found[::-1]


def _with_gaps(transcript: Transcript) -> list[str]:
    """Each word with what lies between it and the next: a space, nothing, or signs that are not spoken."""
    text, begins, place = transcript.text, [], 0
    for word in transcript.words:
        if (place := text.find(word.text, place)) < 0:
            return [f"{word.text} " for word in transcript.words]
        begins.append(place)
        place += len(word.text)
    return [text[begin:end] for begin, end in itertools.pairwise([0, *begins[1:], len(text)])]


def _break_costs(words: tuple[Word, ...], texts: list[str]) -> list[float]:
    """Without punctuation, a phrase ends where a word takes longer than its letters need at the speaker's pace."""
    spans = [(following.start - word.start, len(word.text) + 1) for word, following in itertools.pairwise(words)]
    pace = statistics.median([seconds / letters for seconds, letters in spans] or [0])
    costs = []
    for text, (seconds, letters) in zip(texts, spans, strict=False):
        cost = _SHORT_WORD if letters <= 4 and text.endswith(" ") else _PLAIN
        if ends_sentence(text):
            cost = _SENTENCE
        elif ends_clause(text):
            cost = _CLAUSE
        pause = min(max(seconds - letters * pace, 0) / _PAUSE, 1)
        costs.append(min(cost, cost * (1 - pause) - pause))
    return [*costs, 0.0]


def _columns(text: str) -> int:
    marks = sum(unicodedata.category(character) == "Mn" for character in text)
    return len(text) - marks + sum(unicodedata.east_asian_width(character) in ("W", "F") for character in text)
