"""Masks are boolean everywhere: a large negative constant would overflow in half precision."""

import torch
from torch import Tensor


def valid_frames(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """(B, frames), true within each item's length."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]
