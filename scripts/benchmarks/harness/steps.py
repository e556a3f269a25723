"""Times the steps of a training run, in a process of its own so that its memory is its own."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from lightning.pytorch import Callback
from torch.profiler import ProfilerActivity, profile

from harness.measuring import Result, Stopwatch, peak_bytes, reset_peak

PROFILED = 3  # Steps after the timed ones, on a GPU.


class Timed(Exception):
    """Ends a run before its validation. It holds a step's seconds, the peak in bytes, and a note."""


class StepTimer(Callback):
    """Outside Lightning, call `after_step`."""

    def __init__(self, steps: int) -> None:
        self._warm_up = -(-steps // 3)
        self._steps = steps
        self._last_step = 0

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if trainer.global_step > self._last_step:  # Otherwise the step has more batches to come.
            self._last_step = trainer.global_step
            self.after_step(trainer.global_step, module.device)

    def after_step(self, step: int, device: torch.device) -> None:
        timed = step - self._warm_up
        if timed == 0:
            reset_peak(device)
            self._watch = Stopwatch(device)
        elif timed == self._steps:
            self._seconds = self._watch.seconds() / self._steps
            if device.type == "cpu":
                raise Timed(self._seconds, peak_bytes(device), "")
            self._profile = profile(activities=[ProfilerActivity.CUDA])
            self._profile.start()
            self._watch = Stopwatch(device)
        elif timed == self._steps + PROFILED:
            seconds = self._watch.seconds()
            self._profile.stop()
            kernels = [event for event in self._profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
            busy = sum(event.time_range.elapsed_us() for event in kernels) / 1e6 / seconds
            note = f"the card is busy {busy:.0%} of the time, under the profiler"
            raise Timed(self._seconds, peak_bytes(device), note)


def time_steps(workload: str, name: str, train: Callable[[], Any]) -> tuple[Result, str]:
    """Runs `train`, which a `StepTimer` must end. The memory is the run's whole peak, weights included."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            pool.submit(train).result()
        except Timed as timed:
            seconds, peak, note = timed.args
            return Result(workload, name, 1000 * seconds, peak / 2**20), note
    raise SystemExit("the run ended before its steps were timed")
