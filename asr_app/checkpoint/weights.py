"""Gives a model its weights, with no second copy of the large ones."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from asr_app.errors import UserError
from asr_app.model.encoders.pretrained import PRETRAINED_PART


def fill(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """The model may lie on `meta`, in whole or in part. It keeps its own dtypes and layouts.

    A pretrained encoder's weights are used where they lie, which is in a memory-mapped file. The rest are copied.
    """
    slots = {name: slot for name, slot in model.state_dict().items() if isinstance(slot, Tensor)}
    storage = {}
    for name, slot in slots.items():
        weight = weights.get(name)
        if weight is None or weight.shape != slot.shape:
            found = "missing" if weight is None else tuple(weight.shape)
            raise _misfit(f"{name} should be {tuple(slot.shape)}, but is {found}")
        is_alike = (weight.dtype, weight.stride()) == (slot.dtype, slot.stride())
        if slot.is_meta and is_alike and name.startswith(f"{PRETRAINED_PART}."):
            storage[name] = weight
            continue
        _require_finite(name, weight)
        if slot.is_meta:
            storage[name] = torch.empty_strided(slot.shape, slot.stride(), dtype=slot.dtype)
    model.load_state_dict(storage, strict=False, assign=True)
    try:
        model.load_state_dict(weights)  # Copying a tensor to itself does nothing.
    except RuntimeError as error:
        raise _misfit(str(error)) from None


def _misfit(cause: str) -> UserError:
    return UserError(
        f"the checkpoint's weights do not fit its model: {cause}. If the encoder is your own, use the code that "
        "trained it"
    )


def _require_finite(name: str, weight: Tensor) -> None:
    """Buffers may hold an infinity on purpose, as a mask does."""
    is_suspect = weight.is_floating_point() and not weight.sum().isfinite()
    if is_suspect and (weight.isnan().any() or (name.endswith(("weight", "bias")) and weight.isinf().any())):
        raise UserError(f"the checkpoint's weights are damaged: {name} is not finite. Use an earlier checkpoint")
