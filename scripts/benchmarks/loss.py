"""Times the loss alone, forward and backward, beside torchaudio, fast_rnnt if it is installed, and the floor.

The floor is one read of the logits, plus one copy of them into a buffer that already exists. The fresh floor copies
them into a new one, whose pages a CPU has yet to touch. They are huge pages, as our gradient's are.

With --tdt, it times the TDT loss beside transformers' if that is installed, our RNN-T loss and the floor.
"""

import argparse
import contextlib
import mmap
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from harness.measuring import DTYPES, Benchmark, Work, optional, require_close
from torch import Tensor

from asr_app.loss import rnnt_loss, tdt_loss

# B, T, U, V
WORKLOADS = {
    "tiny": (1, 2, 2, 5),
    "chars": (16, 150, 40, 28),
    "bpe": (8, 200, 50, 500),
    "large": (4, 150, 20, 5000),
    "long": (1, 1500, 300, 50),
    # On a GPU, those above would time launches and not kernels.
    "gpu-bpe": (32, 400, 100, 500),
    "gpu-large": (16, 200, 50, 5000),
}
DURATIONS, SIGMA = [0, 1, 2, 3, 4], 0.05
CHECKED = 4  # Items that are compared with fp64, which would not fit a small card whole.


def differentiate(loss: Callable[[Tensor], Tensor], logits: Tensor) -> tuple[Tensor, Tensor]:
    leaf = logits.detach().requires_grad_()
    cost = loss(leaf)
    return cost.detach(), torch.autograd.grad(cost, leaf)[0]


class Problem:
    """Random logits for a workload, with `extra` classes after the tokens'."""

    def __init__(self, workload: str, device: torch.device, extra: int = 0) -> None:
        batch, frames, count, vocabulary = WORKLOADS[workload]
        self.logits = torch.randn(batch, frames, count + 1, vocabulary + extra, device=device)
        full = partial(torch.full, (batch,), dtype=torch.int32, device=device)
        self._indices = (torch.randint(1, vocabulary, (batch, count), device=device).int(), full(frames), full(count))

    def bind(self, loss: Callable[..., Tensor], **options: Any) -> Callable[[Tensor], Tensor]:
        """The loss as a function of the logits, or of their first items."""

        def bound(x: Tensor) -> Tensor:
            indices = self._indices if len(x) == len(self.logits) else [tensor[: len(x)] for tensor in self._indices]
            return loss(x, *indices, blank=0, reduction="sum", **options)

        return bound

    def check(self, name: str, loss: Callable[[Tensor], Tensor], dtype: torch.dtype) -> None:
        rounded, limit = self.logits[:CHECKED].to(dtype), max(torch.finfo(dtype).eps / 2, 5e-6)
        require_close(name, differentiate(loss, rounded), differentiate(loss, rounded.double()), limit)


