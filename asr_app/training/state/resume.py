"""Whether a folder's run is the one that is asked for, and where it goes on."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asr_app.checkpoint.training_state import TrainingState
from asr_app.errors import UserError
from asr_app.training.config import AdaptationConfig, flatten
from asr_app.training.recipe import Recipe
from asr_app.training.state.progress import Progress

log = logging.getLogger(__name__)


def identity_of(asked: Recipe) -> dict[str, Any]:
    """These decide the shapes and origin of the weights and their moments, the targets, or the order of the data."""
    fields = asdict(asked)
    whole = {
        "optimizer.kind": asked.optimizer.kind,
        "model.encoder.settings": fields["model"]["encoder"].pop("settings"),
    }
    keys = ("model", "tokenizer", "text", "seed", "init_from", "init_tokenizer")
    return flatten({key: fields[key] for key in keys}) | whole


def identity_of_adaptation(settled: AdaptationConfig) -> dict[str, Any]:
    """These decide which weights learn, and from which targets."""
    return {
        "adaptation.method": settled.method,
        "adaptation.layers": str(settled.layers),
        "adaptation.lora_rank": settled.lora_rank,
        "adaptation.keep_style": bool(settled.keep_style),
    }


def changed_keys(before: dict[str, Any], identity: dict[str, Any]) -> list[str]:
    return [
        f"{key} was {before[key]}, and is now {now}" for key, now in identity.items() if before.get(key, now) != now
    ]


def changed_heads(before: list[str], heads: list[str]) -> list[str]:
    return [
        f"{setting} was {'on, and is now off' if head in before else 'off, and is now on'}"
        for head, setting in (("ctc", "loss.ctc_weight"), ("simple_encoder", "loss=pruned"))
        if (head in before) != (head in heads)
    ]


def refuse_another_run(changes: list[str], folder: Path) -> None:
    if changes:
        raise UserError(
            f"{folder} holds another run: {'; '.join(changes)}. Undo that to resume it, or choose a new run_dir "
            f"(with init_from={folder} to start from its weights)"
        )


def resumed_progress(before: TrainingState, recipe: Recipe, identity: dict[str, Any], valid_rows: int) -> Progress:
    progress = Progress(**before.progress)
    progress.best_utterances = progress.best_utterances or valid_rows  # Format 1 scored them all.
    if progress.stopped_by != recipe.callbacks_digest():
        progress.stopped_by = None
    if recipe.trainer.is_finished(progress):
        return progress
    changes = {
        "batch limits": any(getattr(recipe.batch, key) != old for key, old in before.batch.items()),
        "sets' weights": (before.data and before.data.weights) != recipe.data.weights,
        "training rows": before.identity["data.train"] != identity["data.train"],
    }
    causes = [cause for cause, has_changed in changes.items() if has_changed]
    if progress.position and causes:
        log.info("The %s have changed, and so has the plan: epoch %d starts again.", causes[0], progress.epoch + 1)
        progress.position = 0
    log.info("Resuming %s at step %d, in epoch %d.", recipe.run_dir, progress.step, progress.epoch + 1)
    return progress
