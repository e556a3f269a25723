"""What resuming needs beside the model: the `training` part of a checkpoint."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from asr_app.checkpoint.file import Checkpoint
from asr_app.checkpoint.training_state import TrainingState
from asr_app.errors import UserError
from asr_app.torch_private import with_growth_interval


class RunState(Callback):
    """Restores it at the start, and gathers it on request.

    Args:
        callbacks: The user's, whose states are kept under their names in the config.
    """

    def __init__(self, state: TrainingState, callbacks: Mapping[str, Callback], growth_interval: int) -> None:
        self._state, self._callbacks, self._growth_interval = state, callbacks, growth_interval
        self._before_validation: dict[str, Any] | None = None

    def on_fit_start(self, trainer: Any, _: Any) -> None:
        stored = self._state
        trainer.optimizers[0].load_moments(stored.optimizer)
        if stored.scaler:
            trainer.precision_plugin.load_state_dict(with_growth_interval(stored.scaler, self._growth_interval))
        # A callback may watch one of these, and a validation that is owed comes before any step.
        trainer.callback_metrics.update({tag: torch.tensor(value) for tag, value in stored.metrics.items()})
        for name, callback in self._callbacks.items():
            if state := stored.callbacks.get(name):
                _restore(name, callback, state)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        # A validation that is only there because the run ends must not cost an extended run its patience.
        self._before_validation = None if module.progress.validation_due else self._callback_states()

    def gather(self, trainer: Any, module: Any) -> Checkpoint:
        training = replace(
            self._state,
            progress=asdict(module.progress),
            optimizer=trainer.optimizers[0].moments(),
            scaler=trainer.precision_plugin.state_dict(),
            metrics={tag: float(value) for tag, value in trainer.callback_metrics.items() if tag.startswith("train/")},
            callbacks=self._before_validation or self._callback_states(),
        )
        return replace(module.checkpoint(), training=training)

    def _callback_states(self) -> dict[str, Any]:
        return {name: _plain(name, _state(callback)) for name, callback in self._callbacks.items()}


def _state(callback: Callback) -> dict[str, Any]:
    """A best score means nothing for another quantity, so early stopping's is stored with what it watches."""
    return callback.state_dict() | ({"watches": _watches(callback)} if isinstance(callback, EarlyStopping) else {})


def _restore(name: str, callback: Callback, state: dict[str, Any]) -> None:
    if isinstance(callback, EarlyStopping):
        if state.get("watches") != _watches(callback):
            return
        state = state | {"patience": callback.patience}  # Its state would undo a change of the setting.
    try:
        callback.load_state_dict(state)
    except (KeyError, TypeError) as error:
        raise UserError(f"callbacks.{name} cannot read the state that the run stored ({error!r}); rename it") from None


def _watches(callback: EarlyStopping) -> list[str]:
    return [callback.monitor, callback.mode]


def _plain(name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Anything else would make the whole checkpoint unreadable."""
    try:
        torch.save(state, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise UserError(
            f"the state_dict of callbacks.{name} must hold only numbers, text, tensors, lists and dictionaries"
        ) from None
