"""The defaults of a run from a pretrained model, by dotted key. They replace only what the user has not chosen."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from asr_app.errors import UserError
from asr_app.model.config import PARAKEET, Architecture
from asr_app.training.config import AdaptationConfig
from asr_app.training.recipe import Recipe

T = TypeVar("T")

_MANY_HOURS, _MOST_LM_HOURS = 10, 100
_TOP_SHARE = 1 / 3  # Of the layers, which learn from little speech.
_RATES = {"frozen": None, "lora": 1e-3, "tune": 2e-4}

# What is built around a pretrained encoder: `model=small`, with fewer layers.
NEW_PARTS = {"model.encoder.layers": 2}
_ALWAYS = {
    "augmentation.frequency_masks": 2,
    "augmentation.frequency_width": 64,
    "augmentation.time_masks_per_second": 1.0,
    "augmentation.time_width": 12,
    "augmentation.stretch": 0.0,
    "augmentation.warp_bins": 0.0,
    "augmentation.equalization": 0.0,
    "augmentation.mix_probability": 0.0,
}
_KNOWN_OUTPUTS = {
    "optimizer.warmup_steps": 40,
    "optimizer.weight_decay": 0.01,
    "optimizer.ema_decay": 0.98,
    "augmentation.join_probability": 0.0,
}
# The transducer starts from noise, which must not drown the kept head's gradient in the encoder.
_KNOWN_HEAD = _KNOWN_OUTPUTS | {
    "optimizer.lr": 0.002,
    "optimizer.lr_scales": {"heads.ctc": 0.1},
    "loss.ctc_weight": 5.0,
}
_KNOWN_TRANSDUCER = _KNOWN_OUTPUTS | {"optimizer.lr": 1e-4}
_NEW_OUTPUTS = {
    "optimizer.warmup_steps": 100,
    "optimizer.lr": 0.002,
    "optimizer.weight_decay": 0.1,
    "optimizer.ema_decay": 0.998,
    "augmentation.join_probability": 0.5,
}
_FILTERBANK_ONLY = ("stretch", "warp_bins", "equalization", "mix_probability")


def adaptation_defaults(model: Architecture, asked: AdaptationConfig, hours: float) -> dict[str, Any]:
    config = model.encoder_settings["config"]
    depth = config.get("encoder_layers") or config["num_hidden_layers"]
    is_new, is_small = model.encoder_settings["new_layers"] is not None, hours < _MANY_HOURS
    method = asked.method or ("frozen" if is_new and is_small and not (asked.layers or asked.lr) else "tune")
    layers = asked.layers or (math.ceil(depth * _TOP_SHARE) if is_small else depth)
    # Epochs fall slowly as the speech grows. New layers need more of them, and about 800 steps at the least.
    epochs = max(20 * hours**-0.25, 6 / hours) if is_new else 6 * hours**-0.25
    outputs = _NEW_OUTPUTS if is_new else _KNOWN_HEAD if model.keeps_ctc_head else _KNOWN_TRANSDUCER
    return (_ALWAYS | outputs) | {
        "adaptation.method": method,
        "adaptation.layers": None if method == "frozen" else layers,
        "adaptation.lr": _RATES[method],
        "adaptation.cache": is_small and (method, layers) != ("tune", "all"),
        "trainer.max_epochs": min(max(round(epochs), 3), 200),
        "decoding.lm": "train" if hours < _MOST_LM_HOURS else None,
        "decoding.ctc_weight": 1.0 if model.keeps_ctc_head else None,
    }


def loss_defaults(model: Architecture, heads: Collection[str]) -> dict[str, Any]:
    """A new CTC head would send noise into an encoder whose transducer is already good."""
    return {"loss.ctc_weight": 0.0} if model.encoder_kind == PARAKEET and "ctc" not in heads else {}


def with_defaults(recipe: Recipe, defaults: Mapping[str, Any]) -> Recipe:
    for key, value in defaults.items():
        if not recipe.chose(key) or (key.startswith("adaptation.") and _value(recipe, key) is None):
            recipe = _with(recipe, key, value)
    return recipe


def refuse_idle_keys(recipe: Recipe, keeps_head: bool) -> None:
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


def refuse_idle_adaptation(recipe: Recipe, model: Architecture) -> None:
    config = recipe.adaptation
    if not model.is_pretrained:
        if config != AdaptationConfig():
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


def _value(section: Any, key: str) -> Any:
    name, _, rest = key.partition(".")
    return _value(getattr(section, name), rest) if rest else getattr(section, name)


def _with(section: T, key: str, value: Any) -> T:
    name, _, rest = key.partition(".")
    return replace(section, **{name: _with(getattr(section, name), rest, value) if rest else value})  # type: ignore[type-var]
