"""The CTC head as a scorer within the transducer's beam (Watanabe et al. 2017)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.decoding.scorers.base import END
from asr_app.hardware.masks import valid_frames
from asr_app.text.tokenizer import BLANK

# The recurrences are running sums, in which an infinity would become NaN.
_LEAST, _IMPOSSIBLE = -300.0, -1e6


class CtcPrefixScorer:
    """Scores each next token by its probability under CTC, given the tokens so far and the whole utterance.

    A finished hypothesis has then collected exactly its CTC log-probability. A state is (2, T + 2): the
    log-probabilities that the first t frames write the tokens and end in a label, and in a blank; then the last token.
    """

    def __init__(self, logits: Tensor, lengths: Tensor, weight: float) -> None:
        padding = ~valid_frames(lengths, logits.shape[1], logits.device)[..., None]
        log_probs = logits.log_softmax(2, dtype=torch.float64).clamp_(min=_LEAST).masked_fill_(padding, _LEAST)
        self._probabilities = log_probs.exp().masked_fill_(padding, 0)  # (B, T, V)
        self._log_probs = log_probs.transpose(1, 2).contiguous()  # (B, V, T)
        self._blanks = F.pad(log_probs[..., BLANK].masked_fill(padding[..., 0], 0).cumsum(1), (1, 0))[:, None]
        self._items = torch.arange(len(logits), device=logits.device)[:, None]
        self._weight = weight

    def start(self, batch: int, size: int) -> Tensor:
        rows = torch.stack([torch.full_like(self._blanks, _IMPOSSIBLE), self._blanks], dim=2)
        return F.pad(rows, (0, 1), value=BLANK).repeat(1, size, 1, 1)

    def scores(self, states: Tensor) -> Tensor:
        masses, last = states[..., :-1], states[..., 0, -1].long()
        after_label, after_blank = (masses - masses.amax((2, 3), keepdim=True)).exp_().unbind(2)
        total = after_label + after_blank
        following = total[..., :-1] @ self._probabilities
        # The same token again needs a blank between.
        repeated = (after_blank[..., :-1] * self._probabilities[self._items, :, last]).sum(2, keepdim=True)
        following.scatter_(2, last[..., None], repeated)
        following[..., END] = total[..., -1]
        return (following / following.sum(2, keepdim=True)).log_().mul_(self._weight)

    def advance(self, states: Tensor, labels: Tensor) -> Tensor:
        after_label, after_blank = states[..., :-2].unbind(2)
        repeats = (labels == states[..., 0, -1])[..., None]
        ready = torch.where(repeats, after_blank, torch.logaddexp(after_label, after_blank))
        own = self._log_probs[self._items, labels]
        run = own.cumsum(2)
        after_label = F.pad(run + (ready + own - run).logcumsumexp(2), (1, 0), value=_IMPOSSIBLE)
        waited = F.pad((after_label - self._blanks)[..., :-1].logcumsumexp(2), (1, 0), value=_IMPOSSIBLE)
        last = labels[..., None, None].expand(-1, -1, 2, 1)
        return torch.cat([torch.stack([after_label, self._blanks + waited], dim=2), last], dim=3)
