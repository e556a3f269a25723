"""A run's end: validation chooses the weights and the decoding settings, and calibrates the confidences."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

from torch import Tensor

from asr_app.checkpoint.file import Checkpoint
from asr_app.checkpoint.training_state import StartingModel
from asr_app.decoding.config import DecodingConfig
from asr_app.model.encoders.lora import is_factor
from asr_app.training.adaptation.decoding_weights import WEIGHTS
from asr_app.training.adaptation.validation import Trial, Validation
from asr_app.training.recipe import Recipe

log = logging.getLogger(__name__)

_TRAINED_SHARE = 0.75


@dataclass(frozen=True)
class Selection:
    checkpoint: Checkpoint  # With the decoding settings and the calibration that were found for it.
    wer: float
    is_trained: bool  # Whether its weights are the best trained ones.


def select_model(
    recipe: Recipe, trained: Checkpoint, start: StartingModel | None, validation_of: Callable[[Checkpoint], Validation]
) -> Selection:
    """`trained.decoding` are the untuned settings. They and the start are candidates, so neither is ever better."""
    asked = DecodingConfig(**trained.decoding)
    is_tuned = trained.model.is_pretrained or asked.lm is not None
    free = [key for key in WEIGHTS if is_tuned and not recipe.chose(f"decoding.{key}")]
    selections = []
    for candidate in _trained_candidates(recipe, trained, start):
        trials = validation_of(candidate).trials(asked, free)
        selections.append(_best_of(candidate, trials, candidate is trained))
    best_trained = min(selection.wer for selection in selections)
    before = _why_the_start_is_not_scored(recipe, trained)
    if start is not None:
        first = _with_weights_of(start, trained)
        trials = _trials_of_the_start(validation_of(first), start, asked, free)
        selections.append(_best_of(first, trials, False))
        before = f"{100 * trials[-1].wer:.2f}%"
    chosen = min(selections, key=lambda selection: selection.wer)
    if chosen.wer < best_trained:
        log.warning(
            "Training did not improve on the starting weights (at best %.2f%% on validation), so the best checkpoint "
            "keeps those. The best trained ones are in checkpoints/trained.ckpt.",
            100 * best_trained,
        )
    if is_tuned:
        _report_settings(recipe, asked, DecodingConfig(**chosen.checkpoint.decoding))
    comparison = "" if recipe.init_from is None else f"the starting model {before}; "
    log.info("Validation WER: %sthe final model %.2f%%.", comparison, 100 * chosen.wer)
    return chosen


def _trained_candidates(recipe: Recipe, trained: Checkpoint, start: StartingModel | None) -> Iterator[Checkpoint]:
    """Of equals the first wins, and the blend has forgotten less."""
    if start is not None and not trained.model.has_new_layers and recipe.adaptation.method != "frozen":
        yield replace(trained, weights=_blended(start.weights, trained), averaged_weights=None)
    yield trained


def _blended(start: dict[str, Tensor], trained: Checkpoint) -> dict[str, Tensor]:
    """The pretrained parts, taken a little way back to their start, which restores some of the words that they knew."""
    weights = dict(trained.averaged_weights or trained.weights)
    for name, weight in weights.items():
        if is_factor(name):  # The change is the product of two.
            weights[name] = weight * math.sqrt(_TRAINED_SHARE)
        elif name in start and name.startswith(("encoder.", "heads.ctc.")) and weight.is_floating_point():
            weights[name] = start[name].to(weight).lerp(weight, _TRAINED_SHARE)
    return weights


def _with_weights_of(start: StartingModel, trained: Checkpoint) -> Checkpoint:
    unchanged = {name: weight for name, weight in trained.weights.items() if not is_factor(name)}
    return replace(trained, weights=unchanged | start.weights, averaged_weights=None, traits=start.traits)


def _trials_of_the_start(
    validation: Validation, start: StartingModel, asked: DecodingConfig, free: list[str]
) -> list[Trial]:
    """The last is the start as it was. Its other head may be untrained, so it always keeps its own mixture."""
    own = replace(DecodingConfig(**start.decoding), language=asked.language)
    if start.language_model is None:
        own = replace(own, lm=None)
    if "ctc_weight" in free and (own.ctc_leads or asked.kind != "greedy"):
        asked = replace(asked, ctc_weight=own.ctc_weight)
    return validation.trials(asked, [key for key in free if key != "ctc_weight"], (own, start.language_model))


def _best_of(candidate: Checkpoint, trials: list[Trial], is_trained: bool) -> Selection:
    best = min((trial for trial in trials if not trial.is_for_the_file_alone), key=lambda trial: trial.wer)
    alone = None
    if best.decoding.lm is not None:
        alone = asdict(
            min((trial for trial in trials if trial.decoding.lm is None), key=lambda trial: trial.wer).decoding
        )
    settled = replace(candidate, decoding=asdict(best.decoding), decoding_alone=alone, language_model=best.ngrams)
    traits = replace(settled.traits, calibration=settled.traits.calibration.refitted(*best.results.judged))
    return Selection(replace(settled, traits=traits), best.wer, is_trained)


def _why_the_start_is_not_scored(recipe: Recipe, trained: Checkpoint) -> str:
    if not trained.model.is_pretrained:
        return "is not scored, as only a pretrained one can take the trained one's place"
    if recipe.init_tokenizer == "new":
        return "is not scored, as its tokenizer was replaced"
    return "is not scored, as the run's output layers are not its own"


def _report_settings(recipe: Recipe, asked: DecodingConfig, chosen: DecodingConfig) -> None:
    lost = [
        f"decoding.{key}"
        for key, value in vars(asked).items()
        if recipe.chose(f"decoding.{key}") and value != getattr(chosen, key)
    ]
    if lost:
        log.warning("Validation does better with other settings, so %s is not stored.", ", ".join(lost))
    shown = ("kind", "lm", *(WEIGHTS if chosen.lm else WEIGHTS[:1]))
    log.info("Chosen on validation: %s.", " ".join(f"decoding.{key}={getattr(chosen, key)}" for key in shown))
