"""Muon (Jordan et al., 2024): momentum, made orthogonal, so that rare directions move as far as common ones.

It gives the update of `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`, but takes matrices of one shape
together, and works in fp32 where bf16 would be emulated.
"""

import math
from typing import Any

import torch
from torch import Tensor

from asr_app.hardware.devices import has_bfloat16_instructions
from asr_app.torch_private import foreach_add_, foreach_lerp, foreach_lerp_, foreach_mul_

_MOMENTUM = 0.95
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAMW_RMS = 0.2  # Of a typical AdamW update. Matching it lets both share one learning rate.


@torch.no_grad()
def muon_step(weights: list[Tensor], momenta: list[Tensor], lr: float, weight_decay: float) -> None:
    """Updates matrices of one shape or its transpose, and their momenta, from their `grad`."""
    gradients: list[Any] = [weight.grad for weight in weights]
    foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
    updates = foreach_lerp(gradients, momenta, _MOMENTUM)  # Nesterov's.
    tall = [len(weight) > weight.shape[1] for weight in weights]
    wide = _orthogonalize(torch.stack([u.T if turn else u for u, turn in zip(updates, tall, strict=True)]))
    # One launch serves all the weights only if each update has its weight's dtype and layout.
    wide = wide.to(weights[0].dtype)
    turned = wide.mT.contiguous() if any(tall) and not wide.is_cpu else wide.mT
    updates = tuple((turned if turn else wide)[place] for place, turn in enumerate(tall))
    foreach_mul_(weights, 1 - lr * weight_decay)
    foreach_add_(weights, updates, alpha=-lr * _ADAMW_RMS * math.sqrt(wide.shape[2]))


def _orthogonalize(x: Tensor) -> Tensor:
    """Brings the singular values of (N, rows, columns) wide matrices near to 1."""
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    if x.dtype == torch.float32 and has_bfloat16_instructions(x.device):
        x = x.bfloat16()
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
