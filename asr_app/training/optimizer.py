"""The optimiser of the full-precision weights, its schedule, and the moving average of the weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from asr_app.errors import require_choice, require_positive, require_range
from asr_app.training.muon import muon_step

_MUON_MODULES = ("encoder.", "joiner.encoder_projection.", "joiner.predictor_projection.")


@dataclass(frozen=True)
class OptimizerConfig:
    kind: str
    lr: float
    warmup_steps: int
    weight_decay: float
    beta1: float
    beta2: float
    ema_decay: float

    def __post_init__(self) -> None:
        require_choice("optimizer.kind", self.kind, ("adamw", "muon"))
        require_positive("optimizer", self, "lr", "warmup_steps")
        require_range("optimizer", self, "weight_decay")
        require_range("optimizer", self, "beta1", "beta2", "ema_decay", below=1)

    def learning_rate(self, updates: int) -> float:
        """A linear warm-up, then 1 / sqrt(updates). It ignores the run's length, so a run can be extended."""
        ratio = (updates + 1) / self.warmup_steps
        return self.lr * min(ratio, 1 / math.sqrt(ratio))


class MasterOptimizer(torch.optim.AdamW):
    """Updates an fp32 master of each half-precision weight, in which small steps do not round away.

    `weights` are the model's values from before it was converted to its precision. A weight with no gradient is left
    alone, with its moments. With `kind` "muon", Muon takes the hidden matrices, and AdamW the rest.
    """

    def __init__(self, model: nn.Module, weights: dict[str, Tensor], config: OptimizerConfig) -> None:
        self.masters: dict[str, Tensor] = {}
        self._copies: list[tuple[Tensor, Tensor]] = []
        for name, parameter in model.named_parameters():
            self.masters[name] = parameter
            if parameter.dtype.itemsize < 4:
                self.masters[name] = torch.empty_like(parameter, dtype=torch.float32).copy_(weights[name])
                self._copies.append((parameter, self.masters[name]))
        groups: list[dict[str, Any]] = [
            {"params": [], "weight_decay": decay} for decay in (config.weight_decay, config.weight_decay, 0.0)
        ]
        matrices, decayed, vectors = groups
        for name, master in self.masters.items():
            by_muon = config.kind == "muon" and master.dim() == 2 and name.startswith(_MUON_MODULES)
            (matrices if by_muon else decayed if master.dim() > 1 else vectors)["params"].append(master)
        super().__init__(groups, lr=config.lr, betas=(config.beta1, config.beta2), fused=True)
        # A fused optimiser claims to unscale gradients itself, which would hide them from clipping and the guard.
        self._step_supports_amp_scaling = False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for parameter, master in self._copies:
            master.grad = None if parameter.grad is None else parameter.grad.float()
        self._step_by_muon(self.param_groups[0])
        super().step()
        for parameter, master in self._copies:
            parameter.detach().copy_(master)
            master.grad = None
        return loss

    def _step_by_muon(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["exp_avg"] = torch.zeros_like(weight)
        muon_step(weights, [self.state[weight]["exp_avg"] for weight in weights], group["lr"], group["weight_decay"])
        for weight in weights:
            weight.grad = None  # So AdamW leaves it alone.

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        for parameter, _ in self._copies:
            parameter.grad = None

    def moments(self) -> dict[str, dict[str, Tensor]]:
        """The state by weight name, which outlives any change in the order of parameters."""
        return {name: dict(self.state[master]) for name, master in self.masters.items() if self.state.get(master)}

    def load_moments(self, moments: dict[str, dict[str, Tensor]]) -> None:
        for name, state in moments.items():
            master = self.masters[name]
            self.state[master] = {
                # The fused update needs the moments laid out as their weight is.
                key: value.to(master.device, copy=True) if key == "step" else torch.empty_like(master).copy_(value)
                for key, value in state.items()
            }


class WeightAverage:
    """An exponential moving average of the master weights, which validation and inference use."""

    def __init__(self, masters: dict[str, Tensor], start: dict[str, Tensor], decay: float) -> None:
        self._masters, self._decay = [master.detach() for master in masters.values()], decay
        self.weights = {
            name: start[name].to(master.device, master.dtype, copy=True) for name, master in masters.items()
        }
        self._displaced: list[tuple[Tensor, Tensor]] = []

    def update(self, updates: int) -> None:
        decay = min(self._decay, updates / (updates + 9))  # A young average follows closely, to forget its start.
        torch._foreach_lerp_(list(self.weights.values()), self._masters, 1 - decay)

    def lend_to(self, model: nn.Module) -> None:
        """Puts the average in the model's parameters, until `take_back`."""
        for name, parameter in model.named_parameters():
            self._displaced.append((parameter.detach(), parameter.detach().clone()))
            parameter.detach().copy_(self.weights[name])

    def take_back(self) -> None:
        for parameter, original in self._displaced:
            parameter.copy_(original)
        self._displaced.clear()
