"""The best path through a band of a lattice (Viterbi), for a text that is not quite what was said.

Between two words the path may also skip words that were not spoken, or pass over speech that is not in the text.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from asr_app.errors import UserError
from asr_app.recognition.alignment.lattices import Arc, Lattice

# In nats, chosen on AN4's validation set. Each pair is for within a sentence, and for the end of one or of a line.
_SKIPPED_TOKEN = 2.0
_SKIP_EDGE = (5.0, 1.0)  # For each end of a skip.


class Steps(NamedTuple):
    """One for each frame in which a token is heard, in order. A token that was skipped has none."""

    frames: np.ndarray
    places: np.ndarray  # In the text's tokens.
    score: float


class _Choices(NamedTuple):
    """How the best path came to each state of a frame: by an arc, perhaps a skip, and tokens that take no time."""

    low: int
    arc: np.ndarray
    flags: np.ndarray  # Packed bits: whether a skip would best start here, one ends here, and a token was written.


def best_path(
    lattice: Lattice, edges: np.ndarray, breaks: np.ndarray, bands: Iterable[tuple[range, int, int]]
) -> Steps:
    """It holds less than two bytes for each cell of the bands.

    Args:
        edges: The number of tokens before each word, and of all.
        breaks: Whether each edge ends a line or a sentence.
        bands: Blocks of frames, each with the first and the last edge that it may use.
    """
    gaps = edges * lattice.stride
    entering, passing = np.full((2, gaps[-1] + 1), np.inf)
    entering[gaps], passing[gaps] = np.take(_SKIP_EDGE, breaks), np.take(lattice.prices.passing, breaks)
    entering[[0, -1]] = 0
    leaving = entering.copy()
    leaving[gaps[1:] - lattice.stride + 1] = entering[gaps[1:]]  # CTC may leave a word with no blank after it.
    skipped = np.arange(len(entering)) // lattice.stride * _SKIPPED_TOKEN
    skipped[gaps[1:] - lattice.stride + 1] = skipped[gaps[1:]]
    arcs = [*lattice.arcs, Arc(0, 1)]
    waiting = np.full(len(passing), lattice.prices.in_a_word)
    waiting[gaps] = lattice.prices.in_a_sentence * (1 - breaks)
    lingering = np.outer([arc.frames for arc in lattice.arcs], waiting)
    instant = next((place for place, arc in enumerate(arcs) if not arc.frames), None)
    # By frame: each arc that leads to it, the first state that it reaches, and its scores from there on.
    arriving: defaultdict[int, list[tuple[int, int, np.ndarray]]] = defaultdict(list, {0: [(0, 0, np.zeros(1))]})
    trail: list[_Choices] = []

    def settle(frame: int, states: range, writing: np.ndarray | None) -> np.ndarray:
        own = slice(states.start, states.stop)
        reached = np.full((len(arcs), len(states)), -np.inf)
        for arc, first, values in arriving.pop(frame, ()):
            low, high = max(first, states.start), min(first + len(values), states.stop)
            if low < high:
                reached[arc, low - states.start : high - states.start] = values[low - first : high - first]
        best, flags = reached.max(0), np.zeros((3, len(states)), dtype=bool)
        starts = best - leaving[own] + skipped[own]
        best_start = np.maximum.accumulate(starts)
        landed = best_start - skipped[own] - entering[own]
        flags[0], flags[1] = starts == best_start, landed > best + 1e-6
        best = np.where(flags[1], landed, best)
        if writing is not None:
            best = best - writing
            longer = np.maximum.accumulate(best)
            flags[2] = longer > best
            best = longer + writing
        trail.append(_Choices(states.start, reached.argmax(0).astype(np.uint8), np.packbits(flags, axis=1)))
        return best

    for frames, first, last in bands:
        states = range(gaps[first], gaps[last] + 1)
        scores = lattice.scores(frames, states) - lingering[:, states.start : states.stop]
        if np.isnan(scores).any():
            raise UserError("the model's scores are not finite; use precision=32-true")
        passed = np.broadcast_to(-passing[states.start : states.stop], (len(frames), 1, len(states)))
        for frame, rows in zip(frames, np.concatenate([scores, passed], axis=1), strict=True):
            writing = None if instant is None else rows[instant].cumsum() - rows[instant]
            rows += settle(frame, states, writing)
            for place, arc in enumerate(arcs):
                if arc.frames:
                    arriving[frame + arc.frames].append((place, states.start + arc.states, rows[place]))
    score = float(settle(len(trail), states, None)[-1])
    frames_taken, sources, moves = _read_back(trail, arcs, gaps[-1]).T
    places = lattice.written(sources, moves)
    return Steps(frames_taken[places >= 0], places[places >= 0], score)


def _read_back(trail: list[_Choices], arcs: list[Arc], state: int) -> np.ndarray:
    """(steps, 3): the frame and the state that each arc of the path leaves, and the states that it moves."""
    frame, steps = len(trail) - 1, []
    while True:
        low, by_arc, packed = trail[frame]
        starts, ends, wrote = np.unpackbits(packed, axis=1)
        while wrote[state - low]:
            state -= 1
            steps.append((frame, state, 1))
        if ends[state - low]:
            state = low + starts[: state - low].nonzero()[0][-1]
        if not frame:
            return np.array(steps[::-1])
        arc = arcs[by_arc[state - low]]
        frame, state = frame - arc.frames, state - arc.states
        steps.append((frame, state, arc.states))
