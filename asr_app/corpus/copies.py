"""Finds rows that hold the same samples, under any name and in any lossless format.

A row's *sound* is three int64: a digest of its file's samples and its channel, and its start and end in milliseconds.
A digest of 0 is unknown, and matches nothing.
"""

import numpy as np

_SHARED_MS = 250  # Neighbouring segments often share a little silence.


def twins(sounds: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `sounds`, the place among `others` of one that it overlaps, or -1."""
    order = np.argsort(others[:, 0], kind="stable")
    digests = others[order, 0]
    firsts = np.searchsorted(digests, sounds[:, 0], "left")
    lasts = np.searchsorted(digests, sounds[:, 0], "right")
    found = np.full(len(sounds), -1)
    for row in np.flatnonzero((firsts < lasts) & (sounds[:, 0] != 0)):
        _, start, end = sounds[row]
        same = order[firsts[row] : lasts[row]]
        overlaps = np.minimum(others[same, 2], end) - np.maximum(others[same, 1], start)
        if overlaps.max() > min(_SHARED_MS, (end - start) / 2):
            found[row] = same[overlaps.argmax()]
    return found


def originals(sounds: np.ndarray) -> np.ndarray:
    """For each row, the place of the first in its group of copies. A row joins those that cover over half of it."""
    order = np.lexsort((-sounds[:, 2], sounds[:, 1], sounds[:, 0]))
    digests, starts, ends = sounds[order].T
    # With the recordings laid end to end, one running maximum serves them all.
    is_new = np.append(True, digests[1:] != digests[:-1]) | (digests == 0)
    shifts = is_new.cumsum() * (ends.max() + 1)
    covered = np.append(0, np.maximum.accumulate(shifts + ends)[:-1])
    leads = shifts + (starts + ends) // 2 >= covered
    found = np.empty_like(order)
    found[order] = order[leads][leads.cumsum() - 1]
    return found
