"""Fixtures that run one test on every set of kernels. Only torch and pytest are needed here."""

import gc
import logging
import os
from pathlib import Path

import pytest
import torch

from asr_app.native import backend, checks, devices
from tests import cuda_emulator

ON_GPU = [pytest.param("cuda", marks=pytest.mark.gpu)]
EMULATED = [f"emulated-{order}" for order in cuda_emulator.ORDERS]


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, and so has what it starts.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_finish(session):
    """Each full collection would walk the million objects that the imports have made."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def _select(name, monkeypatch):
    if name in EMULATED:
        kernels, controls = cuda_emulator.load()
        controls.reset(EMULATED.index(name), "")
        monkeypatch.setattr(backend, "backend_for", lambda device: kernels.CudaBackend(0, 0))
    elif name != "cuda":
        monkeypatch.setattr(backend, "vector_paths", lambda: (name,))
    # torch then fills what `empty` returns with NaN or the largest integer, so an output that is not written shows.
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield torch.device("cuda", 0) if name == "cuda" else torch.device("cpu")
    torch.use_deterministic_algorithms(False)
    devices.verify.cache_clear()


@pytest.fixture(params=[*backend.vector_paths(), *EMULATED, *ON_GPU])
def device(request, monkeypatch):
    """The device to put tensors on. Its kernels are each CPU path, the emulated CUDA source, or a real GPU's."""
    yield from _select(request.param, monkeypatch)


@pytest.fixture(params=[*backend.vector_paths(), EMULATED[-1], *ON_GPU])
def device_for_large_inputs(request, monkeypatch):
    yield from _select(request.param, monkeypatch)


@pytest.fixture(params=[*EMULATED, *ON_GPU])
def unreadable_device(request, monkeypatch):
    """A device with the CUDA kernels, whose tensors the host does not check."""
    if request.param in EMULATED:
        monkeypatch.setattr(checks, "host_can_read", lambda tensor: False)
    yield from _select(request.param, monkeypatch)


@pytest.fixture(params=["cpu", *ON_GPU])
def real_device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def tone_model():
    """The checkpoint of a model that has learnt `tests.tones`."""
    return Path(__file__).parent / "tone_models" / "offline.ckpt"


@pytest.fixture(scope="session")
def streaming_tone_model(tone_model):
    return tone_model.with_stem("streaming")


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "asr_app")
    return caplog
