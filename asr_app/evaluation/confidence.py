"""How well words' confidences tell the right ones from the substituted and the inserted."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from asr_app.recognition.transcript import Word
from asr_app.text.scoring_rules import Rules
from asr_app.text.spacing import units


@dataclass(frozen=True)
class ConfidenceScores:
    """Both are None unless some words are right and some are wrong."""

    auc: float | None  # The chance that a right word ranks above a wrong one.
    nce: float | None  # The share of the entropy of "right or wrong" that the confidences remove.

    @classmethod
    def of(cls, confidences: Sequence[float], are_right: Sequence[bool]) -> "ConfidenceScores":
        given, right = np.array(confidences).clip(1e-12, 1 - 1e-12), np.array(are_right, dtype=bool)
        if right.all() or not right.any():
            return cls(None, None)
        wrong = np.sort(given[~right])
        below = wrong.searchsorted(given[right]) + wrong.searchsorted(given[right], "right")  # A tie counts half.
        left, whole = (np.log(np.where(right, each, 1 - each)).sum() for each in (given, right.mean()))
        return cls(float(below.mean() / 2 / len(wrong)), float(1 - left / whole))


def spread_by(rules: Rules) -> Callable[[Sequence[Word], str], tuple[float, ...]]:
    """Gives a function from written words, and their text after the rules, to a confidence for each unit of that."""
    parts_of = functools.cache(lambda word: units(rules(word)))

    def spread(words: Sequence[Word], hypothesis: str) -> tuple[float, ...]:
        parts, wanted = [part for word in words for part in parts_of(word.text)], units(hypothesis)
        given = [word.confidence for word in words for _ in parts_of(word.text)]
        if parts == wanted:
            return tuple(given)
        found: list[float] = []
        for change, first, stop, start, end in SequenceMatcher(None, parts, wanted, autojunk=False).get_opcodes():
            # Rules may join words, as "twenty one" to "21", which is then as sure as the least sure of them.
            least = min(given[first:stop] or given[max(first - 1, 0) : first + 1], default=0.5)
            found += given[first:stop] if change == "equal" else [least] * (end - start)
        return tuple(found)

    return spread
