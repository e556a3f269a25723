"""Every private name of torch that the package uses. pyproject.toml bounds torch to the versions that are tested."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# Each takes lists of tensors, in one launch.
foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_lerp = torch._foreach_lerp
foreach_lerp_ = torch._foreach_lerp_
foreach_mul_ = torch._foreach_mul_
foreach_norm = torch._foreach_norm


class AlwaysSteppingScaler(torch.amp.GradScaler):
    """Does not wait to learn of an overflow before it steps. Its user must have removed such gradients."""

    def _maybe_opt_step(self, optimizer: torch.optim.Optimizer, optimizer_state: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)


def leave_unscaling_to_the_scaler(optimizer: Any) -> None:
    """A fused optimiser claims to unscale gradients itself, which would hide them from whatever looks before it."""
    optimizer._step_supports_amp_scaling = False


def with_growth_interval(scaler_state: dict[str, Any], interval: int) -> dict[str, Any]:
    """A scaler grows only when its count of good steps equals the interval, so the count must stay below it."""
    count = min(scaler_state["_growth_tracker"], interval - 1)
    return scaler_state | {"growth_interval": interval, "_growth_tracker": count}


@contextmanager
def compiling_for_any_sizes() -> Iterator[None]:
    """Otherwise a first batch in which two sizes happen to be equal would give a graph for only such batches."""
    from torch.fx.experimental import _config as shapes

    with shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        yield


def compiler_failure() -> type[Exception]:
    """A function, since importing the compiler takes seconds."""
    from torch._dynamo.exc import BackendCompilerFailed

    return BackendCompilerFailed


count_dispatch_modes = torch._C._len_torch_dispatch_stack
is_within_transform = torch._C._are_functorch_transforms_active


def is_within_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def may_be_saved_by_hook(tensor: torch.Tensor) -> bool:
    """Whether a hook, such as `checkpoint`'s, saves tensors now, or has saved this one as its producer's result."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is not None:
        return True
    producer = (tensor if tensor._base is None else tensor._base).grad_fn
    return getattr(getattr(producer, "_raw_saved_result", None), "unpack_hook", None) is not None
