"""A run's end: validation chooses how far to trust each head and the language model, or keeps the starting model."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.checkpoint.file import Checkpoint, load_checkpoint, ngrams_from_tensors
from asr_app.corpus.utterances import Corpus
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.search import Search
from asr_app.hardware.memory import explaining_memory_errors
from asr_app.hardware.precision import Precision
from asr_app.metrics.text import word_errors
from asr_app.model.encoders.lora import is_factor, merged
from asr_app.progress import ShowProgress
from asr_app.training.adaptation.decoding_weights import WEIGHTS, Pool
from asr_app.training.recipe import Recipe
from asr_app.training.state.folder import RunFolder
from asr_app.training.state.resume import InitialState

log = logging.getLogger(__name__)

_TRAINED_SHARE = 0.75
_SAMPLE_SECONDS = 1800  # Of validation, whose frames are held in memory while the weights are chosen.


@dataclass(frozen=True)
class _Candidate:
    wer: float
    checkpoint: Checkpoint
    decoding: DecodingConfig


def calibrate(
    recipe: Recipe,
    initial: InitialState,
    folder: RunFolder,
    device: torch.device,
    precision: Precision,
    show: ShowProgress,
) -> tuple[float, DecodingConfig]:
    """Rewrites the best checkpoint. Returns its validation WER and its decoding settings."""
    origin, valid = initial.checkpoint, initial.splits.valid
    free = [key for key in WEIGHTS if not recipe.chose(f"decoding.{key}")]
    best = replace(load_checkpoint(folder.path), language_model=origin.language_model)
    remedy = f"Lower batch.max_seconds (now {recipe.batch.max_seconds:g}), and run it again"
    with torch.no_grad(), explaining_memory_errors("a validation batch", remedy), precision.context(device):
        candidates = _Validation(best, valid, recipe, device, precision, show).candidates(recipe.decoding, free)
        start = (origin.adaptation or {}).get("start")
        # A rerun finds weights that have been through this, and must not blend them again.
        if start and origin.model.keeps_ctc_head and recipe.adaptation.method != "frozen" and not best.adaptation:
            blend = replace(best, weights=_blended(start["weights"], best), averaged_weights=None)
            candidates += _Validation(blend, valid, recipe, device, precision, show).candidates(recipe.decoding, free)
        trained = len(candidates)
        if start:
            weights = {name: weight for name, weight in origin.weights.items() if not is_factor(name)} | start[
                "weights"
            ]
            first = replace(best, weights=weights, averaged_weights=None)
            as_it_was = replace(first, language_model=ngrams_from_tensors(start["language_model"]))
            validation = _Validation(first, valid, recipe, device, precision, show)
            # The start's other head may be untrained, so it keeps its own mixture.
            own = DecodingConfig(**start["decoding"])
            keeps = "ctc_weight" in free and (own.ctc_leads or recipe.decoding.kind != "greedy")
            asked = replace(recipe.decoding, ctc_weight=own.ctc_weight) if keeps else recipe.decoding
            candidates += validation.candidates(asked, [key for key in free if key != "ctc_weight"])
            candidates += validation.scored(as_it_was, [own])
    place, chosen = min(enumerate(candidates), key=lambda pair: pair[1].wer)
    folder.save_best(replace(chosen.checkpoint, decoding=asdict(chosen.decoding)), is_calibrated=True)
    if place >= trained:
        log.warning(
            "Training did not improve on the starting weights (at best %.2f%% on validation), so the best checkpoint "
            "keeps those. The trained ones are in checkpoints/last.ckpt.",
            100 * min(candidate.wer for candidate in candidates[:trained]),
        )
    given = {key: value for key, value in vars(recipe.decoding).items() if recipe.chose(f"decoding.{key}")}
    if unused := [f"decoding.{key}" for key, value in given.items() if value != getattr(chosen.decoding, key)]:
        log.warning("The starting model does better with its own search, so %s is not stored.", ", ".join(unused))
    shown = ("kind", *(WEIGHTS if chosen.decoding.lm else WEIGHTS[:1]))
    log.info("Chosen on validation: %s.", " ".join(f"decoding.{key}={getattr(chosen.decoding, key)}" for key in shown))
    before = f"{100 * candidates[-1].wer:.2f}%" if start else "none, as it could not write this text"
    log.info("Validation WER: the starting model %s; the final model %.2f%%.", before, 100 * chosen.wer)
    return chosen.wer, chosen.decoding


def _blended(start: dict[str, Tensor], best: Checkpoint) -> dict[str, Tensor]:
    """The pretrained parts, taken a little way back to their start, which restores some of the words that they knew."""
    weights = merged(best.averaged_weights or best.weights)
    for name, trained in weights.items():
        if name.startswith(("encoder.", "heads.ctc.")) and trained.is_floating_point():
            weights[name] = start.get(name, best.weights[name]).to(trained).lerp(trained, _TRAINED_SHARE)
    return weights


class _Validation:
    """The validation set, as one set of weights hears it."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        corpus: Corpus,
        recipe: Recipe,
        device: torch.device,
        precision: Precision,
        show: ShowProgress,
    ) -> None:
        self._checkpoint, self._device, self._show = checkpoint, device, show
        self._model = checkpoint.build_model(precision.weights).to(device)
        self._dataset = checkpoint.dataset(corpus, self._model)
        self._plan = plan_batches(corpus.durations, self._dataset.token_counts(), recipe.batch, self._model.frame_rate)
        count = int(np.ceil(len(self._plan) * min(_SAMPLE_SECONDS / corpus.durations.sum(), 1)))
        self._sample: dict[int, Any] = dict.fromkeys(np.linspace(0, len(self._plan) - 1, count).astype(int).tolist())

    def candidates(self, asked: DecodingConfig, free: list[str]) -> list[_Candidate]:
        """The most promising first."""
        pool = Pool(self._model, self._checkpoint.tokenizer, self._checkpoint.normalizer, asked, free)
        for batch in self._batches("Weighing the heads", list(self._sample)) if pool.has_choices else ():
            pool.add(*batch, self._checkpoint.scored_text)
        return self.scored(self._checkpoint, pool.best_settings())

    def scored(self, checkpoint: Checkpoint, settings: list[DecodingConfig]) -> list[_Candidate]:
        """By the real searches, on the whole set. `checkpoint` may have another language model."""
        tokenizer, self._model.ngrams = checkpoint.tokenizer, checkpoint.language_model
        searches = [Search(self._model, tokenizer, checkpoint.normalizer, config) for config in settings]
        references: list[str] = []
        texts: list[list[str]] = [[] for _ in settings]
        for encoded, lengths, batch_texts in self._batches("Validating", list(range(len(self._plan)))):
            references += batch_texts
            for search, found in zip(searches, texts, strict=True):
                found += map(checkpoint.scored_text, search(encoded, lengths)[0].token_lists())
        rates = (word_errors(found, references).rate for found in texts)
        return [_Candidate(rate, checkpoint, config) for rate, config in zip(rates, settings, strict=True)]

    def _batches(self, description: str, places: list[int]) -> Iterator[tuple[Tensor, Tensor, tuple[str, ...]]]:
        for done, place in enumerate(places, 1):
            if (heard := self._sample.get(place)) is None:
                batch = unwrap(self._dataset[BatchRequest(self._plan[place])]).to(self._device)
                heard = *self._model.encode(batch.waveforms, batch.waveform_lengths), batch.texts
            if place in self._sample:
                self._sample[place] = heard
            yield heard
            self._show(description, done, len(places))
