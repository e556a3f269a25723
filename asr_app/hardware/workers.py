"""Processes that work beside the main one."""

import functools
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import DataLoader

from asr_app.hardware.devices import usable_cores

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_WORKERS = 32
_FEWEST_FOR_PROCESSES = 100  # Calls. Starting them costs as much as some dozens.
_CALLS_A_TASK, _CALLS_QUEUED = 16, 2048


def in_parallel(function: Callable[[int], T], count: int) -> Generator[T, None, None]:
    """Its results for 0 to `count`, in order. Threads share the interpreter's lock, so much work goes to forks."""
    workers = min(usable_cores(), _MOST_WORKERS)
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if can_fork and workers > 1 and count >= _FEWEST_FOR_PROCESSES:
        places: Any = range(count)
        for results in DataLoader(
            places,
            min(_CALLS_A_TASK, -(-count // (8 * workers))),
            num_workers=workers,
            collate_fn=lambda some: list(map(function, some)),
            worker_init_fn=start_worker,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # Or it would draw from the caller's.
        ):
            yield from results
        return
    pool = ThreadPoolExecutor(workers)
    try:
        for first in range(0, count, _CALLS_QUEUED):
            yield from pool.map(function, range(first, min(first + _CALLS_QUEUED, count)))
    finally:
        pool.shutdown(cancel_futures=True)


def start_worker(_worker: int) -> None:
    """The `worker_init_fn` of every loader."""
    _obey_parent()
    ForkingPickler.register(Tensor, _share_or_copy)


def _obey_parent() -> None:
    """Terminals and schedulers signal every process of a job. Workers must live until the trainer has saved."""
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):  # macOS cannot tell who sent a signal.
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def exit_when_told() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=exit_when_told, daemon=True).start()


def _share_or_copy(tensor: Tensor) -> Any:
    """With no room in shared memory, torch would drop the batch in the worker, and the loader would wait for ever."""
    try:
        tensor.share_memory_()
    except RuntimeError:
        ForkingPickler.register(Tensor, _copy)  # For good, as each failure leaks a file descriptor.
        return _copy(tensor)
    return reduce_tensor(tensor)


def _copy(tensor: Tensor) -> Any:
    return _receive_copy, (pickle.dumps(tensor),)


def _receive_copy(pickled: bytes) -> Tensor:
    _warn_of_copies()
    return pickle.loads(pickled)


@functools.cache
def _warn_of_copies() -> None:
    log.warning(
        "Shared memory (/dev/shm) is full, so the loader's workers send their batches through a pipe, which is slower. "
        "Give a container more, as with `docker run --shm-size 8g`."
    )
