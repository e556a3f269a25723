"""The CUDA module, what it was built for, and what to do when a GPU cannot run it."""

import functools
import importlib
from dataclasses import dataclass
from typing import Any

import torch

_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir ."
_OLDEST_DRIVER = {12: 525, 13: 580}  # By CUDA's major version.


@dataclass(frozen=True)
class Build:
    architectures: tuple[int, ...]  # Machine code for each, and PTX for the first. 86 is compute capability 8.6.
    toolkit: int  # 13000 is CUDA 13.0.

    def __str__(self) -> str:
        names = ", ".join(f"sm_{architecture}" for architecture in self.architectures)
        return f"CUDA {version_text(self.toolkit)} for {names}, and PTX for newer cards"


@functools.cache
def _module() -> Any:
    """None in a CPU-only build."""
    try:
        return importlib.import_module("asr_app.native._cuda_kernels")
    except ModuleNotFoundError:
        return None


def build() -> Build | None:
    module = _module()
    return module and Build(tuple(map(int, module.architectures.split())), module.toolkit_version())


def driver_version() -> int:
    """The newest CUDA that the driver supports. 0 if there is no driver, or no module to ask it."""
    return _module().driver_version() if _module() else 0


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def obstacle(built: Build | None, driver: int, capability: tuple[int, int]) -> str | None:
    """Why a GPU cannot run the kernels, and the command that mends it. None if it can."""
    card = 10 * capability[0] + capability[1]
    if built is None:
        return (
            f"asr_app was built without CUDA, and this GPU needs sm_{card}. "
            f"In its source folder, with ASR_APP_CUDA unset, run: {_REINSTALL}"
        )
    problem = f"asr_app was built with {built}, but"
    with_cuda_12 = f"ASR_APP_CUDA=/path/to/cuda-12 ASR_APP_CUDA_ARCHS={card} {_REINSTALL}"
    major = built.toolkit // 1000
    if driver // 1000 < major:
        return (
            f"{problem} the driver supports only CUDA {version_text(driver)}. Install driver "
            f"{_OLDEST_DRIVER.get(major, f'for CUDA {major}')} or newer, or run in the source folder: {with_cuda_12}"
        )
    if any(architecture // 10 == card // 10 and architecture <= card for architecture in built.architectures):
        return None
    if built.architectures[0] <= card and driver >= built.toolkit:
        return None  # The driver compiles the PTX.
    # CUDA 13 has dropped everything before sm_75.
    command = with_cuda_12 if card < 75 else f"ASR_APP_CUDA_ARCHS={card} {_REINSTALL}"
    return f"{problem} this GPU needs sm_{card}. In the source folder, run: {command}"


def backend_for(device: torch.device) -> Any:
    return _module().CudaBackend(device.index, torch.cuda.current_stream(device).cuda_stream)
