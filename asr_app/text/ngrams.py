"""A back-off n-gram model over a tokenizer's ids, and its estimation from text."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asr_app.progress import ShowProgress, quietly
from asr_app.text.tokenizer import BLANK

END = BLANK  # Stands for </s>.
NEVER = -99 * np.log(10)  # The log-probability that ARPA files give to what cannot come.
MOST_NGRAMS = 3_000_000  # Of an estimated model. A search needs far more memory for each than counting does.
_TOKENS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class NGrams:
    """A trie. Entry i is n-gram i + 1, and n-gram 0 is the empty one. Entries are sorted by context, then by unit.

    Units are the tokenizer's V ids, then <s>, then <unk>. The first V + 2 entries are their unigrams.
    """

    contexts: np.ndarray  # int32: the n-gram without its last unit
    units: np.ndarray  # int32
    log_probs: np.ndarray  # float32, natural
    backoffs: np.ndarray  # float32, natural
    token_units: np.ndarray  # (V,) int32: each token's own id, or <unk> if the model does not know it

    @property
    def width(self) -> int:
        return len(self.token_units) + 2

    def order_ends(self) -> list[int]:
        """How many entries there are up to each order."""
        ends = [0]
        while ends[-1] < len(self.units):
            ends.append(int(np.searchsorted(self.contexts, ends[-1], side="right")))
        return ends[1:]


class _Level(NamedTuple):
    """The n-grams of one order, sorted."""

    contexts: np.ndarray  # Places in the order below.
    units: np.ndarray
    counts: np.ndarray


def estimate(
    sentences: Iterable[Sequence[int]],
    vocabulary: int,
    order: int,
    most: int = MOST_NGRAMS,
    show: ShowProgress = quietly,
) -> NGrams:
    """Interpolated modified Kneser-Ney (Chen and Goodman 1999). Every token gets some probability.

    Beyond the `most` n-grams, the rarest are pruned, and their counts go to the order below (Siivola et al. 2007).
    """
    begin, width = vocabulary, vocabulary + 2
    flat = array("H" if width <= 1 << 16 else "i")
    for sentence in sentences:
        flat.fromlist([begin, *sentence, END])
    levels = _count(np.frombuffer(flat, dtype=flat.typecode), width, order, most, show)
    del flat
    suffixes = [np.zeros(width, dtype=int)]  # Each n-gram without its first unit, in the order below.
    for shorter, level in pairwise(levels):
        keys = shorter.contexts * width + shorter.units
        suffixes.append(np.searchsorted(keys, suffixes[-1][level.contexts] * width + level.units))

    lower = np.array([1 / vocabulary])
    probabilities, shares = [], []
    for depth, (contexts, _, counts) in enumerate(levels):
        # What followed each context, and was pruned.
        pruned = levels[depth - 1].counts - np.bincount(contexts, counts, len(lower)) if depth else np.zeros(1)
        if depth + 1 < len(levels):  # A shorter n-gram counts each longer one that ends in it only once.
            counts = counts - np.bincount(suffixes[depth + 1], levels[depth + 1].counts - 1, len(counts)).astype(int)
        if depth == 0:
            counts = counts * (np.arange(width) < vocabulary)
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        totals = np.bincount(contexts, counts, len(lower)) + pruned
        spare = np.bincount(contexts, discounts, len(lower)) + pruned
        share = np.where(totals > 0, spare / np.maximum(totals, 1), 1)
        lower = (counts - discounts) / totals[contexts] + share[contexts] * lower[suffixes[depth]]
        probabilities.append(lower)
        shares.append(share)
    log_probs = np.log(np.concatenate(probabilities))
    log_probs[vocabulary:width] = NEVER
    firsts = np.cumsum([0, 1, *map(len, probabilities)])
    return NGrams(
        np.concatenate([level.contexts + first for level, first in zip(levels, firsts, strict=False)]).astype(np.int32),
        np.concatenate([level.units for level in levels]).astype(np.int32),
        log_probs.astype(np.float32),
        np.log(np.concatenate([*shares[1:], np.ones(len(lower))])).astype(np.float32),
        np.arange(vocabulary, dtype=np.int32),
    )


def _count(text: np.ndarray, width: int, order: int, most: int, show: ShowProgress) -> list[_Level]:
    """The unigrams, and the `most` commonest of the longer n-grams. To save memory, a few first units at a time."""
    unigrams = sum(np.bincount(part, minlength=width) for part in np.array_split(text, 64))
    levels = [_Level(np.zeros(width, dtype=int), np.arange(width), np.asarray(unigrams))]
    levels += [_Level(*np.zeros((3, 0), dtype=int))] * (order - 1)
    ends = np.flatnonzero(np.diff(np.cumsum(unigrams) // _TOKENS_AT_ONCE)) + 1
    least = 1  # The count that an n-gram needs. Its context and its suffix are then kept too.
    for first, end in pairwise([0, *ends.tolist(), width]):
        places = np.flatnonzero((text >= first) & (text < end)).astype(np.uint32)  # Where each n-gram ends.
        numbers = text[places].astype(np.int32)  # Which n-gram that is.
        for depth in range(1, order):
            goes_on = (text[places] != END) & (levels[depth - 1].counts >= least)[numbers]
            places = places[goes_on] + 1
            keys = numbers[goes_on].astype(np.int64) * width + text[places]
            distinct, counts = np.unique(keys, return_counts=True)
            numbers = (len(levels[depth].units) + np.searchsorted(distinct, keys)).astype(np.int32)
            found = (distinct // width, distinct % width, counts)
            levels[depth] = _Level(*map(np.concatenate, zip(levels[depth], found, strict=True)))
        counts = np.concatenate([level.counts for level in levels])[width:]
        if len(counts) > most:
            least = max(least, np.partition(counts, -most - 1)[-most - 1] + 1)
        levels = _pruned(levels, least)
        show("Counting n-grams", int(levels[0].counts[:end].sum()), len(text))
    return [level for level in levels if len(level.units)]


def _pruned(levels: list[_Level], least: int) -> list[_Level]:
    pruned, new_places = levels[:1], levels[0].units
    for level in levels[1:]:
        kept = level.counts >= least
        pruned.append(_Level(new_places[level.contexts[kept]], level.units[kept], level.counts[kept]))
        new_places = kept.cumsum() - 1
    return pruned


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For counts of 0, 1, 2, and more. Where there are too few rare n-grams to estimate them, they are fixed."""
    times = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if times.all():
        steps = np.arange(1, 4)
        estimated = steps - (steps + 1) * times[0] / (times[0] + 2 * times[1]) * times[1:] / times[:-1]
        if (estimated > 0).all():
            return np.array([0, *estimated])
    return np.array([0, 0.5, 1, 1.5])