def run_rnnt(benchmark: Benchmark, workload: str) -> None:
    problem = Problem(workload, benchmark.device)
    on_gpu = benchmark.device.type == "cuda"
    logits, ours = problem.logits, problem.bind(rnnt_loss)
    peers: dict[str, Callable[[Tensor], Tensor]] = {}
    if torchaudio := optional("torchaudio"):
        peers["torchaudio"] = problem.bind(torchaudio.functional.rnnt_loss)
    if fast_rnnt := optional("fast_rnnt"):
        peers["fast_rnnt"] = problem.bind(lambda x, y, *_, **__: fast_rnnt.rnnt_loss(x, y.long(), 0, reduction="sum"))
    truth = differentiate(ours, logits[:CHECKED].double())
    works: dict[str, Work] = {}
    for name, loss in peers.items():
        require_close(name, differentiate(loss, logits[:CHECKED]), truth, 1e-2)  # Their lattices are fp32.
        works[name] = partial(differentiate, loss, logits)
    against: dict[str, list[str]] = {}
    for name, dtype in DTYPES.items():
        problem.check(name, ours, dtype)
        rounded = logits.to(dtype)
        buffer, floors = rounded.clone(), {}
        if dtype == torch.float32 or on_gpu:
            floors[f"{name} floor"] = partial(floor, rounded, buffer)
        if dtype == torch.float32 and not on_gpu and hasattr(mmap, "MADV_HUGEPAGE"):
            floors[f"{name} fresh floor"] = partial(fresh_floor, rounded)
        works |= floors | {f"asr_app {name}": partial(differentiate, ours, rounded)}
        # Each run finds the last one's gradient as its logits. Those are as good as any for timing.
        works[f"asr_app {name} inplace"] = partial(differentiate, problem.bind(rnnt_loss, inplace=True), buffer)
        for kind in ("", " inplace"):
            in_fp32 = [] if dtype == torch.float32 else [f"asr_app fp32{kind}"]
            against[f"asr_app {name}{kind}"] = [*peers, *floors, *in_fp32]
    results = benchmark.race(workload, works)
    for name, result in results.items():
        benchmark.report(result, [results[peer] for peer in against.get(name, [])])


def transformers_loss(module: Any, logits: Tensor, *indices: Tensor, blank: int, reduction: str) -> Tensor:
    halves = logits.tensor_split([-len(DURATIONS)], dim=3)
    return module.tdt_loss(*halves, *indices, blank, DURATIONS, SIGMA, reduction)


def run_tdt(benchmark: Benchmark, workload: str) -> None:
    problem = Problem(workload, benchmark.device, len(DURATIONS))
    logits = problem.logits
    loss = problem.bind(partial(tdt_loss, durations=DURATIONS, sigma=SIGMA))
    truth = differentiate(loss, logits[:CHECKED].double())
    peers: dict[str, Work] = {}
    if module := optional("transformers.loss.loss_tdt"):
        peer = problem.bind(partial(transformers_loss, module))
        require_close("transformers", differentiate(peer, logits[:CHECKED]), truth, 1e-2)  # Its lattice is fp32.
        peers["transformers"] = partial(differentiate, peer, logits)
    for name in ("fp32", "bf16") if benchmark.device.type == "cuda" else ("fp32",):
        problem.check(name, loss, DTYPES[name])
        rounded = logits.to(DTYPES[name])
        gradients = [differentiate(loss, x)[1] for x in (rounded[:CHECKED], rounded[:CHECKED].double())]
        error = float((gradients[0] - gradients[1]).abs().max())
        tokens = rounded[..., : -len(DURATIONS)].contiguous()
        works: dict[str, Work] = peers | {
            f"{name} floor": partial(floor, rounded, rounded.clone()),
            f"{name} RNN-T alone": partial(differentiate, problem.bind(rnnt_loss), tokens),
            f"asr_app {name}": partial(differentiate, loss, rounded),
        }
        *others, result = benchmark.race(workload, works).values()
        benchmark.report(result, list(map(benchmark.report, others)), f"gradient within {error:.1e} of fp64")


def floor(logits: Tensor, buffer: Tensor) -> None:
    logits.amax()
    buffer.copy_(logits)


def fresh_floor(logits: Tensor) -> None:
    pages = mmap.mmap(-1, logits.nbytes, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # Linux may have been built without huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    floor(logits, torch.frombuffer(pages, dtype=logits.dtype).view(logits.shape))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--workloads", nargs="+", choices=list(WORKLOADS), help="the default is those that suit the device"
    )
    parser.add_argument("--tdt", action="store_true")
    benchmark = Benchmark(__doc__, parser)
    run = run_tdt if benchmark.options.tdt else run_rnnt
    suited = [name for name in WORKLOADS if name.startswith("gpu") == (benchmark.device.type == "cuda")]
    for workload in benchmark.options.workloads or suited:
        run(benchmark, workload)


if __name__ == "__main__":
    main()
