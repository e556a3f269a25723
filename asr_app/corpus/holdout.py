"""Takes a validation set out of the training set, the same one on every run and wherever the corpus lies."""

import logging
from collections import Counter

import numpy as np

from asr_app.corpus.check.cache import hash64
from asr_app.corpus.copies import originals
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError

log = logging.getLogger(__name__)

_SHARE, _MOST = 0.05, 2000


def held_rows(corpus: Corpus, each_source: bool = False, apart: bool = True) -> np.ndarray:
    """Marks the rows that validate.

    Args:
        each_source: Each gives its own share, so that a small one keeps the rest.
        apart: Copies of a recording fall on one side. Runs of formats 1 and 2 did not see to that.
    """
    places = np.arange(len(corpus))
    leaders = originals(corpus.sounds) if apart else places
    held = np.zeros(len(corpus), dtype=bool)
    sources = corpus.sources if each_source else np.zeros(len(corpus))
    for source in np.unique(sources):
        rows = np.flatnonzero((sources == source) & (leaders == places))
        if len(rows) > 1:
            held[rows] = _held(corpus.select(rows))
    if not held.any():
        raise UserError(
            "one utterance, or its copies, cannot be split into training and validation; give data.valid=PATH"
        )
    if copies := held[leaders].sum() - held.sum():
        log.info("So are %d more, which hold the same audio as those.", copies)
    return held[leaders]


def _held(corpus: Corpus) -> np.ndarray:
    wanted = max(1, min(int(len(corpus) * _SHARE), _MOST))
    places: dict[str | None, int] = {}
    speakers = np.fromiter((places.setdefault(u.speaker, len(places)) for u in corpus), np.int64, len(corpus))
    sizes = Counter({name: size for name, size in zip(places, np.bincount(speakers).tolist(), strict=True) if name})
    if chosen := _choose_speakers(sizes, wanted, len(corpus)):
        held = np.isin(speakers, [places[name] for name in chosen])
        how = f"all those of {len(chosen)} of the {len(sizes)} speakers"
    else:
        # An id may be an absolute path, of which only the last part stays when the corpus moves.
        keys = np.fromiter((hash64(f"{u.id.rpartition('/')[2]} {u.text}") for u in corpus), np.uint64, len(corpus))
        held = np.zeros(len(corpus), dtype=bool)
        held[np.argsort(keys, kind="stable")[:wanted]] = True
        how = f"not by speaker, as {'no speaker can be spared' if sizes else 'no speakers are given'}"
    log.info("No data.valid was given, so %d utterances are held out for validation: %s.", held.sum(), how)
    return held


def _choose_speakers(sizes: Counter[str], wanted: int, total: int) -> list[str]:
    """Speakers with about `wanted` utterances in all; or else the smallest, if that costs at most a third."""
    order = sorted(sizes, key=hash64)
    chosen, count = [], 0
    for name in order:
        if count < wanted and count + sizes[name] <= min(2 * wanted, total - 1):
            chosen.append(name)
            count += sizes[name]
    if 2 * count >= wanted:
        return chosen
    smallest = min((name for name in order if name not in chosen), key=sizes.__getitem__, default=None)
    return [*chosen, smallest] if smallest is not None and 3 * (count + sizes[smallest]) <= total else []
