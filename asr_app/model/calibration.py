"""From the probability that a model gives to a word, to how often such a word is right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_LEAST = 1e-7  # Of a probability, and of its complement.
# How far a model's slope and shift are expected to lie from those before. So a few errors move them only a little.
_SPREADS = np.array([0.2, 0.7])


@dataclass(frozen=True)
class Calibration:
    """A straight line between log-odds (Platt 1999)."""

    slope: float = 1.0
    shift: float = 0.0

    def __call__(self, doubt: float) -> float:
        """A word's confidence, given the model's probability that it is wrong."""
        doubt = min(max(doubt, _LEAST), 1 - _LEAST)
        return 1 / (1 + math.exp(-self.slope * math.log((1 - doubt) / doubt) - self.shift))

    def refitted(self, confidences: Sequence[float], are_right: Sequence[bool]) -> "Calibration":
        """To words that got their confidences from this one."""
        given, right = np.array(confidences, dtype=float).clip(1e-15, 1 - 1e-15), np.array(are_right, dtype=float)
        inputs = np.stack([np.log(given / (1 - given)), np.ones_like(given)], 1)
        line = same = np.array([1.0, 0.0])
        # Newton's steps with the largest curvature that there can be, so that none overshoots (Böhning 1992).
        curvature = inputs.T @ inputs / 4 + np.diag(_SPREADS**-2)
        for _ in range(2000):
            expected = (1 + np.tanh(inputs @ line / 2)) / 2
            step = np.linalg.solve(curvature, inputs.T @ (right - expected) - (line - same) / _SPREADS**2)
            line = line + step
            if np.abs(step).max() < 1e-6:
                break
        slope, shift = max(float(line[0]), 0.1), float(line[1])  # The order of the words is never reversed.
        return Calibration(slope * self.slope, slope * self.shift + shift)
