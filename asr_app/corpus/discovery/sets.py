"""Which set a folder, a file or a cell names, and which of them a key takes."""

import functools
import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from asr_app.errors import UserError

log = logging.getLogger(__name__)

Label = tuple[str, ...]  # The sets that the parts of a path name, the outermost first.

OTHER = "other"  # Of a cell such as "unassigned".
WITHOUT_DEV = re.compile(r"[-_.]?no[-_]?dev")
_WORDS = {
    "valid": re.compile(r"(dev|devel|development|val|valid|validation)(set|data)?"),
    "test": re.compile(r"(test|testing|eval|evaluation)(set|data)?"),
    "train": re.compile(r"(train|training)(set|data)?"),
}


class InSet(NamedTuple):
    """Among a reader's rows, it says which set the next ones belong to."""

    label: Label
    name: str = ""  # As it was written.
    binding: bool = True  # If not, a key that has no set of its own takes them all.


@functools.lru_cache(maxsize=4096)
def set_of(name: str) -> str | None:
    """Kaldi's `train_dev` validates and its `train_nodev` trains. A `train_test` holds both, and is neither."""
    words = re.findall("[a-z]+", WITHOUT_DEV.sub("_", unicodedata.normalize("NFKC", name).lower()))
    named = [split for split, known in _WORDS.items() if any(map(known.fullmatch, words))]
    return None if not named or {"train", "test"} <= set(named) else named[0]


def label_of(parts: Iterable[str]) -> Label:
    return tuple(filter(None, map(set_of, parts)))


def in_set(cell: str) -> InSet:
    return InSet((set_of(cell) or OTHER,), cell)


def own_sets(found: Mapping[Label, list[str]], split: str, where: object, binding: bool = True) -> set[Label]:
    """The labels that `data.{split}` takes, of those `found` with their names. The log says what it leaves."""
    level = 0  # What all of them share names no set of its own, as in asr_training/train and asr_training/test.
    while len(heads := {label[level] if level < len(label) else None for label in found}) == 1 and None not in heads:
        level += 1
    named = heads - {None, OTHER}
    if not named:
        if split == "train" and level and next(iter(found))[level - 1] in ("valid", "test"):
            log.warning("data.train takes %s, though that is all that %s holds.", _listed(found, found), where)
        return set(found)
    if split in named:
        wanted = {split, None} if named == {"train"} else {split}
    elif not binding:
        return set(found)
    else:
        wanted = heads - named if split == "train" or len(named) == 1 else set()
    chosen = {label for label in found if (label[level] if level < len(label) else None) in wanted}
    if split == "train":
        chosen = {label for label in chosen if set(label[level:]).isdisjoint(("valid", "test"))} or chosen
    if not chosen:
        raise UserError(
            f"{where} holds several sets ({_listed(found, found)}), and none is named for data.{split}; give one's own "
            "path"
        )
    if left := set(found) - chosen:
        report = log.warning if None in heads or not binding else log.info
        taken, others = _listed(found, chosen), _listed(found, left)
        report("Of the sets in %s, data.%s takes %s, and not %s.", where, split, taken, others)
    return chosen


def _listed(found: Mapping[Label, list[str]], labels: Iterable[Label]) -> str:
    names = sorted({name or "." for label in labels for name in found[label]})
    return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if len(names) > 6 else "")
