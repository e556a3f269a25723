"""A weighted automaton with back-off, batched on a device. Its memory follows its arcs, not states times tokens."""

import numpy as np
import torch
from torch import Tensor

_CELLS_AN_ARC, _FREE_CELLS = 8, 1 << 18  # What the full rows may take.


class BackoffAutomaton:
    """A state with no arc for a token pays its back-off weight, and asks its parent.

    The states with most arcs keep a full row of arc numbers. Any other state starts from the row of its nearest such
    ancestor, and writes over it the few arcs on the way there. A longer context's arcs have higher numbers, so the
    maximum is the arc that counts. Every shape is fixed, and nothing waits for the device.

    Args:
        parents: Each state's, which is a lower number. State 0 is the root, and has an arc for each token, in order.
        sources: Of the arcs, in ascending order.
    """

    def __init__(
        self,
        parents: np.ndarray,
        backoffs: np.ndarray,
        sources: np.ndarray,
        tokens: np.ndarray,
        weights: np.ndarray,
        targets: np.ndarray,
        device: torch.device,
    ) -> None:
        degrees = np.bincount(sources, minlength=len(parents)).astype(np.int32)
        firsts = np.cumsum(degrees, dtype=np.int32) - degrees
        chain = [np.arange(len(parents), dtype=np.int32)]
        while chain[-1].any():
            chain.append(parents[chain[-1]].astype(np.int32, copy=False))
        totals, busiest = np.zeros(len(parents)), degrees.copy()  # The back-off to the root; the most arcs below.
        for level in chain[:-1]:
            totals += np.where(level > 0, backoffs[level], 0)
            np.maximum.at(busiest, level, degrees)
        room = (_CELLS_AN_ARC * len(sources) + _FREE_CELLS) // int(degrees[0])
        # With a full row for every state, a step has half the operations, which is worth some more memory.
        limit = 0 if 3 * room >= len(parents) else int(np.partition(busiest, -room)[-room])
        is_full = busiest > limit
        is_full[0] = True

        numbers = np.cumsum(is_full, dtype=np.int32) - 1
        rows = np.zeros((numbers[-1] + 1, degrees[0]), dtype=np.int32)
        arcs = np.flatnonzero(is_full[sources])
        rows[numbers[sources[arcs]], tokens[arcs]] = arcs
        depths = sum((level > 0).astype(np.int16) for level in chain)
        full = np.flatnonzero(is_full)
        for depth in range(1, len(chain)):
            states = full[np.asarray(depths)[full] == depth]
            for part in np.array_split(states, states.size * rows.shape[1] // _FREE_CELLS + 1):
                rows[numbers[part]] = np.maximum(rows[numbers[part]], rows[numbers[parents[part]]])
        row_of = np.zeros(len(parents), dtype=np.int32)
        for level in reversed(chain):
            np.copyto(row_of, numbers[level], where=is_full[level])

        # The first and last arc of each state on the way. Arc 0 stands in for none, as it never is the maximum.
        spans = np.stack([firsts, firsts + degrees - 1], axis=1) * (~is_full & (degrees > 0))[:, None]
        sparse = [level for level in chain if not is_full[level].all()] if limit else []
        table = np.zeros((len(parents), len(sparse), 2), dtype=np.int32)
        for column, level in enumerate(sparse):
            table[:, column] = spans[level]

        def placed(array: np.ndarray, dtype: torch.dtype) -> Tensor:
            return torch.from_numpy(array).to(dtype).to(device, non_blocking=True)

        self._rows, self._row_of, self._spans = (placed(array, torch.int32) for array in (rows, row_of, table))
        self._offsets = torch.arange(limit, dtype=torch.int32, device=device)
        self._tokens, self._targets = placed(tokens, torch.int32), placed(targets, torch.int32)
        self._weights, self._totals = placed(weights - totals[sources], torch.float32), placed(totals, torch.float32)

    def scores(self, states: Tensor) -> Tensor:
        """(..., tokens), in fp32."""
        arcs = _take(self._rows, _take(self._row_of, states))
        if len(self._offsets):
            own = self._sparse_arcs(states)
            arcs.scatter_reduce_(-1, _take(self._tokens, own).long(), own, "amax")
        return _take(self._weights, arcs).add_(_take(self._totals, states)[..., None])

    def advance(self, states: Tensor, labels: Tensor) -> Tensor:
        arcs = _take(self._rows.view(-1), torch.add(labels, _take(self._row_of, states), alpha=self._rows.shape[1]))
        if len(self._offsets):
            own = self._sparse_arcs(states)
            arcs = arcs.maximum((own * (_take(self._tokens, own) == labels[..., None])).amax(-1))
        return _take(self._targets, arcs)

    def _sparse_arcs(self, states: Tensor) -> Tensor:
        """A state with fewer than the most repeats its last."""
        first, last = _take(self._spans, states).split(1, dim=-1)
        return (first + self._offsets).minimum(last).flatten(-2)


def _take(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, in a third of the time on a CPU."""
    return table.index_select(0, indices.flatten()).view(indices.shape + table.shape[1:])
