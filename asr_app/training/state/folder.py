"""A run's folder: who owns it, and its checkpoints. Only rank 0 touches it."""

import fcntl
import logging
import logging.handlers
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from asr_app.checkpoint import text_files
from asr_app.checkpoint.archive import DamagedCheckpointError
from asr_app.checkpoint.borrowing import Loan
from asr_app.checkpoint.file import (
    BEST,
    LAST,
    PREVIOUS,
    TRAINED,
    Checkpoint,
    best_of,
    read_checkpoint,
    save_checkpoint,
    with_text_files,
)
from asr_app.checkpoint.training_state import TrainingState
from asr_app.errors import UserError
from asr_app.outputs import require_free, write_whole
from asr_app.training.recipe import Recipe

log = logging.getLogger(__name__)

_PROBLEMS, _NEW_PROBLEMS = "data_problems.tsv", "new_data_problems.tsv"
_TEXT_FILES = (
    text_files.LANGUAGE_MODEL,
    text_files.STARTING_LANGUAGE_MODEL,
    text_files.WORDS,
    text_files.ROWS,
    text_files.TARGETS,
)
_WRITTEN = ("config.yaml", "train.log", "metrics.csv", "wandb.id", "mlflow.id", TRAINED, *_TEXT_FILES)

Handler = TypeVar("Handler", bound=logging.Handler)


class RunFolder(ExitStack):
    """Leaving the `with` block gives the folder up."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._damaged: list[Path] = []
        self._resumes = False
        self._loan = Loan({}, None)
        self._best_lends: bool | None = None  # None while there is no best checkpoint that can be read.

    def has_run(self) -> bool:
        return (self.path / LAST).exists() or (self.path / PREVIOUS).exists()

    def claim(self, recipe: Recipe) -> Checkpoint | None:
        """Locks the folder, and returns the checkpoint to resume from, if there is one. Nothing is overwritten."""
        lock = self.path / "run.lock"
        is_a_run = self.has_run() or (lock.exists() and (self.path / "train.log").exists())  # A refused one has no log.
        require_free("run_dir", [self.path / name for name in _WRITTEN], recipe.input_files(), lambda _: is_a_run)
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
                    self._resumes = True
                    return self._with_its_files(checkpoint)
            except DamagedCheckpointError as error:
                log.warning("%s. Trying the checkpoint before it.", error)
                self._damaged.append(path)
        if any((self.path / name).exists() for name in (BEST, LAST, PREVIOUS)):
            raise UserError(
                f"{self.path} holds checkpoints, but none that training can resume from; choose a new run_dir "
                f"(with init_from={self.path} to start from its weights)"
            )
        return None

    def _with_its_files(self, checkpoint: Checkpoint) -> Checkpoint:
        state = checkpoint.training
        assert state is not None
        if state.data is not None and not state.data.rows:
            rows = text_files.read_tensors(self.path / text_files.ROWS)
            state = replace(state, data=replace(state.data, rows=rows))
        if state.start is not None and state.start.language_model is None:
            ngrams = text_files.read_ngrams(self.path / text_files.STARTING_LANGUAGE_MODEL)
            state = replace(state, start=replace(state.start, language_model=ngrams))
        return replace(with_text_files(checkpoint, self.path), training=state)

    def problems_file(self) -> Path:
        """Where the data's check lists bad rows. A stored run's list stays until this is known to be the same run."""
        return self.path / (_NEW_PROBLEMS if self._resumes else _PROBLEMS)

    def adopt_problems_file(self) -> None:
        if (self.path / _NEW_PROBLEMS).exists():
            log.info("The list of problems is now %s.", (self.path / _NEW_PROBLEMS).replace(self.path / _PROBLEMS))
        else:
            (self.path / _PROBLEMS).unlink(missing_ok=True)

    def begin(
        self, settings: dict[str, Any], checkpoint: Checkpoint, state: TrainingState, targets: dict[str, str]
    ) -> None:
        """Records the settings, what the run knows of its text, and the log since `claim`.

        Until now the run could still have been refused.
        """
        (self.path / "train.log").touch()  # First, as it tells the next start whose the other files are.
        for path in self._damaged:  # Or the next save would put a damaged file in the place of the good one.
            path.replace(path.with_suffix(".damaged"))
        write_whole({self.path / "config.yaml": yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)})
        text_files.write_targets(targets, self.path / text_files.TARGETS)
        if state.data is not None:
            text_files.write_tensors(state.data.rows, self.path / text_files.ROWS)
        if checkpoint.training_words is not None:
            text_files.write_tensors({"checksums": checkpoint.training_words}, self.path / text_files.WORDS)
        text_files.write_ngrams(checkpoint.language_model, self.path / text_files.LANGUAGE_MODEL)
        if state.start is not None:
            text_files.write_ngrams(state.start.language_model, self.path / text_files.STARTING_LANGUAGE_MODEL)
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

    def store_once(self, loan: Loan) -> None:
        """From now on, only the best checkpoint holds the weights of the `loan`."""
        self._loan = loan
        with suppress(DamagedCheckpointError):
            if loan.marks and (self.path / BEST).exists():
                self._best_lends = self._loan_for(read_checkpoint(self.path / BEST)) is not None

    def _loan_for(self, checkpoint: Checkpoint) -> Loan | None:
        """None if the run has no fixed weights, or if a callback has thawed some."""
        return self._loan if self._loan.taken_from(checkpoint.weights) else None

    def save_last(self, checkpoint: Checkpoint) -> None:
        """A best checkpoint is there to lend to it from the start, and is written again if it has been lost."""
        loan = None if self._best_lends is False else self._loan_for(checkpoint)
        save_checkpoint(checkpoint, self.path / LAST, self.path / PREVIOUS, loan)
        if loan is not None and self._best_lends is None:
            self.save_best(
                self.best_trained() if (self.path / TRAINED).exists() else replace(checkpoint, training=None)
            )

    def save_best(self, checkpoint: Checkpoint) -> None:
        """The best that training has made so far."""
        save_checkpoint(checkpoint, self.path / BEST)
        self._best_lends = self._loan_for(checkpoint) is not None
        (self.path / TRAINED).unlink(missing_ok=True)

    def best_trained(self) -> Checkpoint:
        return read_checkpoint(self.path / TRAINED) if (self.path / TRAINED).exists() else best_of(self.path)

    def save_final(self, checkpoint: Checkpoint, trained: Checkpoint | None) -> None:
        """`trained` has the best trained weights, which are kept beside the final ones if those are others."""
        text_files.write_ngrams(checkpoint.language_model, self.path / text_files.LANGUAGE_MODEL)
        final = replace(checkpoint, training=None, is_final=True)
        if trained is None:
            self.save_best(final)
        else:
            save_checkpoint(trained, self.path / TRAINED, loan=self._loan_for(final) and self._loan_for(trained))
            save_checkpoint(final, self.path / BEST)
