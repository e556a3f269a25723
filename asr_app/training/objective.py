"""From the encoder's output to each utterance's cost."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.data.batch import Batch
from asr_app.data.tokenizer import BLANK
from asr_app.errors import require_choice, require_range
from asr_app.loss import rnnt_loss
from asr_app.model.transducer import Transducer


@dataclass(frozen=True)
class LossConfig:
    kind: str
    ctc_weight: float
    fastemit_lambda: float
    delay_penalty: float

    def __post_init__(self) -> None:
        require_choice("loss.kind", self.kind, ("full",))
        require_range("loss", self, "ctc_weight", "fastemit_lambda", "delay_penalty")

    def heads(self) -> list[str]:
        """The extra outputs that the model needs for this loss."""
        return ["ctc"] if self.ctc_weight else []


def training_costs(
    model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch, config: LossConfig, updates: int
) -> Tensor:
    """(B,) costs in fp32, or in fp64 for an fp64 model."""
    costs = _exact_costs(model, encoded, lengths, batch, config.fastemit_lambda, config.delay_penalty)
    if config.ctc_weight:
        costs = costs + config.ctc_weight * _ctc_costs(model.heads["ctc"](encoded), lengths, batch)
    return costs


def validation_costs(model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch, config: LossConfig) -> Tensor:
    """The plain transducer costs, which can be compared between runs with different losses."""
    return _exact_costs(model, encoded, lengths, batch, 0.0, 0.0)


def _exact_costs(
    model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch, fastemit_lambda: float, delay_penalty: float
) -> Tensor:
    encoder_out = model.joiner.encoder_projection(encoded)
    predictor_out = model.joiner.predictor_projection(model.predictor(batch.targets))
    return rnnt_loss(
        model.joiner(encoder_out[:, :, None], predictor_out[:, None]),
        batch.targets,
        lengths,
        batch.target_lengths,
        blank=BLANK,
        reduction="none",
        fastemit_lambda=fastemit_lambda,
        delay_penalty=delay_penalty,
        inplace=True,
    )


def _ctc_costs(logits: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
    """torch's CTC takes no half type. An utterance with too few frames for CTC is left to the transducer."""
    log_probs = logits.log_softmax(2, dtype=torch.promote_types(logits.dtype, torch.float32)).transpose(0, 1)
    return F.ctc_loss(log_probs, batch.targets, lengths, batch.target_lengths, BLANK, "none", zero_infinity=True)
