"""Batched edit distance between padded sequences of integers."""

import torch
from torch import Tensor

from asr_app.native import checks
from asr_app.native.devices import kernel_device, verify, within_reach
from asr_app.native.edit_distance import Sequences, count_edits


def edit_distance(
    hypotheses: Tensor, references: Tensor, hypothesis_lengths: Tensor, reference_lengths: Tensor
) -> Tensor:
    """Counts the edits that turn each reference into its hypothesis, split as Kaldi splits them.

    Args:
        hypotheses: (B, H), of any integer dtype.
        references: (B, R), of any integer dtype, on the same device.
        hypothesis_lengths: (B,), on that device or on the CPU.
        reference_lengths: (B,), likewise.

    Returns:
        int64 (B, 3) on the hypotheses' device: insertions, deletions and substitutions. If a length that is on a
        GPU is out of range, that item's counts are -1.

    Raises:
        TypeError: A tensor does not hold integers.
        ValueError: A shape or device is wrong, or a length on the CPU is out of range.
    """
    checks.check_integers("hypotheses", hypotheses, "(B, H)", 2)
    checks.check_integers("references", references, "(B, R)", 2, len(hypotheses))
    if references.device != hypotheses.device:
        raise ValueError(f"hypotheses are on {hypotheses.device}, but references are on {references.device}")
    device = kernel_device(hypotheses.device)
    verify(device)
    counts = count_edits(
        _padded("hypothesis_lengths", hypotheses, hypothesis_lengths, device),
        _padded("reference_lengths", references, reference_lengths, device),
        device,
    )
    return counts.to(hypotheses.device)


def _padded(name: str, tokens: Tensor, lengths: Tensor, device: torch.device) -> Sequences:
    batch, width = tokens.shape
    checks.check_integers(name, lengths, "(B,)", 1, batch)
    (lengths,) = within_reach(device, lengths)
    checks.check_range(name, lengths, 0, width, f"the tokens have shape {tuple(tokens.shape)}")
    return Sequences(tokens, torch.arange(batch, device=device) * width, lengths, width)
