"""What a search returns, and the step of scoring that all searches share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from asr_app.text.tokenizer import BLANK


@dataclass(slots=True)
class Token:
    """A search gives its first three fields, and a `Weigher` fills in the rest."""

    id: int
    frame: int
    duration: int | None = None  # The frames that a TDT model gave it.
    doubt: float = field(default=0.0, compare=False)  # The chance that another label comes in its place, or none.
    doubt_of_ending: float = field(default=0.0, compare=False)  # The chance that its word goes on after it.
    doubt_among_labels: float = field(default=0.0, compare=False)  # The other labels' share of its own frame.
    is_weighed: bool = field(default=False, compare=False)  # For good.


@dataclass(frozen=True)
class Hypotheses:
    """One for each item of a batch, on the model's device."""

    tokens: Tensor  # (B, L), padded with the blank
    frames: Tensor  # (B, L): the encoder frame at which each token was written
    scores: Tensor  # (B,) fp64 log-probabilities; -inf where an item has fewer hypotheses than others
    durations: Tensor | None = None  # (B, L): the frames that a TDT model gave to each token

    def fields(self) -> list[Tensor]:
        return [tensor for tensor in vars(self).values() if tensor is not None]

    @property
    def lengths(self) -> Tensor:
        return (self.tokens != BLANK).sum(1)

    def token_lists(self) -> list[list[int]]:
        return [[token for token in tokens if token != BLANK] for tokens in self.tokens.tolist()]

    def written(self, first_frames: Sequence[int]) -> list[list[Token]]:
        """Each item's tokens, with frames that count on from its own first."""
        fields = [self.tokens.tolist(), self.frames.tolist()]
        fields.append([[None] * len(row) for row in fields[0]] if self.durations is None else self.durations.tolist())
        return [
            [Token(token, first + frame, *rest) for token, frame, *rest in zip(*rows, strict=True) if token != BLANK]
            for first, *rows in zip(first_frames, *fields, strict=True)
        ]


def on_host(found: list[Hypotheses]) -> list[Hypotheses]:
    """Copies them all for one wait. fp64 holds every field exactly."""
    tensors = [tensor for each in found for tensor in each.fields()]
    parts = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu().split([t.numel() for t in tensors])
    copies = (part.view(tensor.shape).to(tensor.dtype) for part, tensor in zip(parts, tensors, strict=True))
    return [Hypotheses(*(next(copies) for _ in each.fields())) for each in found]


def log_probabilities(logits: Tensor, blank_penalty: float) -> Tensor:
    """In fp32 or better. Every path has one blank a frame, so a penalty after the softmax would change nothing."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32), copy=bool(blank_penalty))
    if blank_penalty:
        logits[..., BLANK] -= blank_penalty
    return logits.log_softmax(-1)


def best_label(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The highest score but the blank's, and its id."""
    best, place = scores[..., 1:].max(-1)
    return best, place + 1
