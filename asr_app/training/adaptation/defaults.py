"""The defaults of a run from a pretrained model, by dotted key. They replace only what the user has not chosen."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from asr_app.checkpoint.file import Checkpoint
from asr_app.model.config import Architecture
from asr_app.model.traits import ModelTraits
from asr_app.training.config import AdaptationConfig
from asr_app.training.recipe import Recipe

T = TypeVar("T")

_MANY_HOURS, _MOST_LM_HOURS = 10, 100
_TOP_SHARE = 1 / 3  # Of the layers, which learn from little speech.
_RATES = {"frozen": None, "lora": 1e-3, "tune": 2e-4}
_TRANSDUCER_RATES = _RATES | {"lora": 1e-2}  # Parakeet's weights are about ten times the usual size.
# Below so many hours: the share of a transducer's layers that learn, and a batch's seconds.
_BY_HOURS = ((2, 1 / 6, 16.0), (_MANY_HOURS, 1 / 2, 32.0), (math.inf, 1, 120.0))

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
_KNOWN_OUTPUTS = {"optimizer.ema_decay": 0.98, "augmentation.join_probability": 0.0}
# The transducer starts from noise, which must not drown the kept head's gradient in the encoder.
_KNOWN_HEAD = _KNOWN_OUTPUTS | {
    "optimizer.warmup_steps": 40,
    "optimizer.lr": 0.002,
    "optimizer.lr_scales": {"heads.ctc": 0.1},
    "optimizer.weight_decay": 0.01,
    "loss.ctc_weight": 5.0,
}
_KNOWN_TRANSDUCER = _KNOWN_OUTPUTS | {
    "optimizer.warmup_steps": 20,
    "optimizer.weight_decay": 0.0,
    "loss.sigma": 0.02,
    "augmentation.speeds": [1.0],  # Each speed is another pass through the frozen layers.
}
_NEW_OUTPUTS = {
    "optimizer.warmup_steps": 100,
    "optimizer.lr": 0.002,
    "optimizer.weight_decay": 0.1,
    "optimizer.ema_decay": 0.998,
    "augmentation.join_probability": 0.5,
}


def adaptation_defaults(
    model: Architecture, traits: ModelTraits, source: Checkpoint | None, recipe: Recipe, hours: float
) -> dict[str, Any]:
    config = model.encoder_settings["config"]
    depth = config.get("encoder_layers") or config["num_hidden_layers"]
    if source is None or model.has_new_layers or traits.ctc_leads:
        defaults = _of_an_encoder(model, traits, recipe.adaptation, depth, hours)
    else:
        defaults = _of_a_transducer(source, recipe, depth, hours)
    has_frozen_part = (defaults["adaptation.method"], defaults["adaptation.layers"]) != ("tune", "all")
    is_cached = hours < _MANY_HOURS and has_frozen_part and not recipe.augmentation.changes_acoustics
    return _ALWAYS | defaults | {"adaptation.cache": is_cached}


def _of_an_encoder(
    model: Architecture, traits: ModelTraits, asked: AdaptationConfig, depth: int, hours: float
) -> dict[str, Any]:
    is_new, is_small = model.has_new_layers, hours < _MANY_HOURS
    method = asked.method or ("frozen" if is_new and is_small and not (asked.layers or asked.lr) else "tune")
    layers = asked.layers or (math.ceil(depth * _TOP_SHARE) if is_small else depth)
    # Epochs fall slowly as the speech grows. New layers need more of them, and about 800 steps at the least.
    epochs = max(20 * hours**-0.25, 6 / hours) if is_new else 6 * hours**-0.25
    return (_NEW_OUTPUTS if is_new else _KNOWN_HEAD) | {
        "adaptation.method": method,
        "adaptation.layers": None if method == "frozen" else layers,
        "adaptation.lr": _RATES[method],
        "trainer.max_epochs": min(max(round(epochs), 3), 200),
        "decoding.lm": "train" if hours < _MOST_LM_HOURS else None,
        "decoding.ctc_weight": 1.0 if traits.ctc_leads else None,
    }


def _of_a_transducer(source: Checkpoint, recipe: Recipe, depth: int, hours: float) -> dict[str, Any]:
    """It is good already, so it changes little, and gets no language model, which would know only the new speech."""
    asked = recipe.adaptation
    method = asked.method or "lora"
    share, batch_seconds = next(sizes for most_hours, *sizes in _BY_HOURS if hours < most_hours)
    keeps_outputs = recipe.init_tokenizer == "keep" and not recipe.chose("model.durations")
    has_own_rules = recipe.chose("text.case") or recipe.chose("text.punctuation") or recipe.init_tokenizer == "new"
    # From little text, a predictor learns whole sentences by heart, and then drops pieces of others.
    only_listens = method == "lora" and keeps_outputs and hours < _MANY_HOURS
    defaults = _KNOWN_TRANSDUCER | {
        "adaptation.method": method,
        "adaptation.layers": None if method == "frozen" else asked.layers or math.ceil(depth * share),
        "adaptation.lr": _TRANSDUCER_RATES[method],
        "adaptation.keep_style": source.traits.is_styled and not has_own_rules,
        "optimizer.freeze": ["predictor", "joiner"] if only_listens else [],
        "optimizer.lr": 5e-4 if keeps_outputs else 2e-3,
        "decoding.language": source.decoding.get("language"),
        "batch.max_seconds": batch_seconds,
        "trainer.max_epochs": min(max(round(2 * hours**-0.45), 2), 20),
    }
    # A new CTC head would send noise into the encoder.
    return defaults if "ctc" in source.heads else defaults | {"loss.ctc_weight": 0.0}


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
