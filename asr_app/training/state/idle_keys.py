"""Refuses the keys that a run's start would leave with no effect."""

from asr_app.errors import UserError
from asr_app.model.config import Architecture
from asr_app.model.traits import ModelTraits
from asr_app.training.config import AdaptationConfig
from asr_app.training.recipe import Recipe

_FILTERBANK_ONLY = ("stretch", "warp_bins", "equalization", "mix_probability")


def refuse_keys_of_an_encoder(recipe: Recipe, keeps_head: bool) -> None:
    """Those of `model` and `tokenizer` that a pretrained encoder leaves with no effect."""
    fixed = ["model.streaming", "model.features", *(f"model.encoder.{key}" for key in ("kind", "settings"))]
    for key in fixed:
        if recipe.chose(key):
            raise UserError(f"{key} has no effect, as {recipe.init_from} has its own front end and layers; remove it")
    if keeps_head:
        remedy = "remove it, or add init_tokenizer=new to train a new head"
        if not recipe.loss.ctc_weight:
            raise UserError(f"loss.ctc_weight=0 would drop the CTC head of {recipe.init_from}; {remedy}")
        for key in ("tokenizer", "model.encoder"):
            if recipe.chose(key):
                raise UserError(f"{key} has no effect, as the CTC head of {recipe.init_from} is kept; {remedy}")


def refuse_keys_of_a_whole_model(recipe: Recipe) -> None:
    for key in ("model.streaming", "model.features", "model.encoder", "model.predictor", "model.joiner"):
        if recipe.chose(key):
            raise UserError(f"{key} has no effect, as init_from takes the model from {recipe.init_from}; remove it")
    if recipe.chose("tokenizer") and recipe.init_tokenizer == "keep":
        raise UserError(f"tokenizer has no effect, as that of {recipe.init_from} is kept; add init_tokenizer=new")


def refuse_idle_adaptation(recipe: Recipe, model: Architecture, traits: ModelTraits) -> None:
    config = recipe.adaptation
    if config.keep_style and not (traits.is_styled and recipe.init_from and recipe.init_tokenizer == "keep"):
        raise UserError("adaptation.keep_style needs a model that writes capitals and punctuation, and its tokenizer")
    if not model.is_pretrained:
        if config != AdaptationConfig(keep_style=config.keep_style):
            raise UserError(
                "the adaptation keys are for a pretrained encoder, as from init_from=hf://NAME; for any other, use "
                "optimizer.freeze and optimizer.lr_scales"
            )
        return
    for key in _FILTERBANK_ONLY:
        if getattr(recipe.augmentation, key):
            raise UserError(
                f"augmentation.{key} acts on a filterbank, which a pretrained encoder keeps to itself; remove it"
            )
    if config.method == "frozen" and (config.layers or config.lr):
        raise UserError("adaptation.layers and adaptation.lr have no effect with adaptation.method=frozen; remove them")
    if config.method != "lora" and recipe.chose("adaptation.lora_rank"):
        raise UserError("adaptation.lora_rank needs adaptation.method=lora")
