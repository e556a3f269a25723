"""The benchmarks' common options, timing, peak memory and table."""

import argparse
import ctypes
import gc
import importlib
import json
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr_app.native import backend

Work = Callable[[], Any]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# A turn is long enough for most of its runs to be warm. Works that are quick take more turns.
_SECONDS_A_TURN, _MOST_RUNS_A_TURN = 0.5, 50
_FEWEST_TURNS, _MOST_TURNS = 3, 30
_SECONDS_A_RACE = 3

# Encoder frames and tokens (500 BPE pieces) of LibriSpeech utterances: the first rows of the table in
# github.com/csukuangfj/transducer-loss-benchmarking (Apache-2.0).
LIBRISPEECH_SIZES = [
    (433, 101), (288, 73), (325, 92), (342, 83), (381, 77), (360, 73), (419, 73), (396, 77), (323, 59), (133, 32),
    (320, 70), (326, 87), (361, 72), (312, 76), (354, 80), (282, 67), (370, 76), (393, 89), (335, 93), (354, 93),
    (236, 32), (185, 53), (336, 82), (283, 78), (347, 67), (76, 18), (327, 70), (54, 18), (80, 19), (437, 64),
]  # fmt: skip


def librispeech_batch(utterances: int) -> tuple[Tensor, Tensor]:
    """Frame and token counts."""
    frames, tokens = torch.tensor(LIBRISPEECH_SIZES[:utterances], dtype=torch.int32).T
    return frames.contiguous(), tokens.contiguous()


@dataclass(frozen=True)
class Result:
    workload: str
    name: str
    milliseconds: float
    mebibytes: float


class Stopwatch:
    """Starts when it is made. On a GPU it reads CUDA events, so it times the card's work and not only its launch."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        if self._stream is not None:
            self._stream.synchronize()
            self._event = self._stream.record_event(torch.cuda.Event(enable_timing=True))
        self._began = time.perf_counter()

    def seconds(self) -> float:
        if self._stream is None:
            return time.perf_counter() - self._began
        end = self._stream.record_event(torch.cuda.Event(enable_timing=True))
        end.synchronize()
        return self._event.elapsed_time(end) / 1000


class Benchmark:
    """Parses the common options, prints the machine, and then a Markdown table a row at a time."""

    def __init__(self, description: str | None, parser: argparse.ArgumentParser | None = None) -> None:
        parser = parser or argparse.ArgumentParser()
        parser.description = description
        parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
        parser.add_argument("--json", type=Path, help="also write the results here")
        parser.add_argument("--vector-path", choices=backend.vector_paths(), help="the CPU kernels, if not the best")
        self.options = parser.parse_args()
        if path := self.options.vector_path:
            vars(backend)["vector_paths"] = lambda: (path,)
        self.device: torch.device = self.options.device
        self._results: list[Result] = []
        torch.manual_seed(0)
        self.machine = _describe(self.device)
        print(self.machine, end="\n\n")
        print("| Workload | Implementation | Time, ms | Peak memory, MiB | Ratios |\n|---|---|--:|--:|---|")

    def measure(self, workload: str, name: str, work: Work, against: Sequence[Result] = ()) -> Result:
        """The median time of at least 3 runs, and the peak memory that a run adds. Check and warm up `work` first."""
        return self.report(self.race(workload, {name: work})[name], against)

    def race(self, workload: str, works: Mapping[str, Work]) -> dict[str, Result]:
        """As `measure`, without the report. The works take turns, so that a machine's slow spells fall on them all."""
        mebibytes = {name: self._added_bytes(work) / 2**20 for name, work in works.items()}
        times: dict[str, list[float]] = {name: [] for name in works}
        for turn in range(_MOST_TURNS):
            if turn >= _FEWEST_TURNS and sum(map(sum, times.values())) > _SECONDS_A_RACE:
                break
            for name, work in works.items():
                spent = 0.0
                for _ in range(_MOST_RUNS_A_TURN):
                    watch = Stopwatch(self.device)
                    work()
                    times[name].append(watch.seconds())
                    spent += times[name][-1]
                    if spent > _SECONDS_A_TURN:
                        break
        return {name: Result(workload, name, 1000 * statistics.median(times[name]), mebibytes[name]) for name in works}

    def report(self, result: Result, against: Sequence[Result] = (), *notes: str) -> Result:
        ratios = "; ".join(filter(None, [*(_compare(result, peer) for peer in against), *notes]))
        figures = f"{result.milliseconds:,.{2 + (result.milliseconds < 1)}f} | {result.mebibytes:,.1f}"
        print(f"| {result.workload} | {result.name} | {figures} | {ratios} |", flush=True)
        self._results.append(result)
        if self.options.json:
            self.options.json.write_text(
                json.dumps({"machine": self.machine, "results": list(map(asdict, self._results))})
            )
        return result

    def _added_bytes(self, work: Work) -> float:
        gc.collect()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        reset_peak(self.device)
        before = peak_bytes(self.device)
        work()
        return max(peak_bytes(self.device) - before, 0)


def reset_peak(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif platform.system() == "Linux":
        Path("/proc/self/clear_refs").write_text("5")


def peak_bytes(device: torch.device) -> float:
    """Of tensors on a GPU. On a CPU, of the process's resident pages, which only Linux lets us reset."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if platform.system() != "Linux":
        return float("nan")
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _compare(result: Result, peer: Result) -> str:
    speed = peer.milliseconds / result.milliseconds
    if peer.name.endswith(("floor", "alone")) or peer.workload != result.workload:
        return f"{1 / speed:.2f}x the time of {peer.name if peer.workload == result.workload else peer.workload}"
    return f"{speed:.{1 + (speed < 2)}f}x as fast as {peer.name}"


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        processor = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
        hardware = f"{processor}, {torch.get_num_threads()} threads, {backend.vector_paths()[0]}"
    peers = (f"{name} {_version(name)}" for name in ("torchaudio", "transformers", "fast_rnnt"))
    return f"{hardware}; torch {torch.__version__}, {', '.join(peers)}"


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"


def optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):
        return None


def require_close(name: str, found: Sequence[Tensor], expected: Sequence[Tensor], limit: float) -> None:
    """Ends the benchmark unless each tensor's error, as a norm over the norm, is within `limit`."""
    for result, truth in zip(found, expected, strict=True):
        error = float((result.detach().to(truth.dtype) - truth.detach()).norm() / truth.detach().norm())
        if not error <= limit:
            raise SystemExit(f"{name} is wrong: its error is {error:.2g}, and the limit is {limit:.2g}")
