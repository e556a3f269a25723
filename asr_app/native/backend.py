"""Chooses the kernels for a device, and calls them with addresses in place of tensors."""

import functools
import warnings
from typing import Any

# torch comes first, so that the compiled module shares its OpenMP runtime and threads.
import torch
from torch import Tensor

import asr_app.native._kernels as _kernels

# In the order of `DType` in csrc/dtype.h.
FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@functools.cache
def vector_paths() -> tuple[str, ...]:
    """The CPU kernels that this machine can run, best first."""
    return tuple(_kernels.vector_paths())


def kernel_device(device: torch.device) -> torch.device:
    """Where work on tensors of `device` is done: there if it has kernels, and otherwise on the CPU, with a warning."""
    if device.type in ("cpu", "meta"):
        return device
    _warn_of_detour(device.type)
    return torch.device("cpu")


@functools.cache
def _warn_of_detour(device_type: str) -> None:
    warnings.warn(
        f"asr_app has no kernels for '{device_type}' tensors, so it copies them to the CPU and back. "
        "The results are the same, but slower.",
        stacklevel=4,
    )


def backend_for(device: torch.device) -> Any:
    return _kernels.CpuBackend(vector_paths()[0], torch.get_num_threads())


def run(stage: str, device: torch.device, *fields: Tensor | torch.dtype | float) -> None:
    """Runs a stage on the fields of its argument struct (see csrc/). Tensors must be contiguous and on `device`."""
    getattr(backend_for(device), stage)(*(_lower(field, device) for field in fields))


def _lower(field: Tensor | torch.dtype | float, device: torch.device) -> float:
    if isinstance(field, Tensor):
        if field.device != device or not field.is_contiguous():
            raise ValueError(f"a kernel needs contiguous tensors on {device}; got {field.device}, {field.stride()}")
        return field.data_ptr()
    return FLOAT_DTYPES.index(field) if isinstance(field, torch.dtype) else field


def as_indices(tensor: Tensor, device: torch.device) -> Tensor:
    """An integer tensor as the kernels read it: int64, contiguous and on `device`."""
    return tensor.to(device, torch.int64).contiguous()
