"""What each precision setting means, and which suits a device. Training and inference both read this table."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from asr_app.errors import UserError, require_choice
from asr_app.hardware.devices import has_bfloat16_instructions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Precision:
    name: str
    weights: torch.dtype
    autocast: torch.dtype | None = None

    def context(self, device: torch.device) -> AbstractContextManager[Any]:
        return torch.autocast(device.type, self.autocast, enabled=self.autocast is not None)


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("64-true", torch.float64),
        Precision("32-true", torch.float32),
        Precision("bf16-mixed", torch.float32, torch.bfloat16),
        Precision("16-mixed", torch.float32, torch.float16),
        Precision("bf16-true", torch.bfloat16),
        Precision("16-true", torch.float16),
    )
}


def choose_precision(name: str, device: torch.device) -> Precision:
    """Looks up a setting, or picks one for "auto", and says which."""
    require_choice("precision", name, ("auto", *PRECISIONS))
    fast_bfloat16 = has_bfloat16_instructions(device)
    if name == "auto":
        otherwise = "16-mixed" if device.type == "cuda" else "32-true"
        name = "bf16-mixed" if fast_bfloat16 else otherwise
        reason = "has" if fast_bfloat16 else "lacks"
        log.info("Precision: %s, chosen because this %s device %s fast bf16 instructions.", name, device.type, reason)
    elif name.startswith("bf16") and device.type == "cuda" and not fast_bfloat16:
        raise UserError(f"precision={name} needs compute capability 8.0 or more; on this GPU use precision=16-mixed")
    else:
        log.info("Precision: %s.", name)
    return PRECISIONS[name]
