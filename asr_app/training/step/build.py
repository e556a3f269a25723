"""From a prepared run to the module and its data. Each part gets only its own settings."""

import torch

from asr_app.batching.dataset import BatchDataset
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.search import Search
from asr_app.training.adaptation.frame_cache import open_cache
from asr_app.training.adaptation.freezing import stored_model, with_own_rates
from asr_app.training.optim.parameter_groups import rate_scales
from asr_app.training.state.preparation import Run
from asr_app.training.step.data_module import DataModule
from asr_app.training.step.module import StepSettings, TransducerModule


def assemble(run: Run, dtype: torch.dtype) -> tuple[TransducerModule, DataModule]:
    """The weights are `dtype`, which is at least fp32: the Trainer's precision plugin rounds them."""
    recipe, origin, splits = run.recipe, run.checkpoint, run.splits
    model = run.model or stored_model(origin, recipe, run.state.added_pieces, dtype)
    decoding = DecodingConfig(**origin.decoding)
    # What these two refuse must not wait for a step, or for the end of training.
    rate_scales(dict(model.named_parameters()), recipe.optimizer)
    Search(model, origin.tokenizer, origin.normalizer, decoding)
    reading = origin.normalizer, origin.tokenizer, model.encoder.sample_rate
    sets = {
        "train": BatchDataset(splits.train, *reading, run.acoustics, run.targets),
        "valid": BatchDataset(splits.valid, *reading, targets=run.targets),
    }
    if splits.test is not None:
        sets["test"] = BatchDataset(splits.test, *reading)
    data = DataModule(
        sets,
        run.token_counts,
        run.progress,
        batch=recipe.batch,
        frame_rate=model.frame_rate,
        seed=recipe.seed,
        workers=recipe.data.workers,
        weights=recipe.data.weights,
    )
    optimizer = with_own_rates(model, recipe, run.state.added_pieces)
    settings = StepSettings(recipe.augmentation, recipe.loss, optimizer, recipe.guard, decoding, recipe.wer)
    cache = open_cache(model, recipe.adaptation, recipe.augmentation, splits)
    return TransducerModule(model, origin, data, run.progress, settings, cache), data
