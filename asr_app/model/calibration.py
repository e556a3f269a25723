"""From the probability that a model gives to a word, to how often such a word is right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_LEAST = 1e-7  # Of a probability, and of its complement.
# How far the slope's logarithm, the shift and the floor's log-odds are expected to lie from those before. So a few
# errors move them only a little.
_SPREADS = (0.2, 0.5, 1.0)


@dataclass(frozen=True)
class Calibration:
    """A straight line between log-odds (Platt 1999), under a ceiling.

    Attributes:
        floor: The share of the surest words that are wrong all the same, as where a transcript spells one otherwise.
    """

    slope: float = 1.0
    shift: float = 0.0
    floor: float = 0.002

    def __call__(self, doubt: float) -> float:
        """A word's confidence, given the model's probability that it is wrong."""
        doubt = min(max(doubt, _LEAST), 1 - _LEAST)
        return (1 - self.floor) / (1 + math.exp(-self.slope * math.log((1 - doubt) / doubt) - self.shift))

    @torch.enable_grad()
    def refitted(self, confidences: Sequence[float], are_right: Sequence[bool]) -> "Calibration":
        """The likeliest for words that got their confidences from this one."""
        given = torch.tensor(confidences, dtype=torch.float64) / (1 - self.floor)
        odds, right = (given.logit(1e-15) - self.shift) / self.slope, torch.tensor(are_right, dtype=torch.bool)
        before = odds.new_tensor([math.log(self.slope), self.shift, math.log(self.floor / (1 - self.floor))])
        found = before.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([found], max_iter=100, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            optimizer.zero_grad()
            sure = F.logsigmoid(-found[2]) + F.logsigmoid(found[0].exp() * odds + found[1])
            surprise = -sure[right].sum() - (-sure[~right].expm1()).log().sum()
            total = (surprise + ((found - before) / odds.new_tensor(_SPREADS)).square().sum() / 2) / (len(odds) + 1)
            total.backward()
            return total

        optimizer.step(cost)
        log_slope, shift, floor_odds = found.tolist()
        return Calibration(math.exp(log_slope), shift, 1 / (1 + math.exp(-floor_odds)))
