"""An n-gram model as a scorer."""

from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from asr_app.decoding.scorers.automaton import BackoffAutomaton
from asr_app.decoding.scorers.base import END
from asr_app.text.ngrams import NGrams

_COMPILED: WeakKeyDictionary[NGrams, dict[torch.device, BackoffAutomaton]] = WeakKeyDictionary()


class LanguageModel:
    """Scores weight * (log-probability + `bonus` for each token). Without the bonus it would favour saying less."""

    def __init__(self, ngrams: NGrams, weight: float, bonus: float, device: torch.device) -> None:
        compiled = _COMPILED.setdefault(ngrams, {})
        if device not in compiled:
            compiled[device] = _automaton(ngrams, device)
        self._automaton = compiled[device]
        self._weight = weight
        size = len(ngrams.token_units)
        self._begin = size + 1 if len(ngrams.units) > ngrams.width else 0  # The n-gram <s>, if there are contexts.
        self._bonuses = (weight * bonus * (torch.arange(size) != END)).float().to(device, non_blocking=True)
        knows_all = (ngrams.token_units == np.arange(size)).all()
        self._units = None if knows_all else torch.from_numpy(ngrams.token_units).long().to(device, non_blocking=True)

    def start(self, batch: int, size: int) -> Tensor:
        return torch.full((batch, size), self._begin, dtype=torch.int32, device=self._bonuses.device)

    def scores(self, states: Tensor) -> Tensor:
        by_unit = self._automaton.scores(states)
        by_token = (
            by_unit[..., :-2] if self._units is None else by_unit.gather(2, self._units.expand(*states.shape, -1))
        )
        return torch.add(self._bonuses, by_token, alpha=self._weight)

    def advance(self, states: Tensor, labels: Tensor) -> Tensor:
        return self._automaton.advance(states, labels if self._units is None else self._units[labels])


def _automaton(ngrams: NGrams, device: torch.device) -> BackoffAutomaton:
    """A state is an n-gram below the highest order, and its parent is its longest suffix that is one too."""
    contexts, units, ends = ngrams.contexts, ngrams.units, ngrams.order_ends()
    keys = contexts.astype(np.int64) * ngrams.width + units
    suffixes = np.zeros(len(units) + 1, dtype=np.int32)
    for first, end in pairwise(ends):
        entries, shorter = np.arange(first, end), suffixes[contexts[first:end]]
        while len(entries):  # A pruned model may lack the next shorter one. The root lacks nothing.
            wanted = shorter.astype(np.int64) * ngrams.width + units[entries]
            places = np.searchsorted(keys, wanted)
            found = keys[places] == wanted
            suffixes[entries[found] + 1] = places[found] + 1
            entries, shorter = entries[~found], suffixes[shorter[~found]]
    del keys
    states = 1 + (ends[-2] if len(ends) > 1 else 0)
    targets = np.concatenate([np.arange(1, states, dtype=np.int32), suffixes[states:]])
    backoffs = np.append(np.float32(0), ngrams.backoffs[: states - 1])
    return BackoffAutomaton(suffixes[:states], backoffs, contexts, units, ngrams.log_probs, targets, device)
