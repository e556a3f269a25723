"""When checkpoints are written: at the start, after each validation, by the clock, and on a signal."""

import logging
import math
import signal
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from asr_app.training.callbacks.pacing import Pacing
from asr_app.training.callbacks.run_state import RunState
from asr_app.training.launch.signals import Signals
from asr_app.training.state.folder import RunFolder

log = logging.getLogger(__name__)


class Saving(Callback):
    """It must be the last callback, to store what the others have made of a step or a validation."""

    def __init__(self, folder: RunFolder, state: RunState, pacing: Pacing, signals: Signals, minutes: float) -> None:
        self._folder, self._state, self._pacing, self._signals = folder, state, pacing, signals
        self._seconds, self._saved_at = 60 * minutes, time.monotonic()
        self._halting = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._signals.defer()
        if module.progress.step == 0:
            self._save_last(trainer, module)
        self._pacing.catch_up(trainer, module)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if self._halting:
            self._stop_if_told(trainer, module)

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.on_train_epoch_start(trainer, module)

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, _: Any) -> None:
        module.guard.wants_halt = bool(self._signals.number)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.verdict is None:
            return
        # The stop comes at the next hook, once the step's point is on the curves.
        self._halting = module.verdict.halt or (trainer.world_size == 1 and bool(self._signals.number))
        if time.monotonic() - self._saved_at > self._seconds:
            self._save_last(trainer, module)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._stop_if_told(trainer, trainer.lightning_module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        progress, scores, loss = module.progress, module.result.scores, module.result.loss
        if progress.best_wer is not None and progress.best_utterances != scores.sentences:
            log.info("Validation now takes %d utterances, so the best model is chosen anew.", scores.sentences)
            progress.best_wer = None
        progress.best_utterances = scores.sentences
        result = scores.words.rate, loss if math.isfinite(loss) else math.inf
        if progress.best_wer is None or result < (progress.best_wer, progress.best_loss):
            progress.best_wer, progress.best_loss = result
            if trainer.is_global_zero:  # First, so that `last` never speaks of a `best` that was not written.
                self._folder.save_best(module.checkpoint())
        self._stop_if_told(trainer, module)
        self._save_last(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if self._pacing.finish_abrupt_stop(trainer, module):
            self._save_last(trainer, module)

    def _stop_if_told(self, trainer: Trainer, module: Any) -> None:
        number = self._signals.number
        if trainer.world_size > 1:  # A signal may reach only some ranks.
            number = int(trainer.strategy.reduce(torch.full((), number, device=module.device), reduce_op="max"))
        if number:
            self._save_last(trainer, module)
            name, step = signal.Signals(number).name, module.progress.step
            log.info(f"Stopped by {name} after step {step}. To resume, run it again with run_dir={self._folder.path}")
            trainer.strategy.barrier()
            raise SystemExit(128 + number)

    def _save_last(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            self._folder.save_last(self._state.gather(trainer, module))
        self._saved_at = time.monotonic()
