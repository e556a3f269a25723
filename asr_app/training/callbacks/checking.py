"""Checks of the user's callbacks. Lightning would find these mistakes only after an epoch, and lose it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import BaseFinetuning, EarlyStopping, ModelCheckpoint, StochasticWeightAveraging

from asr_app.errors import UserError


def check_callbacks(callbacks: Mapping[str, Any]) -> None:
    for name, callback in callbacks.items():
        if not isinstance(callback, Callback):
            raise UserError(f"callbacks.{name} is a {type(callback).__name__}, and not a lightning.pytorch.Callback")
        if isinstance(callback, EarlyStopping):
            for key in ("patience", "min_delta"):
                if not isinstance(getattr(callback, key), int | float):
                    raise UserError(f"callbacks.{name}.{key} must be a number")
    watchers = {name: each for name, each in callbacks.items() if isinstance(each, EarlyStopping | ModelCheckpoint)}
    if len(watchers) == len(callbacks):  # Any other callback may log tags of its own.
        tags = ("valid/wer", "valid/cer", "valid/loss", "train/loss", "train/gradient_norm", "train/skips", "step")
        for name, watcher in watchers.items():
            if watcher.monitor not in (None, *tags):
                raise UserError(f"callbacks.{name}.monitor is {watcher.monitor!r}; choose one of: {', '.join(tags)}")


def refuse_clashing_callbacks(callbacks: Iterable[Any], precision: str) -> None:
    """Those of Lightning that would take over what the module does itself, under any Trainer."""
    for callback in callbacks:
        if isinstance(callback, StochasticWeightAveraging):
            raise UserError(
                "StochasticWeightAveraging is not supported, as the module keeps its own schedule and its own average "
                "of the weights; remove it, and set optimizer.ema_decay"
            )
        if isinstance(callback, BaseFinetuning) and precision == "bf16-true":
            raise UserError(
                f"{type(callback).__name__}, a BaseFinetuning, is not supported in bf16-true, where the optimiser "
                "holds fp32 copies of the weights; use bf16-mixed, or freeze and thaw with requires_grad_"
            )


def keep_checkpoints_apart(callbacks: Mapping[str, Callback], folder: Path) -> None:
    """Lightning's default place for its own may be that of the run's, and so may their names."""
    for callback in callbacks.values():
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str(folder.absolute() / "lightning_checkpoints")
