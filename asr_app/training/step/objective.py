"""From the encoder's output to each utterance's cost."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from asr_app.batching.batch import Batch
from asr_app.loss import pruned_rnnt_loss
from asr_app.loss.ctc import ctc_costs
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import BLANK
from asr_app.training.config import LossConfig


def training_costs(
    model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch, config: LossConfig, updates: int
) -> Tensor:
    """(B,) costs in fp32, or in fp64 for an fp64 model."""
    if config.kind == "pruned":
        costs = _pruned_costs(model, encoded, lengths, batch, config, updates)
    else:
        costs = _exact_costs(model, encoded, lengths, batch, config)
    if config.ctc_weight:
        costs = costs + config.ctc_weight * _ctc_costs(model.heads["ctc"](encoded), lengths, batch)
    return costs


def validation_costs(model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch, config: LossConfig) -> Tensor:
    """The exact transducer costs with no extra terms, which can be compared between runs with different losses."""
    return _exact_costs(model, encoded, lengths, batch, replace(config, delay_penalty=0.0, sigma=0.0))


def _exact_costs(model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch, config: LossConfig) -> Tensor:
    options: dict[str, Any] = {"fastemit_lambda": config.fastemit_lambda, "delay_penalty": config.delay_penalty}
    if model.joiner.durations:
        options = {"sigma": config.sigma}
    options |= {"fused": False} if config.kind == "full" else {"skip_below": config.skip_below}
    indices = (batch.targets, lengths, batch.target_lengths)
    return model.joiner.costs(encoded, model.predictor(batch.targets), *indices, **options)


def _pruned_costs(
    model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch, config: LossConfig, updates: int
) -> Tensor:
    joiner, predicted = model.joiner, model.predictor(batch.targets)
    simple, pruned = pruned_rnnt_loss(
        joiner.encoder_projection(encoded),
        joiner.predictor_projection(predicted),
        joiner.output.weight,
        joiner.output.bias,
        model.heads["simple_encoder"](encoded),
        model.heads["simple_predictor"](predicted),
        batch.targets,
        lengths,
        batch.target_lengths,
        blank=BLANK,
        prune_range=config.prune_range,
        activation=joiner.activation,
        reduction="none",
        lm_only_scale=config.lm_only_scale,
        am_only_scale=config.am_only_scale,
        delay_penalty=config.delay_penalty,
    )
    # The band means little until the simple joiner has learnt to align, so that one leads at first.
    warmth = min(updates / config.warmup_steps, 1.0)
    return (1 + (config.simple_weight - 1) * warmth) * simple + (0.1 + 0.9 * warmth) * pruned


def _ctc_costs(logits: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
    """An utterance with too few frames for CTC is left to the transducer."""
    costs = ctc_costs(logits, batch.targets, lengths, batch.target_lengths, BLANK)
    return costs.masked_fill(costs.isposinf(), 0)
