"""Every private name and inner loop of Lightning that the package uses. pyproject.toml bounds its version."""

import sys
from typing import Any

from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.loggers.csv_logs import ExperimentWriter
from lightning.pytorch.plugins.environments import SLURMEnvironment


def set_counters(trainer: Any, epoch: int, step: int) -> None:
    """Before `fit`, so that `current_epoch` and `global_step` go on from there."""
    epochs, loop = trainer.fit_loop.epoch_progress.current, trainer.fit_loop.epoch_loop
    epochs.ready = epochs.started = epochs.processed = epochs.completed = epoch
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop._batches_that_stepped = step


def skip_sigterm_broadcast(trainer: Any) -> None:
    """Lightning tells the other ranks of a signal in each batch, for which the host waits twice."""
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None


def validate_now(trainer: Any) -> None:
    """Within `fit`. Lightning itself validates only after a batch."""
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.run()
    trainer.training = True


def close_finished_epoch(trainer: Any) -> None:
    """Resumed from an epoch's last batch, Lightning would measure it by the next, and might start in its middle."""
    loop = trainer.fit_loop.epoch_loop
    if loop.restarted_on_train_batch_end and loop.batch_progress.is_last_batch:
        loop.batch_progress.current.completed = sys.maxsize


def is_about_to_log(trainer: Any) -> bool:
    return trainer._logger_connector.should_update_logs


class _AppendingWriter(ExperimentWriter):
    def _check_log_dir_exists(self) -> None:
        """Lightning's deletes the metrics.csv that it finds."""


def append_to_metrics(logger: CSVLogger, columns: list[str]) -> None:
    """Makes the logger go on with the file that it finds, which has these columns."""
    writer = _AppendingWriter(logger.log_dir)
    writer.metrics_keys = columns
    logger._experiment = writer


class UncheckedSlurmEnvironment(SLURMEnvironment):
    """Without Lightning's checks, which need --ntasks-per-node and ignore a job named bash."""

    @staticmethod
    def _validate_srun_used() -> None:
        pass

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass
