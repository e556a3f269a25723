"""Finds roughly where the text is in the recording, from the words that the model hears there unaided.

The exact search then needs only a band around those places, and so takes time and memory in proportion to the audio.
"""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

# A jump over any amount of either sequence has one price. So a long passage that the other lacks is passed in one
# piece, where an edit distance would match stray words all through it.
_MATCH, _MISMATCH, _JUMP = 2, -1, 3
_RUN = 3  # Words that must agree in a row.
_ROWS = 256  # Of the table, which are held at once.

_BLOCK_FRAMES = 32
_SLACK_FRAMES, _SLACK_WORDS = 40, 3  # By which an anchor may be wrong.
_MOST_CELLS = 2_000_000  # Frames times words, between two anchors. More are searched only along their diagonal.


def matches(heard: Sequence[Hashable], written: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The places in each sequence of the words that agree, in order, where several do in a row."""
    ids: dict[Hashable, int] = {}
    rows, columns = (np.array([ids.setdefault(word, len(ids)) for word in each]) for each in (heard, written))

    def table(first: int, row: np.ndarray) -> list[np.ndarray]:
        """Each row has the best score of a path that ends in a cell, and the best of one that ends in or before it."""
        found = [row]
        for word in rows[first : first + _ROWS]:
            (ending, best), row = row, np.zeros_like(row)
            row[0, 1:] = ending[:-1] + np.where(columns == word, _MATCH, _MISMATCH)
            np.maximum.accumulate(np.maximum(best, row[0]), out=row[1])
            np.maximum(row[0], row[1] - _JUMP, out=row[0])
            found.append(row)
        return found

    starts = range(0, len(rows), _ROWS)
    kept = [np.zeros((2, len(columns) + 1), dtype=np.int32)]
    for first in starts[:-1]:
        kept.append(table(first, kept[-1])[-1])
    pairs, column, jumping = [], len(columns), True
    for first, top in zip(starts[::-1], kept[::-1], strict=False):
        block = table(first, top)
        row = len(block) - 1
        while row and column:
            (ending, best), (ending_above, best_above) = block[row], block[row - 1]
            agrees = rows[first + row - 1] == columns[column - 1]
            if jumping and best_above[column] == best[column]:
                row -= 1
            elif jumping and ending[column] < best[column]:
                column -= 1
            else:
                jumping = ending[column] != ending_above[column - 1] + (_MATCH if agrees else _MISMATCH)
                if not jumping:
                    row, column = row - 1, column - 1
                    pairs += [(first + row, column)] if agrees else []
    runs = itertools.groupby(enumerate(reversed(pairs)), lambda item: (item[1][0] - item[0], item[1][1] - item[0]))
    return [pair for run in (list(run) for _, run in runs) if len(run) >= _RUN for _, pair in run]


def bands(anchors: Sequence[tuple[int, int]], frames: int, words: int) -> Iterator[tuple[range, int, int]]:
    """Blocks of frames, each with the first and last gap between words that the path may use. Neighbours overlap.

    Args:
        anchors: Frames, each with the word that is said there.
    """
    knots = [(0, 0)]
    for frame, word in [*anchors, (frames, words)]:
        (before, first), span = knots[-1], frame - knots[-1][0]
        parts = max(min(math.ceil(span * (word - first) / _MOST_CELLS), span), 1)
        knots += [(before + span * n // parts, first + (word - first) * n // parts) for n in range(1, parts + 1)]
    times, places = np.array(knots).T
    for start in range(0, frames, _BLOCK_FRAMES):
        low = places[max(np.searchsorted(times, start - _SLACK_FRAMES) - 1, 0)]
        high = places[min(np.searchsorted(times, start + _BLOCK_FRAMES + _SLACK_FRAMES, "right"), len(knots) - 1)]
        block = range(start, min(start + _BLOCK_FRAMES, frames))
        yield block, max(int(low) - _SLACK_WORDS, 0), min(int(high) + _SLACK_WORDS, words)
