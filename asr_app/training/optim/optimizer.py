"""The optimiser of the full-precision weights."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from asr_app.model.encoders.pretrained import PRETRAINED_PART
from asr_app.torch_private import foreach_copy_, leave_unscaling_to_the_scaler
from asr_app.training.config import OptimizerConfig
from asr_app.training.optim.muon import muon_step
from asr_app.training.optim.parameter_groups import rate_scales

_MUON_MODULES = ("encoder.", "joiner.encoder_projection.", "joiner.predictor_projection.")


class MasterOptimizer(torch.optim.AdamW):
    """Updates `masters`: the model's parameters, or fp32 copies of half ones, in which small steps do not round away.

    A weight with no gradient is left alone, with its moments, so one may be frozen or thawed at any time. With `kind`
    "muon", Muon takes the hidden matrices, and AdamW the rest.
    """

    def __init__(self, model: nn.Module, masters: dict[str, Tensor], config: OptimizerConfig) -> None:
        self._masters = masters
        self._halves = [(half, masters[name]) for name, half in model.named_parameters() if masters[name] is not half]
        members = defaultdict(list)
        for name, scale in rate_scales(masters, config).items():
            master = masters[name]
            by_muon = config.kind == "muon" and master.dim() == 2 and name.startswith(_MUON_MODULES)
            by_muon &= not name.startswith(f"{PRETRAINED_PART}.")  # Its full-rank steps would undo what they know.
            members[tuple(sorted(master.shape)) if by_muon else None, master.dim() > 1, scale].append(master)
        groups = [
            {"params": weights, "muon": shape is not None, "weight_decay": config.weight_decay * decays, "scale": scale}
            for (shape, decays, scale), weights in members.items()
        ]
        super().__init__(groups, lr=config.lr, betas=(config.beta1, config.beta2), fused=True)
        self.set_rate(config.lr)
        leave_unscaling_to_the_scaler(self)  # Clipping and the guard need the true gradients.

    def set_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate * group["scale"]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        moving = [(half, half.grad, master) for half, master in self._halves if half.grad is not None]
        halves, gradients, masters = zip(*moving, strict=True) if moving else ((), (), ())
        if moving:
            for master in masters:
                master.grad = torch.empty_like(master)
            foreach_copy_([master.grad for master in masters], gradients)
        for group in self.param_groups:
            if group["muon"]:
                self._step_by_muon(group)
        super().step()
        if moving:
            with torch.no_grad():
                foreach_copy_(halves, masters)
            super().zero_grad()
        return loss

    def _step_by_muon(self, group: dict[str, Any]) -> None:
        if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
            return
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["exp_avg"] = torch.zeros_like(weight)
        muon_step(weights, [self.state[weight]["exp_avg"] for weight in weights], group["lr"], group["weight_decay"])
        for weight in weights:
            weight.grad = None  # So AdamW leaves it alone.

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        for half, _ in self._halves:
            half.grad = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.optim.Optimizer.__setstate__(self, state)  # AdamW's would look for a step count in Muon's state.

    def moments(self) -> dict[str, dict[str, Tensor]]:
        """The state by weight name, which outlives any change in the order of parameters."""
        return {name: dict(self.state[master]) for name, master in self._masters.items() if self.state.get(master)}

    def load_moments(self, moments: dict[str, dict[str, Tensor]]) -> None:
        for name, state in moments.items():
            master = self._masters[name]
            self.state[master] = {
                # The fused update needs the moments laid out as their weight is.
                key: value.to(master.device, copy=True) if key == "step" else torch.empty_like(master).copy_(value)
                for key, value in state.items()
            }
