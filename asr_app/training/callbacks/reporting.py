"""The progress display, the line for each validation, and sample transcripts."""

import logging
import math
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from asr_app.progress import ShowProgress
from asr_app.training.step.running_metrics import StepTally

log = logging.getLogger(__name__)


class Reporting(Callback):
    """Only rank 0 has one."""

    def __init__(self, show: ShowProgress, max_steps: int | None) -> None:
        self._show, self._max_steps = show, max_steps or math.inf
        self._tally = StepTally()
        self.training_loss = math.nan  # Between the two newest validations.

    def on_train_start(self, *_: Any) -> None:
        self._tally = StepTally()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if (verdict := module.verdict) is None:
            return
        self._tally.add(verdict)
        progress, done = module.progress, module.data.steps_done  # That is 0 again once an epoch has ended.
        left = min(module.data.steps_left, self._max_steps - progress.step) if done else 0
        self._show(f"Epoch {progress.epochs_begun}, loss {verdict.loss:.3f}", done, done + left)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        result, progress, tally = module.result, module.progress, self._tally
        if isinstance(trainer.logger, TensorBoardLogger):
            decode = module.origin.tokenizer.decode
            text = "\n\n".join(f"    ref: {reference}\n    hyp: {decode(found)}" for reference, found in result.samples)
            trainer.logger.experiment.add_text("valid/samples", text, progress.step)
        skips = f", {progress.skips} steps skipped so far" if progress.skips else ""
        training = f"training loss {tally.loss:.3f}, " if tally.accepted else ""
        log.info(
            f"Epoch {progress.epochs_begun}, step {progress.step}: {training}validation loss {result.loss:.3f}, "
            f"WER {100 * result.scores.words.rate:.2f}% ({tally.seconds:.0f} s{skips})"
        )
        self.training_loss, self._tally = tally.loss, StepTally()
