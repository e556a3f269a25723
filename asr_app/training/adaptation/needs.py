"""Says how much memory and disk a run from a pretrained model will take, before it takes them."""

import logging
import shutil
from pathlib import Path

from asr_app.corpus.splits import Splits
from asr_app.errors import UserError
from asr_app.hardware.precision import Precision
from asr_app.model.encoders.pretrained import PretrainedEncoder
from asr_app.model.transducer import Transducer
from asr_app.training.adaptation.frame_cache import cache_root
from asr_app.training.adaptation.freezing import fixed_weights
from asr_app.training.recipe import Recipe

log = logging.getLogger(__name__)

_GB = 1e9
_LIBRARIES = 1.7 * _GB  # torch, transformers and Lightning, the loss's buffers, and the copies of the final scoring.
_STATES_KEPT = 50  # A layer that learns keeps about so many times its input for the backward pass.


def announce_needs(model: Transducer, recipe: Recipe, splits: Splits, precision: Precision, run: Path | None) -> None:
    """Refuses a run whose checkpoints cannot fit. A Trainer of the caller's has no `run` folder."""
    encoder = model.encoder
    assert isinstance(encoder, PretrainedEncoder)
    sizes = {name: weight.nbytes for name, weight in model.named_parameters()}
    fixed = sum(sizes[name] for name in fixed_weights(model))
    learning = sum(sizes.values()) - fixed
    seconds = max(recipe.batch.max_seconds, splits.train.durations.max())
    a_state = encoder.cached_numbers_a_second() / len(encoder.cached_depths())
    activations = _STATES_KEPT * (encoder.depth - (encoder.frozen_depth or 0)) * a_state * seconds
    # What learns has its start, a gradient, two moments, an average and, within a validation, a copy.
    memory = _LIBRARIES + fixed + 7 * learning + activations * (precision.autocast or precision.weights).itemsize
    # best.ckpt and trained.ckpt have it and its average; last.ckpt and previous.ckpt its start and its moments too.
    disk = fixed + (2 * 2 + 2 * 5) * learning
    peak = disk + fixed + 2 * learning
    log.info(
        "This run needs about %.1f GB of memory, and %.1f GB of disk (%.1f GB while best.ckpt is replaced).",
        memory / _GB,
        disk / _GB,
        peak / _GB,
    )
    if recipe.adaptation.cache:
        heard = splits.train.durations.sum() * sum(1 / speed for speed in set(recipe.augmentation.speeds))
        size = 2 * encoder.cached_numbers_a_second() * (heard + splits.valid.durations.sum())
        root = cache_root(recipe.adaptation)
        log.info("The frozen part's outputs are cached in %s: about %.2f GB, which you may delete.", root, size / _GB)
    if run is not None:
        free = shutil.disk_usage(run).free + sum(file.stat().st_size for file in run.glob("checkpoints/*.ckpt"))
        if free < peak:
            raise UserError(
                f"the checkpoints need {peak / _GB:.1f} GB, but the disk of {run} has room for {free / _GB:.1f}; make "
                "room, or choose a run_dir on another disk"
            )
