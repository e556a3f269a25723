"""The defaults of a run from a pretrained model, by dotted key. They replace only what the user has not chosen."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from asr_app.checkpoint.file import Checkpoint
from asr_app.model.config import Architecture
from asr_app.model.traits import ModelTraits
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


def adaptation_defaults(model: Architecture, traits: ModelTraits, recipe: Recipe, hours: float) -> dict[str, Any]:
    asked = recipe.adaptation
    config = model.encoder_settings["config"]
    depth = config.get("encoder_layers") or config["num_hidden_layers"]
    is_new, is_small = model.has_new_layers, hours < _MANY_HOURS
    method = asked.method or ("frozen" if is_new and is_small and not (asked.layers or asked.lr) else "tune")
    layers = asked.layers or (math.ceil(depth * _TOP_SHARE) if is_small else depth)
    # Epochs fall slowly as the speech grows. New layers need more of them, and about 800 steps at the least.
    epochs = max(20 * hours**-0.25, 6 / hours) if is_new else 6 * hours**-0.25
    outputs = _NEW_OUTPUTS if is_new else _KNOWN_HEAD if traits.ctc_leads else _KNOWN_TRANSDUCER
    has_frozen_part = (method, layers) != ("tune", "all")
    return (_ALWAYS | outputs) | {
        "adaptation.method": method,
        "adaptation.layers": None if method == "frozen" else layers,
        "adaptation.lr": _RATES[method],
        "adaptation.cache": is_small and has_frozen_part and not recipe.augmentation.changes_acoustics,
        "trainer.max_epochs": min(max(round(epochs), 3), 200),
        "decoding.lm": "train" if hours < _MOST_LM_HOURS else None,
        "decoding.ctc_weight": 1.0 if traits.ctc_leads else None,
    }


def loss_defaults(source: Checkpoint) -> dict[str, Any]:
    """A new CTC head would send noise into a pretrained encoder whose own transducer is already good."""
    came_whole = source.model.is_pretrained and not source.model.has_new_layers and not source.traits.ctc_leads
    return {"loss.ctc_weight": 0.0} if came_whole and "ctc" not in source.heads else {}


def with_defaults(recipe: Recipe, defaults: Mapping[str, Any]) -> Recipe:
    for key, value in defaults.items():
        if not recipe.chose(key) or (key.startswith("adaptation.") and _value(recipe, key) is None):
            recipe = _with(recipe, key, value)
    return recipe


def _value(section: Any, key: str) -> Any:
    name, _, rest = key.partition(".")
    return _value(getattr(section, name), rest) if rest else getattr(section, name)


def _with(section: T, key: str, value: Any) -> T:
    name, _, rest = key.partition(".")
    return replace(section, **{name: _with(getattr(section, name), rest, value) if rest else value})  # type: ignore[type-var]
