"""Calls a device's kernels, with addresses in place of tensors."""

import functools
from contextlib import nullcontext
from typing import Any

# torch comes first, so that the compiled module shares its OpenMP runtime and threads.
import torch
from torch import Tensor

import asr_app.native._kernels as _kernels
from asr_app.native import cuda

# In the order of `DType` in csrc/dtype.h.
FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_CPU = torch.device("cpu")
_NUMBERS = frozenset((int, float, bool))

Field = Tensor | torch.dtype | float | None


@functools.cache
def vector_paths() -> tuple[str, ...]:
    """The CPU kernels that this machine can run, best first."""
    return tuple(_kernels.vector_paths())


_cpu_backend = functools.cache(_kernels.CpuBackend)


def backend_for(device: torch.device) -> Any:
    if device == _CPU:
        return _cpu_backend(vector_paths()[0], torch.get_num_threads())
    return cuda.backend_for(device)


def keeps_sums(device: torch.device) -> bool:
    """Whether the device's lattice stage needs scratch memory."""
    return backend_for(device).keeps_sums


def run(stage: str, device: torch.device, *fields: Field) -> None:
    """Runs a stage on the fields of its argument struct (see csrc/). Tensors must be contiguous and on `device`."""
    if torch.jit.is_tracing():  # Sizes would be tensors, and the kernel would be missing from the trace.
        raise RuntimeError(f"torch.jit.trace cannot record this use of asr_app's '{stage}' kernel")
    lowered = [field if type(field) in _NUMBERS else _lower(field, device) for field in fields]
    # The kernels can switch device themselves, but only torch can switch back without creating a context there.
    with nullcontext() if device == _CPU else torch.cuda.device(device):
        getattr(backend_for(device), stage)(*lowered)


def _lower(field: Field, device: torch.device) -> float:
    if isinstance(field, torch.dtype):
        return FLOAT_DTYPES.index(field)
    if not isinstance(field, Tensor):
        return 0 if field is None else field
    if field.device != device or not field.is_contiguous():
        raise ValueError(f"a kernel needs contiguous tensors on {device}; got {field.device}, {field.stride()}")
    address = field.data_ptr()
    if not address and field.numel():
        raise RuntimeError("a kernel needs tensors that hold data, and not meta, fake or functional ones")
    return address


def as_indices(tensor: Tensor, device: torch.device) -> Tensor:
    """An integer tensor as the kernels read it: int64, contiguous and on `device`. The host does not wait for a GPU."""
    if tensor.is_cpu and device.type == "cuda":
        pinned = torch.empty(tensor.shape, dtype=torch.int64, device="cpu", pin_memory=True)
        return pinned.copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device, torch.int64).contiguous()
