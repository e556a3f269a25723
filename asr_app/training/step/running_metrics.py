"""Sums over training steps and over a set's batches, which the module logs."""

import math
import time
from dataclasses import dataclass, field

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from asr_app.batching.batch import Batch
from asr_app.decoding.hypotheses import Hypotheses
from asr_app.evaluation.scoring import Scorer, Scores
from asr_app.training.launch.ranks import sum_over_ranks
from asr_app.training.step.guard import Verdict

_SAMPLES = 4


@dataclass
class StepTally:
    """Means leave out the steps that changed nothing, and are NaN without any other."""

    began: float = field(default_factory=time.monotonic)
    samples: int = 0
    accepted: int = 0
    loss_sum: float = 0.0
    norm_sum: float = 0.0

    def add(self, verdict: Verdict) -> None:
        self.samples += verdict.samples
        if verdict.accepted:
            self.accepted += 1
            self.loss_sum += verdict.loss
            self.norm_sum += verdict.gradient_norm

    @property
    def loss(self) -> float:
        return self.loss_sum / (self.accepted or math.nan)

    @property
    def gradient_norm(self) -> float:
        return self.norm_sum / (self.accepted or math.nan)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began


@dataclass(frozen=True)
class SetResult:
    loss: float
    scores: Scores
    samples: list[tuple[str, list[int]]]  # A reference, and its hypothesis's tokens.


class SetTally:
    """Stays on the device until the set ends."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._counts = scorer, scorer.zeros()
        self._loss_and_tokens = self._counts.new_zeros(2, dtype=torch.float64)
        self._samples: list[tuple[str, Hypotheses]] = []
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def add(self, batch: Batch, costs: Tensor, found: Hypotheses) -> None:
        self._loss_and_tokens[0].add_(costs.sum())
        self._loss_and_tokens[1].add_(int((batch.target_lengths + 1).sum()))
        self._counts += self._scorer.counts(found, batch.texts).sum(0)
        if len(self._samples) < _SAMPLES:
            self._samples.append((batch.texts[0], found))

    def result(self, trainer: Trainer) -> SetResult:
        """Over all ranks."""
        loss, tokens = sum_over_ranks(trainer, self._loss_and_tokens).tolist()
        scores = Scores.from_totals(sum_over_ranks(trainer, self._counts))
        return SetResult(loss / tokens, scores, [(text, found.token_lists()[0]) for text, found in self._samples])
