"""Times the steps of a real `train` run: experiment=librispeech_100, on noise of LibriSpeech's lengths.

The peer is the same run with a plain joiner and torchaudio's loss. On a GPU, it also gives the share of a step in which
a kernel is running. Further arguments are overrides, such as `model=small batch.max_seconds=60` for a CPU.
"""

import argparse
import json
import math
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import soundfile
import torch
from benchmark_step import torchaudio_costs
from benchmarking import LIBRISPEECH_SIZES, Benchmark, Result, Stopwatch
from lightning.pytorch import Callback
from torch.profiler import ProfilerActivity, profile

import asr_app

WARM_UP, TIMED, PROFILED = 4, 10, 3  # Steps.
PIECES = 500


class Timed(Exception):
    """Ends a run before its validation."""


class Timer(Callback):
    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        step, device = module.progress.step, module.device
        if module.verdict is None:
            return
        if step == WARM_UP:
            if device.type == "cuda":
                torch.cuda.reset_peak_memory_stats(device)
            self._watch = Stopwatch(device)
        elif step == WARM_UP + TIMED:
            self._seconds = self._watch.seconds() / TIMED
            if device.type == "cpu":
                raise Timed(self._seconds, math.nan, "")
            self._profile = profile(activities=[ProfilerActivity.CUDA])
            self._profile.start()
            self._watch = Stopwatch(device)
        elif step == WARM_UP + TIMED + PROFILED:
            seconds = self._watch.seconds()
            self._profile.stop()
            kernels = [event for event in self._profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
            busy = sum(event.time_range.elapsed_us() for event in kernels) / 1e6 / seconds
            memory = torch.cuda.max_memory_allocated(device) / 2**20
            raise Timed(self._seconds, memory, f"the card is busy {busy:.0%} of the time, under the profiler")


def write_corpus(folder: Path) -> Path:
    """Each word is one of the 500 pieces. Rows share their audio, and are enough for every step to be in one epoch."""
    random, rows = np.random.default_rng(0), []
    for number, (frames, tokens) in enumerate(LIBRISPEECH_SIZES):
        soundfile.write(folder / f"{number}.flac", random.normal(0, 0.1, frames * 640), 16000)
        for copy in range(150):
            text = " ".join(f"w{word}" for word in random.integers(PIECES - 2, size=tokens))
            rows.append(json.dumps({"id": f"{number}-{copy}", "audio_filepath": f"{number}.flac", "text": text}))
    (folder / "train.jsonl").write_text("\n".join(rows))
    return folder / "train.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--compile", action="store_true", help="also time trainer.compile=true")
    benchmark = Benchmark(__doc__, parser)
    with tempfile.TemporaryDirectory() as scratch:
        manifest = write_corpus(Path(scratch))
        common = ["experiment=librispeech_100", "data=files", f"data.train={manifest}", "tokenizer.kind=word"]
        common += [f"trainer.accelerator={benchmark.device.type}", "+callbacks.timer._target_=__main__.Timer"]

        def measure(name: str, override: str, against: list[Result], peer: bool = False) -> Result:
            exact = mock.patch("asr_app.training.step.objective._exact_costs", lambda *a: torchaudio_costs(*a[:4]))
            try:
                with exact if peer else nullcontext():
                    asr_app.fit(*common, *benchmark.options.overrides, override, f"run_dir={scratch}/{name}")
            except Timed as timed:
                seconds, memory, note = timed.args
                return benchmark.report(Result("training step", name, 1000 * seconds, memory), against, note)
            raise SystemExit("the run ended before its steps were timed")

        peers = [measure("torchaudio", "loss=fused", [], peer=True)]
        fused = measure("fused", "loss=fused", peers)
        measure("pruned", "loss=pruned", peers)
        if benchmark.options.compile:
            measure("fused, compiled", "trainer.compile=true", [*peers, fused])


if __name__ == "__main__":
    main()
