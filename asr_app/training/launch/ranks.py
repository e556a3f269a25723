"""What ranks do together: share results, and end."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from asr_app.errors import UserError

T = TypeVar("T")


def once(trainer: Trainer, work: Callable[[], T], for_others: Callable[[T], T]) -> T:
    """Does `work` on rank 0. The other ranks get its error, or what `for_others` makes of its result."""
    own: Any = None
    message: T | UserError | None = None
    if trainer.is_global_zero:
        try:
            own = work()
            message = for_others(own)
        except UserError as error:
            message = error
    received: Any = trainer.strategy.broadcast(message)
    if isinstance(received, UserError):
        raise received
    return own if trainer.is_global_zero else received


def sum_over_ranks(trainer: Trainer, values: torch.Tensor) -> torch.Tensor:
    return trainer.strategy.reduce(values, reduce_op="sum")


@contextmanager
def ending_together(trainer: Trainer) -> Iterator[None]:
    """Parts the ranks at the end of the block. After an error, this rank's exit does not wait for the others.

    At exit, Lightning closes an NCCL group, which can block for as long as another rank is inside a collective. A
    failed rank would then look alive to its launcher.
    """
    try:
        yield
    except BaseException as error:
        if trainer.world_size > 1:
            status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
            atexit.register(_exit_now, status)  # Runs before Lightning's, and after the error has been printed.
        raise
    if isinstance(trainer.strategy, DDPStrategy):
        trainer.strategy.barrier()
        torch.distributed.destroy_process_group()


def _exit_now(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def die_with_parent() -> None:
    """For ranks that the first rank started. It watches them, but nothing else watches it."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
