"""Training from a command line or from Python: `asr_app.fit` and `asr_app.build`."""

import logging
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.utils import instantiate

from asr_app.cli.console import console
from asr_app.cli.overrides import as_meant, key_of
from asr_app.cli.settings import parse
from asr_app.cli.train_arguments import check_overrides, with_default_experiment
from asr_app.conf import FOLDER
from asr_app.errors import UserError
from asr_app.progress import ShowProgress
from asr_app.training.config import AdaptationConfig, flatten
from asr_app.training.recipe import Recipe

if TYPE_CHECKING:
    from asr_app.training.run import Outcome
    from asr_app.training.step.data_module import DataModule
    from asr_app.training.step.module import TransducerModule

log = logging.getLogger(__name__)

_TRAINERS_OWN = ("trainer", "precision", "logger", "callbacks", "run_dir")


@dataclass(frozen=True)
class FitResult:
    run_dir: Path
    valid_wer: float  # Of the final model, in percent.
    test_wer: float | None  # None without a test set, and on ranks but the first.


def fit(*overrides: str) -> FitResult:
    """Does what `python -m asr_app.train` does with these overrides. A mistake raises a ValueError."""
    recipe = _recipe(overrides)
    try:
        with console() as show:
            outcome = run_training(recipe, show)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    test_wer = None if outcome.test is None else 100 * outcome.test.scores.words.rate
    return FitResult(outcome.folder, outcome.valid_wer, test_wer)


def build(*overrides: str) -> tuple["TransducerModule", "DataModule"]:
    """Checks the data, and makes the module and the data module for a Trainer of your own."""
    recipe = _recipe(overrides)
    import torch

    from asr_app.hardware.precision import PRECISIONS
    from asr_app.training.state.preparation import prepare
    from asr_app.training.step.build import assemble

    with console() as show:
        if unused := [key for key in map(key_of, overrides) if key.split(".")[0] in _TRAINERS_OWN]:
            log.warning("build does not use %s; your Trainer's arguments decide that.", ", ".join(unused))
        return assemble(prepare(recipe, None, PRECISIONS["32-true"], show), torch.float32)


def run_training(recipe: Recipe, show: ShowProgress) -> "Outcome":
    from asr_app.training.run import train

    callbacks = {name: _callback(name, config) for name, config in recipe.callbacks.items() if config is not None}
    with _quiet_lightning():
        return train(recipe, show, callbacks)


def _recipe(overrides: Sequence[str]) -> Recipe:
    for override in overrides:
        if not isinstance(override, str):
            raise UserError(f'each override is a string of its own, such as "model=tiny", not {override!r}')
    typed = as_meant(with_default_experiment(overrides), Recipe)
    return as_typed(_composed(typed), typed)


def as_typed(recipe: Recipe, overrides: Sequence[str]) -> Recipe:
    """Checks the overrides, and notes the keys that are the user's: typed, or changed by a config of theirs."""
    check_overrides(recipe, overrides)
    if recipe.init_from is None and recipe.decoding.lm is None and recipe.adaptation == AdaptationConfig():
        return replace(recipe, _chosen=tuple(key for key in map(key_of, overrides) if key.startswith("text.")))
    # A built-in experiment's settings are for training from scratch.
    built_in = [f"experiment={file.stem}" for file in Path(FOLDER, "experiment").iterdir()]
    stock, own = (flatten(r.settings()) for r in (_composed([o for o in overrides if o in built_in]), recipe))
    typed = [*map(key_of, overrides), *(f"{group}.kind" for group in map(key_of, overrides))]
    chosen = [key for key, value in own.items() if key in typed or value != stock.get(key)]
    return replace(recipe, _chosen=tuple(chosen))


def _composed(overrides: Sequence[str]) -> Recipe:
    shared = GlobalHydra.instance()
    callers, shared.hydra = shared.hydra, None  # The caller may be a Hydra program too.
    try:
        with initialize_config_dir(FOLDER, version_base="1.3"):
            return parse(compose("train", list(overrides)), Recipe)
    except HydraException as error:
        raise UserError(str(error)) from None
    finally:
        GlobalHydra.instance().hydra = callers


def _callback(name: str, config: dict[str, Any]) -> Any:
    try:
        return instantiate(config, _convert_="all")
    except HydraException as error:
        cause = error.__cause__ or error
        raise UserError(f"callbacks.{name} could not be made from {config['_target_']}: {cause}") from cause


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its notes are about arguments that are not the user's to give."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
