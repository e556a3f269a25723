"""What is worked out once before training: the data, and the checkpoint to start from."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asr_app.audio.levels import Levels
from asr_app.batching.acoustics import Acoustics, find_acoustics
from asr_app.batching.shares import describe_shares
from asr_app.checkpoint.file import Checkpoint
from asr_app.corpus.config import as_list
from asr_app.corpus.splits import Splits, load_splits
from asr_app.errors import UserError
from asr_app.model.encoders.registry import encoder_class
from asr_app.progress import ShowProgress
from asr_app.text.normalizer import report_tags
from asr_app.text.tokenizer import count_tokens
from asr_app.text.vocabulary import word_checksums
from asr_app.training.adaptation.defaults import with_defaults
from asr_app.training.config import flatten
from asr_app.training.recipe import Recipe
from asr_app.training.state.data_fingerprint import run_data
from asr_app.training.state.first_checkpoint import first_checkpoint
from asr_app.training.state.folder import RunFolder
from asr_app.training.state.progress import Progress

log = logging.getLogger(__name__)

_REPORT = "data_problems.tsv"
_LEVEL_UTTERANCES = 31


@dataclass(frozen=True)
class InitialState:
    checkpoint: Checkpoint
    progress: Progress
    fixed: dict[str, Any]  # The entries of a checkpoint's `training` that do not change as the run goes.
    splits: Splits
    token_counts: np.ndarray  # Of the training set.
    acoustics: Acoustics | None


def prepare_new(recipe: Recipe, show: ShowProgress) -> InitialState:
    """For a Trainer of the caller's, with no run folder."""
    acoustics, splits = find_acoustics(recipe.augmentation, show), load_splits(recipe.data, None, show)
    return _initial_state(recipe, first_checkpoint(recipe, splits.train), Progress(), {}, splits, acoustics)


def prepare(recipe: Recipe, folder: RunFolder, show: ShowProgress) -> InitialState:
    """Claims the folder, and resumes its run if it has one."""
    encoder_class(recipe.model.encoder.kind)  # An unknown one must not wait for the data's check.
    stored = folder.claim()
    if stored is not None and stored.adaptation:
        recipe = with_defaults(recipe, stored.adaptation["defaults"])
    identity, before = _identity(recipe), None if stored is None else stored.training
    if stored is not None and before is not None:
        _refuse(_changes(stored, before["identity"], identity, recipe.loss.heads()), folder.path)
    acoustics = find_acoustics(recipe.augmentation, show)
    # The list that belongs to a stored run is replaced only once this is known to be the same run.
    report = folder.path / (_REPORT if stored is None else f"new_{_REPORT}")
    data = run_data(recipe.data, before, report, show)
    _refuse(data.changes, folder.path)
    identity |= data.fingerprints
    if stored is not None and before is not None:
        if report.exists():
            log.info("The list of problems is now %s.", report.replace(folder.path / _REPORT))
        else:
            (folder.path / _REPORT).unlink(missing_ok=True)
        checkpoint, progress = stored, Progress(**before["progress"])
        progress.best_utterances = progress.best_utterances or len(data.splits.valid)  # Format 1 scored them all.
        if progress.stopped_by != recipe.callbacks_digest():
            progress.stopped_by = None
        if not recipe.trainer.is_finished(progress):
            causes = {
                "batch limits": any(getattr(recipe.batch, key) != old for key, old in before["batch"].items()),
                "sets' weights": before.get("data", {}).get("weights") != recipe.data.weights,
                "training rows": before["identity"]["data.train"] != identity["data.train"],
            }
            if progress.position and (cause := next(filter(causes.get, causes), None)):
                log.info("The %s have changed, and so has the plan: epoch %d starts again.", cause, progress.epoch + 1)
                progress.position = 0
            log.info("Resuming %s at step %d, in epoch %d.", folder.path, progress.step, progress.epoch + 1)
    else:
        checkpoint, progress = first_checkpoint(recipe, data.splits.train), Progress()
    fixed = {"identity": identity, "batch": asdict(recipe.batch), "data": data.record}
    return _initial_state(recipe, checkpoint, progress, fixed, data.splits, acoustics)


def _initial_state(
    recipe: Recipe,
    checkpoint: Checkpoint,
    progress: Progress,
    fixed: dict[str, Any],
    splits: Splits,
    acoustics: Acoustics | None,
) -> InitialState:
    sample = np.unique(np.linspace(0, len(splits.train) - 1, _LEVEL_UTTERANCES).astype(int))
    traits = checkpoint.traits
    if traits.levels is not None:
        levels = Levels.of(splits.train[index].audio.read() for index in sample.tolist())
        traits = replace(traits, levels=levels, longest_seconds=float(splits.train.durations.max()))
    checkpoint = replace(
        checkpoint,
        decoding=asdict(recipe.decoding),
        test_set=recipe.data.test_source(),
        training_words=torch.from_numpy(word_checksums(map(checkpoint.normalizer, splits.train.texts()))),
        traits=traits,
    )
    for name, corpus in zip(("training", "validation", "test"), (splits.train, splits.valid, splits.test), strict=True):
        report_tags(checkpoint.normalizer, corpus.texts() if corpus else (), name)
    if recipe.data.weights is not None:
        describe_shares(splits.train, recipe.data.weights, as_list(recipe.data.train or []))
    counts = count_tokens(checkpoint.tokenizer, map(checkpoint.normalizer, splits.train.texts()))
    return InitialState(
        checkpoint, progress, fixed, splits, np.fromiter(counts, np.int64, len(splits.train)), acoustics
    )


def _identity(recipe: Recipe) -> dict[str, Any]:
    """These decide the shapes and origin of the weights and their moments, the targets, or the order of the data."""
    fields, keys = asdict(recipe), ("model", "tokenizer", "text", "seed", "init_from", "init_tokenizer")
    whole = {
        "optimizer.kind": recipe.optimizer.kind,
        "model.encoder.settings": fields["model"]["encoder"].pop("settings"),
    }
    return flatten({key: fields[key] for key in keys}) | whole


def _changes(stored: Checkpoint, before: dict[str, Any], identity: dict[str, Any], heads: list[str]) -> list[str]:
    changes = [
        f"{key} was {before[key]}, and is now {now}" for key, now in identity.items() if before.get(key, now) != now
    ]
    for head, setting in (("ctc", "loss.ctc_weight"), ("simple_encoder", "loss=pruned")):
        if (head in stored.heads) != (head in heads):
            changes.append(f"{setting} was {'on, and is now off' if head in stored.heads else 'off, and is now on'}")
    return changes


def _refuse(changes: list[str], folder: Path) -> None:
    if changes:
        raise UserError(
            f"{folder} holds another run: {'; '.join(changes)}. Undo that to resume it, or choose a new run_dir "
            f"(with init_from={folder} to start from its weights)"
        )
