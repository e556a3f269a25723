"""Word and character errors between strings."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from asr_app.native.devices import kernel_device, verify
from asr_app.native.edit_distance import Sequences, count_edits

Device = torch.device | str | None


@dataclass(frozen=True)
class ErrorCounts:
    """Edits summed over utterances."""

    insertions: int
    deletions: int
    substitutions: int
    reference_length: int

    @property
    def errors(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def rate(self) -> float:
        """Errors over reference length, as a fraction. An empty reference counts as one unit, as in jiwer."""
        return self.errors / max(self.reference_length, 1)


def word_errors(hypotheses: Sequence[str], references: Sequence[str], device: Device = None) -> ErrorCounts:
    """Scores words, split at white space. Nothing is normalised. They are aligned on `device`, or the CPU."""
    return ErrorCounts(*word_edits(hypotheses, references, device).sum(0).tolist())


def word_edits(hypotheses: Sequence[str], references: Sequence[str], device: Device = None) -> Tensor:
    """Returns int64 (B, 4): each pair's insertions, deletions, substitutions and reference length."""
    ids: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    return _edits(hypotheses, references, lambda text: map(ids.__getitem__, text.split()), device)


def character_edits(hypotheses: Sequence[str], references: Sequence[str], device: Device = None) -> Tensor:
    """As `word_edits`, for code points. The gap between two words counts as one."""
    return _edits(hypotheses, references, lambda text: map(ord, " ".join(text.split())), device)


def _edits(
    hypotheses: Sequence[str], references: Sequence[str], encode: Callable[[str], Iterable[int]], device: Device
) -> Tensor:
    if isinstance(hypotheses, str) or isinstance(references, str):
        raise TypeError("hypotheses and references must be sequences of strings; put a single string in a list")
    if len(hypotheses) != len(references):
        raise ValueError(f"there are {len(hypotheses)} hypotheses but {len(references)} references")
    device = torch.empty(0, device=device or "cpu").device  # Gives "cuda" its index.
    verify(kernel_device(device))
    wanted = _pack("references", references, encode)
    counts = count_edits(_pack("hypotheses", hypotheses, encode), wanted, kernel_device(device))
    return torch.cat([counts.to(device), wanted.lengths[:, None].to(device)], dim=1)


def _pack(name: str, texts: Sequence[str], encode: Callable[[str], Iterable[int]]) -> Sequences:
    tokens, ends = [0], [1]  # One unused token, as torch.frombuffer refuses an empty buffer.
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{name}[{len(ends) - 1}] must be a string, not {type(text).__name__}")
        tokens += encode(text)
        ends.append(len(tokens))
    flat, bounds = (torch.frombuffer(array("q", values), dtype=torch.int64) for values in (tokens, ends))
    lengths = bounds.diff()
    return Sequences(flat, bounds[:-1], lengths, int(lengths.max()) if len(lengths) else 0)
