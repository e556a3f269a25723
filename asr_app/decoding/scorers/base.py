"""What guides a search beside the transducer: a language model, hotwords, or the CTC head."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from asr_app.text.tokenizer import BLANK

END = BLANK  # The blank adds no text, so its column holds the score of ending the text.


class Scorer(Protocol):
    """A state depends only on a hypothesis's tokens. It is one tensor, whose first dimensions are (B, K)."""

    def start(self, batch: int, size: int) -> Tensor: ...

    def scores(self, states: Tensor) -> Tensor:
        """(B, K, V): what each next token adds to a hypothesis's score, with the scorer's weight. A new tensor."""

    def advance(self, states: Tensor, labels: Tensor) -> Tensor:
        """The states after (B, K) labels. Those after a blank are not used."""


def summed_scores(scorers: Sequence[Scorer], states: Sequence[Tensor]) -> Tensor:
    first, *others = (scorer.scores(state) for scorer, state in zip(scorers, states, strict=True))
    return sum(others, first)


def advanced(scorers: Sequence[Scorer], states: Sequence[Tensor], labels: Tensor) -> list[Tensor]:
    return [scorer.advance(state, labels) for scorer, state in zip(scorers, states, strict=True)]


def whole_scores(scorer: Scorer, tokens: Tensor) -> Tensor:
    """(B, K), of finished (B, K, L) hypotheses that are padded with the blank."""
    states = scorer.start(*tokens.shape[:2])
    total = tokens.new_zeros(tokens.shape[:2], dtype=torch.float64)
    ended = torch.zeros_like(total, dtype=torch.bool)
    for labels in torch.nn.functional.pad(tokens, (0, 1), value=END).unbind(2):
        total = total + scorer.scores(states).gather(2, labels[..., None])[..., 0].masked_fill(ended, 0)
        states, ended = scorer.advance(states, labels), labels == END
    return total
