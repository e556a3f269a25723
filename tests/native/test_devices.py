"""Builds, drivers, devices and streams."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from asr_app import doctor
from asr_app.loss import joiner_rnnt_loss, rnnt_loss
from asr_app.metrics import edit_distance
from asr_app.native import backend, cuda, devices
from tests import cuda_emulator
from tests.loss.joiners import random_joiner
from tests.loss.oracle import Problem, assert_costs, assert_gradient

BUILD = cuda.Build((75, 80, 86, 90), 13000)


@pytest.fixture(autouse=True)
def unverified():
    devices.verify.cache_clear()
    yield
    devices.verify.cache_clear()


@pytest.fixture
def emulated_gpu(monkeypatch):
    """Sends CPU tensors through `cuda.backend_for`, as if they were on GPU 1 with a side stream."""
    kernels, controls = cuda_emulator.load()
    controls.reset(0, "")
    monkeypatch.setattr(cuda, "_module", lambda: kernels)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=700 + device.index))
    monkeypatch.setattr(backend, "backend_for", lambda _: cuda.backend_for(torch.device("cuda", 1)))
    return controls


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (11, 0), (13, 0)])
def test_a_card_with_machine_code_or_newer_than_the_ptx_can_run(capability):
    assert cuda.obstacle(BUILD, 13010, capability) is None


@pytest.mark.parametrize(
    ("build", "driver", "capability", "phrases"),
    [
        (BUILD, 13000, (7, 0), ["sm_75, sm_80, sm_86, sm_90", "needs sm_70", "ASR_APP_CUDA=/path/to/cuda-12"]),
        (cuda.Build((90,), 13000), 13000, (8, 6), ["for sm_90", "needs sm_86", "ASR_APP_CUDA_ARCHS=86 pip"]),
        (cuda.Build((80,), 12080), 12020, (9, 0), ["CUDA 12.8", "needs sm_90", "ASR_APP_CUDA_ARCHS=90 pip"]),
        (BUILD, 12040, (8, 0), ["built with CUDA 13.0", "only CUDA 12.4", "driver 580", "ASR_APP_CUDA=/path"]),
        (None, 0, (8, 0), ["built without CUDA", "sm_80"]),
    ],
)
def test_an_unusable_card_is_told_what_was_built_what_it_needs_and_the_command(build, driver, capability, phrases):
    message = cuda.obstacle(build, driver, capability)
    assert [phrase for phrase in [*phrases, "pip install"] if phrase not in message] == []


def test_first_use_refuses_an_unusable_card_before_any_launch(emulated_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    with pytest.raises(RuntimeError, match=r"built with CUDA 13\.0 for sm_75, sm_80.* needs sm_61"):
        devices.verify(torch.device("cuda", 1))
    assert emulated_gpu.launches() == []


def test_a_failed_launch_raises_and_never_gives_zeros(emulated_gpu):
    emulated_gpu.reset(0, "cudaErrorNoKernelImageForDevice")
    problem = Problem.random([4], [2], 5)
    with pytest.raises(RuntimeError, match=r"NoKernelImage.*asr_app\.doctor"):
        rnnt_loss(problem.logits, *problem.indices, 0)
    assert emulated_gpu.current_device() == 0


def test_kernels_run_on_the_tensors_device_and_stream_and_restore_the_callers(emulated_gpu):
    problem = Problem.random([4], [2], 5)
    devices.verify(torch.device("cpu"))
    emulated_gpu.reset(0, "")
    rnnt_loss(problem.logits.requires_grad_(), *problem.indices, 0).backward()
    assert emulated_gpu.launches() == [(1, 701)] * 5
    assert emulated_gpu.current_device() == 0


def test_kernels_that_give_a_wrong_answer_are_refused(monkeypatch, capsys):
    solve = devices.solve
    monkeypatch.setattr(devices, "solve", lambda *x: (solve(*x)[0] * 0, *solve(*x)[1:]))
    with pytest.raises(RuntimeError, match=r"give 0\.0 for the cost on cpu"):
        edit_distance(*[torch.ones(1, 1).int()] * 2, *[torch.ones(1).int()] * 2)
    monkeypatch.setattr(sys, "argv", ["doctor"])
    with pytest.raises(SystemExit, match="1"):
        doctor.main()
    assert "FAILED" in capsys.readouterr().out


def test_doctor_reports_a_healthy_install(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["doctor"])
    with pytest.raises(SystemExit, match="0"):
        doctor.main()
    report = capsys.readouterr().out
    assert f"cpu: vector path {backend.vector_paths()[0]}" in report
    assert report.count("check passed") == 1 + torch.cuda.device_count()
    assert f"CUDA kernels: {cuda.build() or 'not built'}" in report


def test_a_device_without_kernels_gets_the_right_result_and_one_warning():
    """torch's lazy tensors stand in for such a device. Their backend can be started only once in a process."""
    code = """
import torch, torch._lazy.ts_backend
from asr_app.loss import rnnt_loss
from asr_app.metrics import edit_distance
from tests.loss.oracle import *
torch._lazy.ts_backend.init()
problem = Problem.random([4, 3], [2, 1], 5)
logits, targets, *lengths = (tensor.to("lazy") for tensor in vars(problem).values())
costs = rnnt_loss(logits.requires_grad_(), targets, *lengths, 0, reduction="none")
costs.sum().backward()
counts = edit_distance(targets, targets, lengths[1], lengths[1] - 1)
assert_costs(costs.detach().cpu(), problem.expected()[0], torch.float32)
assert_gradient(logits.grad.cpu(), problem.expected()[1], torch.float32)
print(costs.device.type, counts.device.type, counts.cpu().tolist())
"""
    command = [sys.executable, "-W", "always", "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cuda_emulator.ROOT)
    assert result.stdout == "lazy lazy [[1, 0, 0], [1, 0, 0]]\n", result.stderr
    assert result.stderr.count("has no kernels for 'lazy'") == 1


@pytest.mark.gpu
def test_the_last_gpu_on_a_side_stream_while_the_first_is_current():
    device, problem = torch.device("cuda", torch.cuda.device_count() - 1), Problem.random([30, 20], [9, 5], 50)
    logits, stream = torch.zeros_like(problem.logits, device=device), torch.cuda.Stream(device)
    values = problem.logits.to(device)
    devices.verify(device)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # Work on any other stream would see the zeros.
        logits.copy_(values).requires_grad_()
        with torch.cuda.device(0):
            costs = rnnt_loss(logits, *problem.indices, 0, reduction="none")
            assert torch.cuda.current_device() == 0
        gradient = torch.autograd.grad(costs.sum(), logits)[0]
    stream.synchronize()
    assert_costs(costs.detach(), problem.expected()[0], torch.float32)
    assert_gradient(gradient, problem.expected()[1], torch.float32)


@pytest.mark.gpu
def test_the_host_does_not_wait_when_lengths_are_on_the_cpu():
    problem = Problem.random([30, 20], [9, 5], 50)
    logits, targets = problem.logits.cuda().requires_grad_(), problem.targets.cuda()
    inputs = [tensor.cuda() for tensor in random_joiner([30, 20], [9, 5], 16, 50)[0]]
    devices.verify(logits.device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        rnnt_loss(logits, targets, problem.frames, problem.counts, 0).backward()
        cost = joiner_rnnt_loss(*inputs, targets, problem.frames, problem.counts, blank=0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert cost.isfinite()
    assert_gradient(logits.grad * 2, problem.expected()[1], torch.float32)
