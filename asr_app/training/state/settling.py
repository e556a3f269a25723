"""Resolves a recipe against its start and its amount of speech. Nothing changes the recipe after this."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.sources import listed_hotwords
from asr_app.errors import UserError
from asr_app.model.config import Architecture
from asr_app.model.traits import ModelTraits
from asr_app.text.normalizer import TextNormalizer
from asr_app.training.adaptation.defaults import NEW_PARTS, adaptation_defaults, with_defaults
from asr_app.training.recipe import Recipe
from asr_app.training.state.idle_keys import (
    refuse_idle_adaptation,
    refuse_keys_of_a_whole_model,
    refuse_keys_of_an_encoder,
)
from asr_app.training.state.start import Start

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settled:
    recipe: Recipe
    architecture: Architecture  # `recipe.model` describes only a model that starts from nothing.
    traits: ModelTraits
    defaults: dict[str, Any]  # What the recipe took for keys that the user left open. A resumed run keeps them.


def settle(asked: Recipe, start: Start, hours: float, has_styled_rows: bool = False) -> Settled:
    architecture, traits = _model(asked, start)
    defaults: dict[str, Any] = {}
    if start.resumes is not None:
        defaults = start.resumes.defaults
    elif architecture.is_pretrained:
        defaults = adaptation_defaults(architecture, traits, start.checkpoint, asked, hours)
        _announce(defaults, asked, hours)
    if start.resumes is None:
        defaults = _style_defaults(asked, start, has_styled_rows) | defaults
    recipe = with_defaults(asked, defaults)
    if recipe.tokenizer.styled:
        if not (start.resumes or _makes_a_tokenizer(asked, start)):
            raise UserError("tokenizer.styled is for a new tokenizer; add init_tokenizer=new, or remove it")
        traits = replace(traits, is_styled=True)
    decoding = replace(recipe.decoding, hotwords=listed_hotwords(recipe.decoding.hotwords))
    recipe = replace(recipe, text=_text_rules(asked, start), decoding=decoding)
    if start.resumes is None:
        weights = ("lm_weight", "lm_bonus")
        decoding.require_effect({key: getattr(decoding, key) != getattr(DecodingConfig, key) for key in weights})
    refuse_idle_adaptation(recipe, architecture, traits)
    recipe.loss.check_suits(architecture.durations)
    return Settled(recipe, architecture, traits, defaults)


def _model(recipe: Recipe, start: Start) -> tuple[Architecture, ModelTraits]:
    if start.checkpoint is not None:
        architecture = start.checkpoint.model
        if start.is_from_hub:
            refuse_keys_of_a_whole_model(recipe)
        if recipe.chose("model.durations") and not start.resumes:
            architecture = replace(architecture, durations=recipe.model.durations)
        return architecture, start.checkpoint.traits
    if start.encoder is not None:
        keeps_head = start.encoder.head is not None
        refuse_keys_of_an_encoder(recipe, keeps_head)
        model = with_defaults(recipe, NEW_PARTS).model
        settings = start.encoder.settings | {"new_layers": None if keeps_head else model.encoder.sizes()}
        architecture = replace(model.architecture(), encoder_kind=start.encoder.kind, encoder_settings=settings)
        return architecture, start.encoder.traits
    architecture = recipe.model.architecture()
    return architecture, ModelTraits(is_greedy=architecture.is_causal)


def _makes_a_tokenizer(recipe: Recipe, start: Start) -> bool:
    if start.checkpoint is not None:
        return recipe.init_tokenizer == "new"
    return start.encoder is None or start.encoder.head is None


def _style_defaults(asked: Recipe, start: Start, has_styled_rows: bool) -> dict[str, Any]:
    """A student learns its teacher's style, and keeps it when it is tuned."""
    if not _makes_a_tokenizer(asked, start):
        if start.checkpoint and start.checkpoint.traits.is_styled:
            return {"adaptation.keep_style": True}
        if has_styled_rows:
            log.info("The start's tokenizer is kept; to learn the labels' capitals, add init_tokenizer=new.")
        return {}
    tokenizer, text = asked.tokenizer, asked.text
    has_own_rules = any(asked.chose(f"text.{key}") or getattr(text, key) == "keep" for key in ("case", "punctuation"))
    if not has_styled_rows or has_own_rules or tokenizer.styled is not None or tokenizer.model is not None:
        return {}
    log.info("The model learns its labels' capitals and punctuation, which scores ignore: tokenizer.styled=true.")
    return {"tokenizer.styled": True}


def _text_rules(recipe: Recipe, start: Start) -> TextNormalizer:
    """With a tokenizer that is kept: today's rules, in the case and punctuation that it can spell."""
    if start.checkpoint is None:
        return recipe.text
    stored = start.checkpoint.normalizer
    if start.resumes:
        return stored
    if recipe.init_tokenizer == "new" or (start.is_from_hub and recipe.chose("text")):
        return recipe.text
    tags = recipe.text.tags if recipe.chose("text.tags") else stored.tags
    language = recipe.text.language if recipe.chose("text.language") else stored.language
    return TextNormalizer(stored.case, stored.punctuation, tags, language)


def _announce(defaults: dict[str, Any], asked: Recipe, hours: float) -> None:
    shown = [
        f"{key}={value}"
        for key, value in defaults.items()
        if key.startswith(("adaptation", "batch", "trainer")) and value is not None and not asked.chose(key)
    ]
    log.info("For this model and %.0f minutes of speech: %s.", 60 * hours, " ".join(shown) or "your own settings")
