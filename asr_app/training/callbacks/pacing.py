"""When a run validates and when it ends, by its own `Progress`, so that a resumed run does as an unbroken one."""

import sys
from typing import Any

from lightning.pytorch import Callback

from asr_app.training.config import TrainerConfig
from asr_app.training.launch.lightning_private import set_counters, skip_sigterm_broadcast, validate_now


class Pacing(Callback):
    """The one place that sets Lightning's counters and intervals. It must come after the user's callbacks."""

    def __init__(self, config: TrainerConfig, callbacks_digest: str) -> None:
        self._config, self._digest = config, callbacks_digest

    def prepare(self, trainer: Any, module: Any) -> None:
        """Call before `fit`."""
        progress, data = module.progress, module.data
        module.run_length = self._config.max_epochs, self._config.max_steps
        data.trainer = trainer
        data.train_limit, data.valid_limit = self._config.limit_train_batches, self._config.limit_val_batches
        if data.end_epoch_if_done():  # It was stored by format 1, or with a higher limit.
            progress.validation_due = progress.validated_step != progress.step
        set_counters(trainer, progress.epoch, progress.step)
        skip_sigterm_broadcast(trainer)  # Signals travel with the guard's sums.

    def catch_up(self, trainer: Any, module: Any) -> None:
        """Runs a validation that a stopped run still owes."""
        if module.progress.validation_due or self._config.has_run_its_length(module.progress):
            validate_now(trainer)

    def finish_abrupt_stop(self, trainer: Any, module: Any) -> bool:
        """Whether a callback ended the run between two epochs, where no validation follows. If so, it gets its last."""
        progress = module.progress
        if self._config.is_finished(progress):
            return False
        progress.stopped_by = self._digest
        if progress.validated_step != progress.step:
            validate_now(trainer)
        return True

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any) -> None:
        trainer.val_check_batch, trainer.log_every_n_steps = sys.maxsize, self._config.log_every_n_steps
        interval, step, data = self._config.val_check_interval, module.progress.step + 1, module.data
        if isinstance(interval, int):
            batches = self._config.accumulate_grad_batches
            self._due = step * batches // interval > (step - 1) * batches // interval
        else:  # Evenly, and always at the epoch's end.
            done, parts = data.steps_done, round(1 / interval)
            self._due = (done + 1) * parts // (done + data.steps_left) > done * parts // (done + data.steps_left)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if module.verdict is not None:
            module.progress.validation_due = self._due
            if self._due or self._config.has_run_its_length(module.progress):
                trainer.val_check_batch = trainer.log_every_n_steps = 1

    def on_validation_start(self, trainer: Any, _: Any) -> None:
        self._was_stopping = trainer.should_stop

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        progress = module.progress
        if self._was_stopping or (trainer.should_stop and progress.validation_due):
            progress.stopped_by = self._digest
        progress.validated_step, progress.validation_due = progress.step, False
        trainer.should_stop = self._config.is_finished(progress)
