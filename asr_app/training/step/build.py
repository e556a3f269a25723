"""From a recipe to the module and its data. Each part gets only its own settings."""

from dataclasses import fields, replace

import torch

from asr_app.decoding.search import Search
from asr_app.training.adaptation.frame_cache import open_cache
from asr_app.training.adaptation.freezing import adapted_model, with_own_rate
from asr_app.training.optim.parameter_groups import freeze, rate_scales
from asr_app.training.recipe import Recipe
from asr_app.training.state.resume import InitialState
from asr_app.training.step.data_module import DataModule
from asr_app.training.step.module import StepSettings, TransducerModule


def assemble(recipe: Recipe, initial: InitialState, dtype: torch.dtype) -> tuple[TransducerModule, DataModule]:
    """The weights are `dtype`, but at least fp32: the Trainer's precision plugin rounds them."""
    origin = initial.checkpoint
    model = adapted_model(origin, recipe.adaptation, recipe.seed, torch.promote_types(dtype, torch.float32))
    freeze(model, recipe.optimizer.freeze)
    # What these two refuse must not wait for a step, or for the end of training.
    rate_scales(dict(model.named_parameters()), recipe.optimizer)
    Search(model, origin.tokenizer, origin.normalizer, recipe.decoding)
    sets = {name: origin.dataset(corpus, model) for name, corpus in vars(initial.splits).items() if corpus is not None}
    data = DataModule(
        sets | {"train": sets["train"].heard_through(initial.acoustics)},
        initial.token_counts,
        initial.progress,
        batch=recipe.batch,
        frame_rate=model.frame_rate,
        seed=recipe.seed,
        workers=recipe.data.workers,
        weights=recipe.data.weights,
    )
    settings = StepSettings(**{part.name: getattr(recipe, part.name) for part in fields(StepSettings)})
    cache = open_cache(model, recipe.adaptation, recipe.augmentation, initial.splits.train.durations.sum())
    settings = replace(settings, optimizer=with_own_rate(recipe.optimizer, recipe.adaptation))
    return TransducerModule(model, origin, data, initial.progress, settings, cache), data
