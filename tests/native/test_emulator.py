"""The emulator finds the faults that it is there to find."""

import os
import subprocess
import sys

import pytest
import torch

from tests import cuda_emulator


def run(name, order=0, parts=1):
    controls, out = cuda_emulator.load()[1], torch.zeros(64)
    controls.reset(order, "")
    controls.run_planted(name, out.data_ptr(), parts)
    return out


def test_a_missing_barrier_shows_in_some_orders_and_not_in_others():
    right = torch.arange(-1.0, 63)
    assert [torch.equal(run("sound", order), right) for order in range(3)] == [True] * 3
    assert [torch.equal(run("missing barrier", order), right) for order in range(3)] == [True, False, False]
    assert run("missing barrier", order=1).isnan().any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("divergent barrier", "deadlock"),
        ("divergent shuffle", "wrong shuffle mask"),
        ("narrow mask", "wrong shuffle mask"),
        ("misaligned", "misaligned access"),
        ("shared overrun", "overrun of shared memory"),
    ],
)
def test_a_planted_fault_fails_its_launch(name, message):
    if name == "shared overrun" and "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("AddressSanitizer would end the process first")
    with pytest.raises(RuntimeError, match=message):
        run(name)
    assert run("sound")[5] == 4


@pytest.mark.parametrize("parts", [0, 65536])
def test_a_launch_beyond_the_limits_fails(parts):
    with pytest.raises(RuntimeError, match="beyond CUDA's limits"):
        run("sound", parts=parts)


@pytest.mark.skipif("libasan" not in os.environ.get("LD_PRELOAD", ""), reason="run by `make test-asan`")
def test_address_sanitizer_finds_a_planted_overrun_of_a_tensor():
    code = f"from {__name__} import run; run('sound'); print('sound', flush=True); run('global overrun')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=cuda_emulator.ROOT)
    assert result.stdout == "sound\n"
    assert "heap-buffer-overflow" in result.stderr
