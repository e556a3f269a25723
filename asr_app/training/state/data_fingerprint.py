"""A run's training and validation sets. When it resumes, they must be those it began with, less any lost rows."""

import hashlib
import logging
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr_app.checkpoint.training_state import DataRecord, TrainingState
from asr_app.corpus.check.checking import Checked
from asr_app.corpus.config import DataConfig
from asr_app.corpus.holdout import held_rows
from asr_app.corpus.limits import MAX_TRAINING_SECONDS, MAX_UTTERANCE_SECONDS
from asr_app.corpus.splits import Splits, check_sets, divide
from asr_app.corpus.utterances import Corpus
from asr_app.progress import ShowProgress

log = logging.getLogger(__name__)

_DECODERS_DIFFER = 0.2  # Seconds, in a lossy file's length.


@dataclass(frozen=True)
class RunData:
    splits: Splits
    fingerprints: dict[str, str]  # By key.
    record: DataRecord  # For the checkpoint.
    changes: list[str]  # If there are any, this is another run.


def run_data(config: DataConfig, before: TrainingState | None, report: Path | None, show: ShowProgress) -> RunData:
    """`before` is of the checkpoint that is resumed."""
    record = None if before is None else before.data
    longest: int = MAX_TRAINING_SECONDS
    if before is not None:
        longest = MAX_UTTERANCE_SECONDS if record is None else record.longest
    apart = before is None or (record is not None and record.keeps_copies_apart)
    checked = check_sets(config, report, show, longest, apart)
    sets = {split: found for split, found in checked.items() if split != "test"}
    places = {split: _places(record, split, found) for split, found in sets.items()} if record else {}
    if "valid" in sets:
        held = None
    elif record and record.held is not None and places["train"] is not None:
        held = record.held.numpy()[places["train"]]
    elif record and record.held is not None and len(record.held) == len(sets["train"].corpus):
        held = record.held.numpy()  # The file of its rows is gone, so only the fingerprints can tell.
    else:
        held = held_rows(sets["train"].corpus, config.weights is not None, apart)
    splits = divide(config, checked, held)
    fingerprints = {"data.train": _fingerprint(splits.train), "data.valid": _fingerprint(splits.valid)}
    changes = []
    for key, now in fingerprints.items():
        if before is None or (old := before.identity[key]) == now:
            continue
        split = key.removeprefix("data.") if held is None else "train"
        if record:
            is_same = places[split] is not None and (held is None) == (record.held is None)
        else:
            is_same = _could_be(int(old.split()[0]), int(now.split()[0]), sets[split], config.max_bad_share)
        if is_same and int(now.split()[0]):
            log.warning("%s was %s, and is now %s. %s", key, old, now, _cause(sets[split]))
        else:
            changes.append(f"{key} was {old}, and is now {now}")
    if not record or any(found is None for found in places.values()) or set(places) != set(record.rows):
        rows = {split: _rows(found.corpus) for split, found in sets.items()}
        record = DataRecord(longest, None if held is None else torch.from_numpy(held), {}, None, apart, rows)
    lost = {split: len(record.rows[split]) - len(found.corpus) for split, found in sets.items()}
    return RunData(splits, fingerprints, replace(record, lost=lost, weights=config.weights), changes)


def _fingerprint(corpus: Corpus) -> str:
    """Of transcripts and durations alone, so that a corpus may move between the legs of a run."""
    digest = hashlib.sha256(np.round(corpus.durations * 1000).astype("<i8").tobytes())
    for text in corpus.texts():
        digest.update(text.encode() + b"\n")
    return f"{len(corpus)} utterances with checksum {digest.hexdigest()[:16]}"


def _rows(corpus: Corpus) -> Tensor:
    """(utterances, 2) int32: a checksum of the text, and milliseconds."""
    texts = np.fromiter((zlib.crc32(text.encode()) >> 1 for text in corpus.texts()), np.int32, len(corpus))
    return torch.from_numpy(np.stack([texts, np.round(corpus.durations * 1000).astype(np.int32)], 1))


def _places(record: DataRecord, split: str, now: Checked) -> np.ndarray | None:
    """Each row's place among those that the run began with. None if one has none, or if rows were simply taken out."""
    first = record.rows.get(split)
    if first is None or not 0 <= len(first) - len(now.corpus) <= now.left_out + record.lost[split]:
        return None
    rows = _rows(now.corpus)
    if torch.equal(rows, first):
        return np.arange(len(rows))
    places, earlier = [], enumerate(zip(*first.T.tolist(), strict=True))
    for text, length in zip(*rows.T.tolist(), strict=True):
        # A file that goes on past its header's length was cut there by format 2.
        least = length - 1000 * _DECODERS_DIFFER if now.plain else 0
        alike = (at for at, old in earlier if old[0] == text and least <= old[1] <= length + 1000 * _DECODERS_DIFFER)
        if (place := next(alike, None)) is None:
            return None
        places.append(place)
    return np.array(places)


def _could_be(old: int, now: int, found: Checked, max_share: float) -> bool:
    """For a run that kept only its sets' checksums, which a lost row or another decoder changes."""
    explained = 0 < old - now <= found.left_out or not found.plain
    return explained and abs(old - now) <= max(max_share * old, 1)


def _cause(found: Checked) -> str:
    if found.left_out:
        return "The run goes on without the rows that are left out above."
    return (
        "The run goes on, as rows that were lost are back, or as this version reads the same files a little otherwise."
    )
