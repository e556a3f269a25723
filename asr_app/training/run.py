"""A training run, from its recipe to its test score."""

import gc
import logging
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from asr_app.evaluation.results import Results
from asr_app.hardware.devices import choose_device
from asr_app.hardware.memory import explaining_memory_errors, reuse_cpu_memory
from asr_app.hardware.precision import choose_precision
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.recognition.listener import recognition_precision
from asr_app.training.callbacks.checking import check_callbacks, keep_checkpoints_apart, refuse_clashing_callbacks
from asr_app.training.callbacks.compiling import Compiling
from asr_app.training.callbacks.hints import overfitting_advice, unseen_words_advice
from asr_app.training.callbacks.memory_probe import LargestBatchFirst
from asr_app.training.callbacks.pacing import Pacing
from asr_app.training.callbacks.reporting import Reporting
from asr_app.training.callbacks.run_state import RunState
from asr_app.training.callbacks.saving import Saving
from asr_app.training.launch.loggers import close_logger, open_logger, require_installed
from asr_app.training.launch.ranks import ending_together, once
from asr_app.training.launch.signals import Signals
from asr_app.training.launch.trainer import PROFILE, build_trainer
from asr_app.training.recipe import Recipe
from asr_app.training.state.conclusion import conclude
from asr_app.training.state.folder import RunFolder
from asr_app.training.state.preparation import Run, prepare
from asr_app.training.step.build import assemble
from asr_app.training.step.precision import build_plugin

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    folder: Path
    valid_wer: float  # Of the final model, in percent.
    test: Results | None  # On rank 0, if there is a test set.


def train(recipe: Recipe, show: ShowProgress, callbacks: Mapping[str, Any]) -> Outcome:
    """Trains or resumes. `callbacks` are those of the recipe, built."""
    check_callbacks(callbacks)
    require_installed(recipe.logger["kind"])
    if not (batches := int(recipe.trainer.fast_dev_run)):
        return _train(recipe, show, callbacks, scores_test=True)
    log.info("trainer.fast_dev_run tries %d steps and validation batches, and keeps nothing.", batches)
    trainer = replace(recipe.trainer, max_steps=batches, limit_val_batches=batches)
    with tempfile.TemporaryDirectory() as scratch:
        trial = replace(recipe, run_dir=scratch, trainer=trainer, logger={"kind": "csv"})
        return replace(_train(trial, show, callbacks, scores_test=False), folder=user_path(recipe.run_dir))


def _train(recipe: Recipe, show: ShowProgress, callbacks: Mapping[str, Callback], scores_test: bool) -> Outcome:
    device, path = choose_device("trainer.accelerator", recipe.trainer.accelerator), user_path(recipe.run_dir)
    recipe.wer.check(device.type)
    if device.type == "cpu":
        reuse_cpu_memory()
    precision = choose_precision(recipe.precision.name, device)
    refuse_clashing_callbacks(callbacks.values(), precision.name)
    trainer = build_trainer(recipe.trainer, device, build_plugin(precision, recipe.precision, device), path)
    dtype = torch.promote_types(precision.weights, torch.float32)
    with Signals() as signals, RunFolder(path) as folder:
        with ending_together(trainer):
            run = once(trainer, lambda: prepare(recipe, folder, precision, show), lambda run: replace(run, model=None))
            progress = run.progress
            has_work = not run.recipe.trainer.is_finished(progress)
            if has_work:
                _fit(run, trainer, dtype, folder, signals, show, callbacks)
            elif not progress.stopped_by:
                log.info("%s has finished; raise trainer.max_epochs or trainer.max_steps to go on.", path)
            if progress.stopped_by:
                log.info("A callback has ended the run at step %d; change or remove it to go on.", progress.step)
            assert progress.best_wer is not None
            log.info("The best greedy validation WER is %.2f%%.", 100 * progress.best_wer)
        signals.obey()
        if not (trainer.is_global_zero and scores_test):
            return Outcome(path, 100 * progress.best_wer, None)
        device = trainer.strategy.root_device
        run = run.without_weights()
        if run.checkpoint.model.is_pretrained:  # Its memory is needed for the model that is about to be read.
            del trainer
            gc.collect()
        wer, test = conclude(run, folder, has_work, device, recognition_precision(None, device), show)
        return Outcome(path, 100 * wer, test)


def _fit(
    run: Run,
    trainer: Any,
    dtype: torch.dtype,
    folder: RunFolder,
    signals: Signals,
    show: ShowProgress,
    callbacks: Mapping[str, Callback],
) -> None:
    recipe = run.recipe
    config, batch = recipe.trainer, recipe.batch
    module, data = assemble(run, dtype)
    state = RunState(run.state, callbacks, recipe.precision.growth_interval)
    pacing = Pacing(config, recipe.callbacks_digest())
    reporting = Reporting(show, config.max_steps)
    pacing.prepare(trainer, module)
    keep_checkpoints_apart(callbacks, folder.path)
    with ExitStack() as stack:
        trainer.callbacks += [state, LargestBatchFirst(show), *callbacks.values(), pacing]
        trainer.logger = DummyLogger()
        if trainer.is_global_zero:
            run.begin_in(folder)
            trainer.logger = open_logger(recipe.logger, folder.path, run.progress.step, run.settings())
            stack.callback(close_logger, trainer.logger)
            trainer.callbacks.append(reporting)
        if config.compile:
            compiling = Compiling()
            trainer.callbacks.insert(0, compiling)
            stack.enter_context(compiling.active())
        trainer.callbacks.append(Saving(folder, state, pacing, signals, config.checkpoint_minutes))
        remedy = (
            f"Lower batch.max_seconds (now {batch.max_seconds:g}) or batch.max_cells (now {batch.max_cells}); "
            "trainer.accumulate_grad_batches keeps the step as large"
        )
        stack.enter_context(explaining_memory_errors("a training or validation batch", remedy))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", PossibleUserWarning)  # Advice about arguments that users cannot give.
        warnings.filterwarnings("ignore", ".*LeafSpec.*")  # Lightning's own use of a deprecated torch class.
        size = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad) / 1e6
        where = trainer.strategy.root_device.type
        log.info("Training %.1fM parameters on %d %s, in %s", size, trainer.world_size, where, folder.path)
        trainer.fit(module, datamodule=data)
    if trainer.is_global_zero:
        _close_with_advice(run, trainer, reporting.training_loss, module.result)


def _close_with_advice(run: Run, trainer: Trainer, loss: float, last: Any) -> None:
    recipe, model = run.recipe, run.checkpoint.model
    for profile in sorted(Path(trainer.default_root_dir).glob(f"{PROFILE}*.txt")) if recipe.trainer.profiler else []:
        if recipe.trainer.fast_dev_run or (recipe.trainer.profiler == "simple" and trainer.world_size == 1):
            log.info("%s", profile.read_text())
        if not recipe.trainer.fast_dev_run:
            log.info("The profile is in %s.", profile)
    if recipe.trainer.fast_dev_run or (model.is_pretrained and not model.has_new_layers):
        return
    wer = last.scores.words.rate
    training, validation = (map(recipe.text, corpus.texts()) for corpus in (run.splits.train, run.splits.valid))
    unseen = unseen_words_advice(training, validation, wer, recipe.tokenizer.kind == "word")
    for advice in filter(None, (overfitting_advice(loss, last.loss, wer), unseen)):
        log.info("%s", advice)
