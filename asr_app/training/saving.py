"""When checkpoints are written: at the start, after each validation, by the clock, and on a signal."""

import logging
import math
import signal
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from asr_app.training.module import TransducerModule
from asr_app.training.run_folder import RunFolder

log = logging.getLogger(__name__)

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Saving(Callback):
    def __init__(self, module: TransducerModule, folder: RunFolder) -> None:
        self._module, self._folder = module, folder
        self._saved_at = time.monotonic()
        self._signal = 0

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        # These replace Lightning's handlers, which exit with status 0 and let ranks stop at different steps.
        for number in _SIGNALS:
            self._folder.callback(signal.signal, number, signal.signal(number, self._note_signal))
        if self._module.progress.step == 0:
            self._save_last(trainer)

    def _note_signal(self, number: int, _frame: Any) -> None:
        self._signal = number

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self._module.verdict is None:
            return
        number = self._signal
        if trainer.world_size > 1:  # A signal may reach only some ranks.
            seen = torch.tensor(number, device=self._module.device)
            number = int(trainer.strategy.reduce(seen, reduce_op="max"))
        if number or time.monotonic() - self._saved_at > 60 * self._module.recipe.trainer.checkpoint_minutes:
            self._save_last(trainer)
        if number:
            name, step = signal.Signals(number).name, self._module.progress.step
            log.info(
                "Stopped by %s after step %d. To resume, run it again with run_dir=%s", name, step, self._folder.path
            )
            trainer.strategy.barrier()
            raise SystemExit(128 + number)

    def on_validation_end(self, trainer: Trainer, _: Any) -> None:
        progress, validation = self._module.progress, self._module.validation
        assert validation is not None
        result = [validation.scores.words.rate, validation.loss if math.isfinite(validation.loss) else math.inf]
        if progress.best is None or result < progress.best:
            progress.best = result
            if trainer.is_global_zero:  # First, so that `last` never speaks of a `best` that was not written.
                self._folder.save_best(self._module.checkpoint())
        self._save_last(trainer)

    def _save_last(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            self._folder.save_last(self._module.checkpoint())
        self._saved_at = time.monotonic()
