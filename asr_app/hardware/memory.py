"""Memory: reusing it on a CPU, measuring it, and running out of it with a remedy."""

import ctypes
import os
import platform
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from asr_app.errors import UserError


def reuse_cpu_memory() -> None:
    """Keeps freed tensors and prepared kernels for the next step. This affects the whole process.

    glibc hands each large block back to the system, and its pages then fault again in every step.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**28)


def release_cpu_memory() -> None:
    """Gives the system the gaps between tensors. With each batch of another size, glibc leaves more that none fits."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def explaining_memory_errors(work: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # Only a GPU's allocator has an error of its own. The CPU's, cuBLAS, cuDNN and cuFFT say so in words.
        signs = ("can't allocate memory", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and not any(s in str(error) for s in signs):
            raise
        raise UserError(f"{work} does not fit in memory. {remedy}. ({error})") from None


def peak_memory(device: torch.device) -> int:
    """In bytes: a GPU's tensors, or on the CPU the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
