"""Times a joiner (add, tanh, linear 512 -> 500) and its loss, forward and backward, on LibriSpeech's sizes.

The peers are a plain joiner with torchaudio's loss and, if it is installed, fast_rnnt's pruned loss.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from benchmarking import DTYPES, Benchmark, Result, librispeech_batch, optional, require_close
from torch import Tensor
from torch.nn.functional import linear

from asr_app.loss import joiner_rnnt_loss, pruned_rnnt_loss, rnnt_loss

WIDTH, VOCABULARY, PRUNE_RANGE = 512, 500, 5


class Problem:
    def __init__(self, frames: Tensor, tokens: Tensor, device: torch.device) -> None:
        batch, shapes = len(frames), (int(frames.max()), int(tokens.max()) + 1)
        output = torch.nn.Linear(WIDTH, VOCABULARY, device=device)
        self.inputs = [*(torch.randn(batch, size, WIDTH, device=device) for size in shapes), output.weight, output.bias]
        self.simple = [torch.randn(batch, size, VOCABULARY, device=device) for size in shapes]
        self.targets = torch.randint(1, VOCABULARY, (batch, shapes[1] - 1), dtype=torch.int32, device=device)
        self.lengths = (frames, tokens)
        self.device_lengths = (frames.to(device), tokens.to(device))

    def plain(self, loss: Callable[..., Tensor], *x: Tensor) -> Tensor:
        logits = linear((x[0][:, :, None] + x[1][:, None]).tanh_(), x[2], x[3])
        return loss(logits, self.targets, *self.device_lengths, blank=0, reduction="sum")

    def fused(self, *x: Tensor, skip_below: float = 1e-8) -> Tensor:
        return joiner_rnnt_loss(
            x[0], x[1], x[2], x[3], self.targets, *self.lengths, blank=0, reduction="sum", skip_below=skip_below
        )

    def pruned(self, *x: Any) -> Tensor:
        arguments: list[Any] = [*x, self.targets, *self.lengths]
        return torch.stack(pruned_rnnt_loss(*arguments, blank=0, reduction="sum", prune_range=PRUNE_RANGE))

    def peers_pruned(self, fast_rnnt: Any, *x: Tensor) -> Tensor:
        frames, tokens = (lengths.long() for lengths in self.device_lengths)
        boundary, targets = torch.stack([0 * tokens, 0 * frames, tokens, frames], dim=1), self.targets.long()
        simple, exits = fast_rnnt.rnnt_loss_simple(x[5], x[4], targets, 0, boundary, reduction="sum", return_grad=True)
        ranges = fast_rnnt.get_rnnt_prune_ranges(*exits, boundary, PRUNE_RANGE)
        encoder_out, predictor_out = fast_rnnt.do_rnnt_pruning(x[0], x[1], ranges)
        logits = linear((encoder_out + predictor_out).tanh_(), x[2], x[3])
        return torch.stack([simple, fast_rnnt.rnnt_loss_pruned(logits, targets, ranges, 0, boundary, reduction="sum")])


def prepared(loss: Callable[..., Tensor], inputs: Sequence[Tensor], dtype: torch.dtype) -> Callable[[], list[Tensor]]:
    """Returns a function that gives the cost and its gradients."""
    leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]

    def work() -> list[Tensor]:
        cost = loss(*leaves)
        return [cost.detach(), *torch.autograd.grad(cost.sum(), leaves)]

    return work


def compare(benchmark: Benchmark, dtypes: Sequence[str]) -> None:
    problem = Problem(*librispeech_batch(benchmark.device), benchmark.device)
    truth = prepared(partial(problem.fused, skip_below=0), problem.inputs, torch.float64)()

    def measure(name: str, loss: Callable[..., Tensor], dtype: str, limit: float, against: Sequence[Result]) -> Result:
        work = prepared(loss, problem.inputs, DTYPES[dtype])
        require_close(name, work(), truth, limit)
        return benchmark.measure("joiner", name, work, against)

    plain = []
    if torchaudio := optional("torchaudio"):
        dtype = "fp32" if benchmark.device.type == "cpu" else "fp16"
        peer = partial(problem.plain, lambda *a, **k: torchaudio.functional.rnnt_loss(*a, **k).float())
        # torchaudio returns an fp16 cost for fp16 logits, and rounds its gradient as coarsely.
        plain.append(measure(f"plain joiner, torchaudio {dtype}", peer, dtype, 1e-2 if dtype == "fp32" else 0.5, []))
    for dtype in dtypes:
        limit = max(4 * torch.finfo(DTYPES[dtype]).eps, 1e-5)
        measure(
            f"plain joiner, asr_app {dtype}",
            partial(problem.plain, partial(rnnt_loss, inplace=True)),
            dtype,
            limit,
            plain,
        )
        measure(f"fused {dtype}", problem.fused, dtype, limit, plain)

    inputs, peers = [*problem.inputs, *problem.simple], list(plain)
    pruned_truth = prepared(problem.pruned, inputs, torch.float64)()[0]
    if not pruned_truth[1] >= truth[0]:
        raise SystemExit("the pruned loss is wrong: it is below the exact one")
    if fast_rnnt := optional("fast_rnnt"):
        work = prepared(partial(problem.peers_pruned, fast_rnnt), inputs, torch.float32)
        require_close("fast_rnnt", list(work()[0]), list(pruned_truth), 2e-2)  # The two bands differ slightly.
        peers.append(benchmark.measure("joiner", "fast_rnnt pruned fp32", work, plain))
    for dtype in dtypes:
        work = prepared(problem.pruned, inputs, DTYPES[dtype])
        require_close(f"pruned {dtype}", list(work()[0]), list(pruned_truth), 1e-2)
        benchmark.measure("joiner", f"pruned {dtype}", work, peers)


def scale(benchmark: Benchmark) -> None:
    """One utterance, then one with five times the frames and twice the columns."""
    sizes = {"30,000 cells": (300, 99), "300,000 cells": (1500, 199)}
    problems = {name: Problem(torch.tensor([t]), torch.tensor([u]), benchmark.device) for name, (t, u) in sizes.items()}
    for kind in ("fused", "pruned"):
        results: list[Result] = []
        for name, problem in problems.items():
            inputs = problem.inputs + (problem.simple if kind == "pruned" else [])
            work = prepared(getattr(problem, kind), inputs, torch.float32)
            work()
            results.append(benchmark.measure(name, f"{kind} fp32", work, results))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--dtypes", nargs="+", choices=list(DTYPES), default=["fp32", "bf16"])
    benchmark = Benchmark(__doc__, parser)
    compare(benchmark, benchmark.options.dtypes)
    scale(benchmark)


if __name__ == "__main__":
    main()
