"""The copies of a model's weights that training keeps: fp32 masters of half ones, and a moving average."""

from collections.abc import Callable, Collection
from typing import Any, Self

import torch
from torch import Tensor, nn

from asr_app.torch_private import foreach_copy_, foreach_lerp_


class WeightCopies(nn.Module):
    """They follow the model to a device, but not to a dtype, and are in the state dict beside it.

    Make them while the model is still fp32 or wider. They are not buffers, which DDP would broadcast in every step.

    Args:
        fixed: Weights that are not averaged, so that a frozen pretrained encoder is held and stored once.
    """

    def __init__(self, model: nn.Module, average: dict[str, Tensor] | None, fixed: Collection[str] = ()) -> None:
        super().__init__()
        self._fixed = set(fixed)
        self._owner = (model,)  # Not a child.
        self._masters = {name: parameter.detach() for name, parameter in model.named_parameters()}
        self._average = {} if average is None else {name: average[name] for name in self._masters if name not in fixed}
        self._lent: list[Tensor] | None = None  # The weights whose place the average has taken.

    def masters(self) -> dict[str, Tensor]:
        """Each weight in fp32 or wider. A half one that was changed from outside takes the place of its master."""
        return {
            name: weight.detach()
            if weight.dtype.itemsize >= 4
            else torch.where(self._masters[name].to(weight.dtype) == weight, self._masters[name], weight.detach())
            for name, weight in self._owner[0].named_parameters()
        }

    def bind(self) -> dict[str, Tensor]:
        """Call once the model has its device and dtype. Returns what the optimiser must update."""
        self.take_back()  # An earlier fit may have ended within a validation.
        self._masters = self.masters()
        # Laid out alike, all are averaged in one launch.
        self._average = {
            name: torch.empty_like(master).copy_(self._average.get(name, master))
            for name, master in self._masters.items()
            if name not in self._fixed
        }
        parameters = self._owner[0].named_parameters()
        return {name: weight if weight.dtype.itemsize >= 4 else self._masters[name] for name, weight in parameters}

    def update_average(self, decay: float, updates: int) -> None:
        decay = min(decay, updates / (updates + 9))  # A young average follows closely, to forget its start.
        foreach_lerp_(list(self._average.values()), [self._masters[name] for name in self._average], 1 - decay)

    def lend_average(self) -> None:
        """Puts the average in the model's parameters, until `take_back`."""
        if self._average and self._lent is None:
            weights = self._averaged_parameters()
            self._lent = [weight.clone() for weight in weights]
            foreach_copy_(weights, list(self._average.values()))

    def take_back(self) -> None:
        if self._lent is not None:
            foreach_copy_(self._averaged_parameters(), self._lent)
            self._lent = None

    def state_dicts(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The model's, with the masters and with the average. A weight with two names is under both."""
        self.take_back()  # In case a validation is being cut short.
        model, masters = self._owner[0], self.masters()
        first_names = {weight: name for name, weight in model.named_parameters()}
        names = {name: first_names[weight] for name, weight in model.named_parameters(remove_duplicate=False)}
        raw, averaged = (
            dict(model.state_dict()) | {name: values[first] for name, first in names.items()}
            for values in (masters, masters | self._average)
        )
        return raw, averaged

    def _averaged_parameters(self) -> list[Tensor]:
        return [weight.detach() for name, weight in self._owner[0].named_parameters() if name in self._average]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        device = next(self._owner[0].parameters()).device  # The model has moved already.
        self._masters, self._average = (
            {name: value.to(device) for name, value in copies.items()} for copies in (self._masters, self._average)
        )
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        masters = self.masters()
        for name, weight in self._owner[0].named_parameters():
            destination[f"{prefix}average.{name}"] = self._average.get(name, masters[name])
            if weight.dtype.itemsize < 4:
                destination[f"{prefix}masters.{name}"] = masters[name]

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any) -> None:
        """Without an average, as from a state dict of the model alone, the weights stand for it."""
        for name, master in self._masters.items():
            if (stored := state_dict.get(f"{prefix}masters.{name}")) is not None:
                master.copy_(stored)
        for name, master in self.masters().items():
            stored = state_dict.get(f"{prefix}average.{name}", master)
            if name not in self._fixed:
                self._average[name] = torch.empty_like(master).copy_(stored)
