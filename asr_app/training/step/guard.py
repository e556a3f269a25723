"""The step guard, one for all precisions: it clips gradients, and decides whether a step may change the weights."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from asr_app.batching.batch import Batch
from asr_app.errors import UserError
from asr_app.torch_private import foreach_norm
from asr_app.training.config import GuardConfig
from asr_app.training.launch.ranks import sum_over_ranks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    """About one step, and the same on every rank."""

    loss: float  # For each token, with one more token for each utterance's end.
    gradient_norm: float
    samples: int
    accepted: bool
    fault: str | None  # Why it was skipped. A step with nothing to learn from is not accepted, but has no fault.
    loss_scale: float | None
    halt: bool  # Whether any rank asked for that.


@dataclass
class _Step:
    sums: list[Tensor] = field(default_factory=list)  # For each batch: its loss, and its utterances that count.
    ids: list[str] = field(default_factory=list)
    samples: int = 0


class StepGuard:
    def __init__(self, config: GuardConfig) -> None:
        self._config = config
        self._step = _Step()
        self._skips_in_a_row = 0
        self.wants_halt = False  # Reaches the other ranks with the step's sums, at no further wait.

    def weigh(self, costs: Tensor, batch: Batch) -> Tensor:
        """Turns a batch's costs into its loss, leaving out easy utterances, and notes it for `judge`."""
        counted = torch.full_like(costs, batch.weight > 0)
        if self._config.min_loss is not None:
            tokens = (batch.target_lengths + 1).to(costs.device, non_blocking=True)
            counted = counted.masked_fill(costs.detach() / tokens < self._config.min_loss, 0)
        loss = (costs * counted).sum() * batch.weight
        self._step.sums.append(torch.stack([loss.detach(), counted.sum()]))
        if batch.weight:
            self._step.ids += batch.ids
            self._step.samples += int(batch.waveform_lengths.sum())
        return loss

    def judge(self, trainer: Trainer, parameters: Sequence[Tensor], step_number: int) -> Verdict:
        """Call with unscaled gradients. Clips them, or removes them so that the optimiser does nothing.

        The host waits once, for all that it needs to know of the step.
        """
        step, self._step = self._step, _Step()
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(foreach_norm(gradients, 2, dtype=step.sums[0].dtype)))
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        from_host = torch.tensor([step.samples, self.wants_halt, trainer.is_global_zero], dtype=norm.dtype)
        counts, scale = from_host.to(norm.device, non_blocking=True).split([2, 1])
        # Every rank judges the same sums, so all skip together.
        local = torch.cat([torch.stack(step.sums).sum(0), norm[None], counts, scaler.scale(scale) if scaler else scale])
        loss, counted, norm_value, samples, halts, scale_value = sum_over_ranks(trainer, local).tolist()
        loss /= trainer.world_size * trainer.accumulate_grad_batches
        norm_value /= trainer.world_size
        fault = self._fault(loss, norm_value)
        accepted = fault is None and counted > 0
        verdict = Verdict(loss, norm_value, int(samples), accepted, fault, scale_value if scaler else None, halts > 0)
        if not verdict.accepted:
            for parameter in parameters:
                parameter.grad = None
        elif self._config.clip_norm is not None and norm_value > self._config.clip_norm:
            nn.utils.clip_grads_with_norm_(parameters, self._config.clip_norm, norm)
        if fault is not None:
            self._report_skip(trainer, step_number, fault, step.ids, verdict.loss_scale)
        elif verdict.accepted:
            self._skips_in_a_row = 0
        return verdict

    def _fault(self, loss: float, norm: float) -> str | None:
        if not math.isfinite(loss):
            return "the loss is not finite"
        if self._config.max_loss is not None and loss > self._config.max_loss:
            return f"the loss, {loss:.3g}, is above guard.max_loss"
        return None if math.isfinite(norm) else "a gradient is not finite"

    def _report_skip(self, trainer: Trainer, step_number: int, fault: str, ids: list[str], scale: float | None) -> None:
        gathered: list[list[str]] = [ids] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(gathered, ids)
        if trainer.is_global_zero:
            names = ", ".join(name for part in gathered for name in part)
            log.warning("Skipped step %d: %s. Its utterances: %s", step_number, fault, names)
        self._skips_in_a_row += 1
        intact = "No skipped step changed the weights, and the last checkpoint is good."
        if scale is not None and scale < self._config.min_loss_scale:
            raise UserError(
                f"the loss scale has collapsed to {scale:g}, below guard.min_loss_scale: {fault} at any scale, so "
                f"the model overflows fp16. Use precision=bf16-mixed or 32-true, or lower optimizer.lr. {intact}"
            )
        if self._skips_in_a_row >= self._config.max_skips:
            raise UserError(
                f"{self._skips_in_a_row} steps in a row were skipped (guard.max_skips), the last because {fault}. "
                f"Check the utterances named above, lower optimizer.lr, or use a wider precision. {intact}"
            )
