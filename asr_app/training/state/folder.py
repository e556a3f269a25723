"""A run's folder: who owns it, and its checkpoints. Only rank 0 touches it."""

import fcntl
import logging
import logging.handlers
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from asr_app.checkpoint.file import (
    BEST,
    LAST,
    PREVIOUS,
    Checkpoint,
    DamagedCheckpointError,
    read_checkpoint,
    save_checkpoint,
)
from asr_app.errors import UserError

log = logging.getLogger(__name__)

Handler = TypeVar("Handler", bound=logging.Handler)


class RunFolder(ExitStack):
    """Leaving the `with` block gives the folder up."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._damaged: list[Path] = []

    def claim(self) -> Checkpoint | None:
        """Locks the folder, and returns the checkpoint to resume from, if there is one. Nothing is overwritten."""
        lock = self.path / "run.lock"
        if not lock.exists() and not (self.path / LAST).exists() and (self.path / "config.yaml").exists():
            raise UserError(f"{self.path} has a config.yaml that is not from a run; choose another run_dir")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # The system drops this lock when its process dies, so a killed run leaves nothing stale. Unlike flock's,
            # it is not inherited by loader workers, which may outlive a killed parent.
            fcntl.lockf(self.enter_context(lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"{self.path} belongs to a run that is still going; choose another run_dir") from None
        except OSError as error:
            raise UserError(f"run_dir={self.path} cannot be used: {error}") from None
        self._early_log = self._attach(logging.handlers.BufferingHandler(sys.maxsize))
        return self._newest_checkpoint()

    def _newest_checkpoint(self) -> Checkpoint | None:
        for path in (self.path / LAST, self.path / PREVIOUS):
            try:
                if path.exists() and (checkpoint := read_checkpoint(path)).training is not None:
                    return checkpoint
            except DamagedCheckpointError as error:
                log.warning("%s. Trying the checkpoint before it.", error)
                self._damaged.append(path)
        if any((self.path / name).exists() for name in (BEST, LAST, PREVIOUS)):
            raise UserError(
                f"{self.path} holds checkpoints, but none that training can resume from; choose a new run_dir "
                f"(with init_from={self.path} to start from its weights)"
            )
        return None

    def begin(self, settings: dict[str, Any]) -> None:
        """Records the settings, and the log since `claim`. Until now the run could still have been refused."""
        for path in self._damaged:  # Or the next save would put a damaged file in the place of the good one.
            path.replace(path.with_suffix(".damaged"))
        (self.path / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
        handler = logging.FileHandler(self.path / "train.log", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logging.getLogger("asr_app").removeHandler(self._early_log)
        for record in self._early_log.buffer:
            handler.handle(record)
        self._attach(handler)

    def _attach(self, handler: Handler) -> Handler:
        logging.getLogger("asr_app").addHandler(handler)
        self.callback(handler.close)
        self.callback(logging.getLogger("asr_app").removeHandler, handler)
        return handler

    def save_last(self, checkpoint: Checkpoint) -> None:
        save_checkpoint(checkpoint, self.path / LAST, keep_old_as=self.path / PREVIOUS)

    def save_best(self, checkpoint: Checkpoint, is_calibrated: bool = False) -> None:
        notes = {"calibrated": True} if is_calibrated else None
        save_checkpoint(replace(checkpoint, training=None, adaptation=notes), self.path / BEST)
