"""Times a joiner (add, tanh, linear 512 -> 500) and its loss, forward and backward, on LibriSpeech's sizes.

The peers are a plain joiner with torchaudio's loss and, if it is installed, fast_rnnt's pruned loss. With --tdt,
the peer is a plain joiner with our TDT loss.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from harness.measuring import DTYPES, Benchmark, Result, Work, librispeech_batch, optional, require_close
from loss import DURATIONS, SIGMA
from torch import Tensor
from torch.nn.functional import linear

from asr_app.loss import joiner_ops, joiner_rnnt_loss, joiner_tdt_loss, pruned_rnnt_loss, rnnt_loss, tdt_loss
from asr_app.loss.joiner import SKIP_BELOW
from asr_app.native.rnnt import Arcs

WIDTH, VOCABULARY, PRUNE_RANGE = 512, 500, 5


class Problem:
    def __init__(self, frames: Tensor, tokens: Tensor, device: torch.device, durations: int = 0) -> None:
        batch, shapes = len(frames), (int(frames.max()), int(tokens.max()) + 1)
        output = torch.nn.Linear(WIDTH, VOCABULARY + durations, device=device)
        self.inputs = [*(torch.randn(batch, size, WIDTH, device=device) for size in shapes), output.weight, output.bias]
        self.simple = [torch.randn(batch, size, VOCABULARY, device=device) for size in shapes]
        self.targets = torch.randint(1, VOCABULARY, (batch, shapes[1] - 1), dtype=torch.int32, device=device)
        self.lengths = (frames, tokens)
        self.device_lengths = (frames.to(device), tokens.to(device))

    def plain(self, loss: Callable[..., Tensor], *x: Tensor) -> Tensor:
        logits = linear((x[0][:, :, None] + x[1][:, None]).tanh_(), x[2], x[3])
        return loss(logits, self.targets, *self.device_lengths, blank=0, reduction="sum")

    def fused(self, *x: Tensor, skip_below: float = SKIP_BELOW) -> Tensor:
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


def products_alone(problem: Problem, dtype: torch.dtype) -> Work:
    """The fused loss's matrix products, tile by tile: one for every cell, and three more for those not skipped."""
    inputs = [tensor.detach().to(dtype) for tensor in problem.inputs]
    options = (0, False, dtype, SKIP_BELOW, *Arcs([]), None, 0)
    exits = joiner_ops.joiner_costs(*inputs, problem.targets, *problem.lengths, *options)[5]
    cells, live = len(exits), int((exits.sum(1) > SKIP_BELOW).sum())
    weight = joiner_ops.pad_classes(inputs[2])
    size, product = joiner_ops.tile_cells(weight), torch.empty_like(weight)
    hidden, logits, buffer = (weight.new_empty((size, n)).normal_() for n in (WIDTH, len(weight), WIDTH))

    def work() -> None:
        for start in range(0, cells, size):
            torch.mm(hidden[: cells - start], weight.T, out=logits[: cells - start])
        for start in range(0, live, size):
            tile = slice(live - start)
            torch.mm(hidden[tile], weight.T, out=logits[tile])
            torch.mm(logits[tile], weight, out=buffer[tile])
            torch.mm(logits[tile].T, hidden[tile], out=product)

    return work


def compare(benchmark: Benchmark, sizes: tuple[Tensor, Tensor], dtypes: Sequence[str]) -> None:
    problem = Problem(*sizes, benchmark.device)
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
        work = prepared(problem.fused, problem.inputs, DTYPES[dtype])
        require_close(f"fused {dtype}", work(), truth, limit)
        works = {f"{dtype} products alone": products_alone(problem, DTYPES[dtype]), f"fused {dtype}": work}
        products, fused = benchmark.race("joiner", works).values()
        benchmark.report(fused, [*plain, benchmark.report(products)])

    inputs, works = [*problem.inputs, *problem.simple], {}
    pruned_truth = prepared(problem.pruned, inputs, torch.float64)()[0]
    if not pruned_truth[1] >= truth[0]:
        raise SystemExit("the pruned loss is wrong: it is below the exact one")
    if fast_rnnt := optional("fast_rnnt"):
        work = prepared(partial(problem.peers_pruned, fast_rnnt), inputs, torch.float32)
        require_close("fast_rnnt", list(work()[0]), list(pruned_truth), 2e-2)  # The two bands differ slightly.
        works["fast_rnnt pruned fp32"] = work
    for dtype in dtypes:
        work = prepared(problem.pruned, inputs, DTYPES[dtype])
        require_close(f"pruned {dtype}", list(work()[0]), list(pruned_truth), 1e-2)
        works[f"pruned {dtype}"] = work
    for name, result in benchmark.race("joiner", works).items():
        benchmark.report(result, plain)
        if name.startswith("fast_rnnt"):
            plain.append(result)


def compare_tdt(benchmark: Benchmark, sizes: tuple[Tensor, Tensor], dtypes: Sequence[str]) -> None:
    problem = Problem(*sizes, benchmark.device, len(DURATIONS))

    def fused(*x: Any, **options: Any) -> Tensor:
        tensors = (*x, problem.targets, *problem.lengths)
        return joiner_tdt_loss(*tensors, durations=DURATIONS, blank=0, sigma=SIGMA, reduction="sum", **options)

    unfused = partial(problem.plain, partial(tdt_loss, durations=DURATIONS, sigma=SIGMA))
    truth = prepared(partial(fused, skip_below=0), problem.inputs, torch.float64)()
    for name in dtypes:
        losses: dict[str, Any] = {f"plain joiner, asr_app {name}": unfused, f"fused {name}": fused}
        works = {label: prepared(loss, problem.inputs, DTYPES[name]) for label, loss in losses.items()}
        for label, work in works.items():
            require_close(label, work(), truth, max(4 * torch.finfo(DTYPES[name]).eps, 1e-5))
        plain, result = benchmark.race("joiner", works).values()
        share = f"1/{plain.mebibytes / max(result.mebibytes, 1):.0f} of its memory"
        benchmark.report(result, [benchmark.report(plain)], share)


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
    parser.add_argument("--utterances", type=int, help="by default 8 on a CPU, and 30 on a GPU")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--tdt", action="store_true")
    kind.add_argument("--scale", action="store_true", help="show how time and memory grow with the cells")
    benchmark = Benchmark(__doc__, parser)
    options = benchmark.options
    sizes = librispeech_batch(options.utterances or (8 if benchmark.device.type == "cpu" else 30))
    if options.scale:
        scale(benchmark)
    elif options.tdt:
        compare_tdt(benchmark, sizes, options.dtypes)
    else:
        compare(benchmark, sizes, options.dtypes)


if __name__ == "__main__":
    main()
