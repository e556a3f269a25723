"""What a run settles once it knows its model and its data: the defaults that suit them, and the language model."""

import logging
from dataclasses import asdict, replace
from typing import Any

import torch

from asr_app.checkpoint.file import Checkpoint, ngrams_as_tensors
from asr_app.decoding.config import STORED, TRAINING_TEXT
from asr_app.decoding.scorers.sources import estimate_language_model, listed_hotwords, read_language_model
from asr_app.errors import UserError
from asr_app.extras import import_extra
from asr_app.model.encoders.lora import as_stored
from asr_app.paths import user_path
from asr_app.pretrained.hub import is_transformers_model
from asr_app.pretrained.reading import supported_config
from asr_app.text.ngrams import NGrams
from asr_app.training.adaptation.defaults import (
    adaptation_defaults,
    loss_defaults,
    refuse_idle_adaptation,
    with_defaults,
)
from asr_app.training.adaptation.freezing import adapted_model, fixed_weights
from asr_app.training.recipe import Recipe
from asr_app.training.state.resume import InitialState

log = logging.getLogger(__name__)


def check_sources(recipe: Recipe) -> None:
    """What is missing must not wait for the check of the data."""
    if recipe.init_from is not None and is_transformers_model(recipe.init_from):
        supported_config(recipe.init_from)
    elif recipe.init_from is not None and not user_path(recipe.init_from).exists():
        raise UserError(
            f"init_from={recipe.init_from} does not exist; give a run folder, a .ckpt file, a transformers folder, or "
            "hf://OWNER/MODEL for one on the Hugging Face Hub"
        )
    if recipe.adaptation.method == "lora":
        import_extra("peft", "pretrained", "adaptation.method=lora")
    if (lm := recipe.decoding.lm) is not None and lm not in (TRAINING_TEXT, STORED) and not user_path(lm).exists():
        raise UserError(f"decoding.lm={lm} does not exist; give a text or ARPA file, or {TRAINING_TEXT}")
    listed_hotwords(recipe.decoding.hotwords)


def settled(recipe: Recipe, initial: InitialState) -> tuple[Recipe, InitialState]:
    """The recipe then names no file in `decoding`, so the checkpoints need none."""
    checkpoint = initial.checkpoint
    if checkpoint.model.is_pretrained:
        recipe, checkpoint = _adapting(recipe, checkpoint, float(initial.splits.train.durations.sum()) / 3600)
    refuse_idle_adaptation(recipe, checkpoint.model)
    recipe.loss.check_suits(checkpoint.model.durations)
    ngrams = _language_model(recipe.decoding.lm, checkpoint, initial)
    hotwords = listed_hotwords(recipe.decoding.hotwords)
    decoding = replace(recipe.decoding, lm=None if recipe.decoding.lm is None else STORED, hotwords=hotwords)
    checkpoint = replace(checkpoint, decoding=asdict(decoding), language_model=ngrams)
    return replace(recipe, decoding=decoding), replace(initial, checkpoint=checkpoint)


def _adapting(recipe: Recipe, checkpoint: Checkpoint, hours: float) -> tuple[Recipe, Checkpoint]:
    """A run that resumes keeps the defaults with which it began."""
    notes: dict[str, Any] = checkpoint.adaptation or {}
    model = checkpoint.model
    suited = adaptation_defaults(model, recipe.adaptation, hours) | loss_defaults(model, checkpoint.heads)
    suited["adaptation.cache"] &= not recipe.augmentation.changes_acoustics
    recipe = with_defaults(recipe, defaults := notes.get("defaults") or suited)
    config = recipe.adaptation
    shape = {"method": config.method, "layers": str(config.layers), "lora_rank": config.lora_rank}
    for key, before in notes.get("shape", shape).items():
        if before != shape[key]:
            raise UserError(
                f"{recipe.run_dir} holds another run: adaptation.{key} was {before}, and is now {shape[key]}. Undo "
                f"that to resume it, or choose a new run_dir (with init_from={recipe.run_dir} for its weights)"
            )
    if "defaults" not in notes:
        own = [
            f"{key}={value}"
            for key, value in defaults.items()
            if key.startswith(("adaptation", "trainer")) and value is not None and not recipe.chose(key)
        ]
        log.info("For this model and %.0f minutes of speech: %s.", 60 * hours, " ".join(own) or "your own settings")
        if "start" in notes:
            start = {
                "weights": _changing(checkpoint, recipe),
                "language_model": ngrams_as_tensors(checkpoint.language_model),
            }
            notes = notes | {"start": notes["start"] | start}
    return recipe, replace(checkpoint, adaptation=notes | {"defaults": defaults, "shape": shape})


def _changing(checkpoint: Checkpoint, recipe: Recipe) -> dict[str, Any]:
    """The weights that the run may change. The others, and LoRA's base, are those of any of its checkpoints."""
    model = adapted_model(checkpoint, recipe.adaptation, recipe.seed, torch.float32)
    fixed = as_stored({name: model.get_parameter(name) for name in fixed_weights(model)})
    return {name: weight for name, weight in checkpoint.weights.items() if name not in fixed}


def _language_model(source: str | None, checkpoint: Checkpoint, initial: InitialState) -> NGrams | None:
    if source is None or source == STORED:
        return checkpoint.language_model if source else None
    if source == TRAINING_TEXT:
        texts = initial.splits.train.texts()
        return estimate_language_model(texts, "the training text", checkpoint.tokenizer, checkpoint.normalizer)
    return read_language_model(source, checkpoint.tokenizer, checkpoint.normalizer)
