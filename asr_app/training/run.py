"""A training run, from its recipe to its test score."""

import logging
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from asr_app.checkpoint.file import LAST, load_checkpoint
from asr_app.evaluation.evaluator import Evaluator
from asr_app.evaluation.scoring import Scores
from asr_app.hardware.devices import choose_device
from asr_app.hardware.memory import explaining_memory_errors, reuse_cpu_memory
from asr_app.hardware.precision import Precision, choose_precision
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.training.adaptation.model_selection import calibrate
from asr_app.training.adaptation.settling import check_sources, settled
from asr_app.training.callbacks.checking import check_callbacks, keep_checkpoints_apart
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
from asr_app.training.state.folder import RunFolder
from asr_app.training.state.resume import InitialState, prepare
from asr_app.training.step.build import assemble
from asr_app.training.step.precision import build_plugin

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    folder: Path
    valid_wer: float  # The best, in percent.
    test_scores: Scores | None  # Of the best checkpoint, on rank 0, if there is a test set.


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
    trainer = build_trainer(recipe.trainer, device, build_plugin(precision, recipe.precision, device), path)
    with Signals() as signals, ExitStack() as stack:
        folder = stack.enter_context(RunFolder(path))
        with ending_together(trainer):
            recipe, initial = once(trainer, lambda: _prepared(recipe, folder, show))
            progress = initial.progress
            if not recipe.trainer.is_finished(progress):
                _fit(recipe, initial, trainer, precision, folder, signals, show, callbacks)
            elif not progress.stopped_by:
                log.info("%s has finished; raise trainer.max_epochs or trainer.max_steps to go on.", path)
            if progress.stopped_by:
                log.info("A callback has ended the run at step %d; change or remove it to go on.", progress.step)
            assert progress.best_wer is not None
            log.info("The best validation WER is %.2f%%.", 100 * progress.best_wer)
        signals.obey()
        if not (trainer.is_global_zero and scores_test):
            return Outcome(path, 100 * progress.best_wer, None)
        wer, decoding, device = progress.best_wer, recipe.decoding, trainer.strategy.root_device
        if initial.checkpoint.model.is_pretrained or decoding.lm is not None:
            wer, decoding = calibrate(recipe, initial, folder, device, precision, show)
        stack.close()
        if initial.splits.test is None:
            return Outcome(path, 100 * wer, None)
        best, workers = load_checkpoint(path), recipe.data.workers
        evaluate = Evaluator(best, device, precision, decoding, recipe.wer, recipe.batch, workers)
        return Outcome(path, 100 * wer, evaluate(initial.splits.test, show).scores)


def _prepared(recipe: Recipe, folder: RunFolder, show: ShowProgress) -> tuple[Recipe, InitialState]:
    if not (folder.path / LAST).exists():
        check_sources(recipe)
    return settled(recipe, prepare(recipe, folder, show))


def _fit(
    recipe: Recipe,
    initial: InitialState,
    trainer: Any,
    precision: Precision,
    folder: RunFolder,
    signals: Signals,
    show: ShowProgress,
    callbacks: Mapping[str, Callback],
) -> None:
    config, batch = recipe.trainer, recipe.batch
    module, data = assemble(recipe, initial, precision.weights)
    state = RunState(initial.checkpoint.training, initial.fixed, callbacks, recipe.precision.growth_interval)
    pacing, reporting = Pacing(config, recipe.callbacks_digest()), Reporting(show, config.max_steps)
    pacing.prepare(trainer, module)
    keep_checkpoints_apart(callbacks, folder.path)
    with ExitStack() as stack:
        trainer.callbacks += [state, LargestBatchFirst(), *callbacks.values(), pacing]
        trainer.logger = DummyLogger()
        if trainer.is_global_zero:
            folder.begin(recipe.settings())
            trainer.logger = open_logger(recipe.logger, folder.path, initial.progress.step, recipe.settings())
            stack.callback(close_logger, trainer.logger)
            trainer.callbacks.append(reporting)
        if config.compile:
            trainer.callbacks.insert(0, compiling := Compiling())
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
        _close_with_advice(recipe, initial, trainer, reporting.training_loss, module.result)


def _close_with_advice(recipe: Recipe, initial: InitialState, trainer: Trainer, loss: float, last: Any) -> None:
    for profile in sorted(Path(trainer.default_root_dir).glob(f"{PROFILE}*.txt")) if recipe.trainer.profiler else []:
        if recipe.trainer.fast_dev_run or (recipe.trainer.profiler == "simple" and trainer.world_size == 1):
            log.info("%s", profile.read_text())
        if not recipe.trainer.fast_dev_run:
            log.info("The profile is in %s.", profile)
    model = initial.checkpoint.model
    if recipe.trainer.fast_dev_run or (model.is_pretrained and model.encoder_settings["new_layers"] is None):
        return
    wer, normalize = last.scores.words.rate, initial.checkpoint.normalizer
    texts = [map(normalize, corpus.texts()) for corpus in (initial.splits.train, initial.splits.valid)]
    unseen = unseen_words_advice(texts[0], texts[1], wer, recipe.tokenizer.kind == "word")
    for advice in filter(None, (overfitting_advice(loss, last.loss, wer), unseen)):
        log.info("%s", advice)
