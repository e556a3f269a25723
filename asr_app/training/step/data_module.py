"""Deals the batch plan out to ranks and steps."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from asr_app.batching.batch import Batch
from asr_app.batching.config import BatchConfig
from asr_app.batching.dataset import BatchDataset, BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.batching.shares import epoch_rows
from asr_app.errors import UserError
from asr_app.training.launch.lightning_private import close_finished_epoch
from asr_app.training.state.progress import Progress


class Sealed:
    """A batch that Lightning does not look into. Its true precisions would round the waveforms."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def to(self, device: torch.device) -> Batch:
        """Lightning calls this just before a step."""
        return self._batch.to(device)


class Loader:
    """Not a DataLoader, so that Lightning adds no sampler: the batches are already this rank's.

    `length` is that of the whole epoch, of which a resumed one yields the rest.
    """

    def __init__(self, batches: Iterable[Batch | UserError], length: int) -> None:
        self._batches, self._length = batches, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Sealed]:
        return (Sealed(unwrap(loaded)) for loaded in self._batches)


class DataModule(LightningDataModule):
    """A step takes the plan's next `ranks * accumulate_grad_batches` batches. Ranks take them in turn.

    The limits are each rank's, as in Lightning, whose own would count from where a run resumed.
    """

    def __init__(
        self,
        sets: dict[str, BatchDataset],
        token_counts: np.ndarray,
        progress: Progress,
        *,
        batch: BatchConfig,
        frame_rate: float,
        seed: int,
        workers: int | None,
        weights: list[float] | None = None,
    ) -> None:
        super().__init__()
        self._sets, self._token_counts, self._progress = sets, token_counts, progress
        self._batch, self._frame_rate, self._seed, self._workers = batch, frame_rate, seed, workers
        self._weights = weights
        self.train_limit: int | float = 1.0
        self.valid_limit: int | float = 1.0
        self._planned: tuple[int, list[np.ndarray]] | None = None  # An epoch, and its plan.
        self._dealt_step_size = 0
        self._scoring_plans: dict[str, list[np.ndarray]] = {}

    @property
    def steps_done(self) -> int:
        """In this epoch."""
        return -(-self._progress.position // self._step_size)

    @property
    def steps_left(self) -> int:
        return max(-(-(len(self._plan(self._progress.epoch)) - self._progress.position) // self._step_size), 0)

    def require_the_dealt_step_size(self) -> None:
        if self._step_size != self._dealt_step_size:
            raise UserError("accumulate_grad_batches must not change within a fit; resume with the new value instead")

    def advance(self) -> None:
        self._progress.position += self._step_size
        self._progress.step += 1
        self.end_epoch_if_done()

    def end_epoch_if_done(self) -> bool:
        if done := not self.steps_left:
            self._progress.epoch, self._progress.position = self._progress.epoch + 1, 0
        return done

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer is not None:
            # Each epoch has its own plan, and its own length.
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
            if self.trainer.global_step == 0:
                self._progress.position = 0

    def train_dataloader(self) -> Loader:
        progress = self._progress
        if self.trainer is not None:
            close_finished_epoch(self.trainer)
            if progress.epoch != self.trainer.current_epoch:  # The Trainer's own limit has cut an epoch short.
                progress.epoch, progress.position = self.trainer.current_epoch, 0
        plan = self._plan(progress.epoch)
        rank, ranks = self._place
        size = self._dealt_step_size = self._step_size
        requests = []
        for first in range(progress.position, len(plan), size):
            batches = plan[first : first + size]
            # Lightning averages over ranks and accumulated batches. This undoes that, and divides by the whole
            # step's tokens, so the gradient is that of one large batch.
            weight = size / sum(int((self._token_counts[batch] + 1).sum()) for batch in batches)
            for slot in range(rank, size, ranks):
                if slot < len(batches):
                    seeds = np.random.SeedSequence([self._seed, progress.epoch, first + slot])
                    requests.append(BatchRequest(batches[slot], weight, int(seeds.generate_state(1)[0])))
                else:
                    requests.append(_filler(batches))
        return self._loader("train", requests, (self.steps_done + self.steps_left) * size // ranks)

    def val_dataloader(self) -> Loader:
        return self._scoring_loader("valid", self.valid_limit)

    def test_dataloader(self) -> Loader:
        if "test" not in self._sets:
            raise UserError("there is no test set; give data.test=PATH")
        return self._scoring_loader("test", 1.0)

    def largest_batches(self) -> list[Batch]:
        """This epoch's batches with the most padded seconds and with the most cells."""
        train, plan = self._sets["train"], self._plan(self._progress.epoch)
        seconds = np.array([len(batch) * train.corpus.durations[batch].max() for batch in plan])
        cells = seconds * [self._token_counts[batch].max() + 1 for batch in plan]
        places = sorted({int(seconds.argmax()), int(cells.argmax())})
        return [unwrap(train[BatchRequest(plan[place])]) for place in places]

    @property
    def _place(self) -> tuple[int, int]:
        """This rank, and the number of ranks."""
        return (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)

    @property
    def _step_size(self) -> int:
        return 1 if self.trainer is None else self.trainer.world_size * self.trainer.accumulate_grad_batches

    def _plan(self, epoch: int) -> list[np.ndarray]:
        if self._planned is None or self._planned[0] != epoch:
            corpus, shuffle = self._sets["train"].corpus, (self._seed, epoch)
            rows = np.arange(len(corpus)) if self._weights is None else epoch_rows(corpus, self._weights, *shuffle)
            plan = plan_batches(
                corpus.durations[rows], self._token_counts[rows], self._batch, self._frame_rate, shuffle
            )
            self._planned = epoch, [rows[batch] for batch in self._limited(plan, self.train_limit)]
        return self._planned[1]

    def _limited(self, plan: list[np.ndarray], limit: int | float) -> list[np.ndarray]:
        return plan[: limit * self._place[1] if isinstance(limit, int) else max(int(limit * len(plan)), 1)]

    def _scoring_loader(self, name: str, limit: int | float) -> Loader:
        if name not in self._scoring_plans:
            durations, token_counts = self._sets[name].corpus.durations, self._sets[name].token_counts()
            self._scoring_plans[name] = plan_batches(durations, token_counts, self._batch, self._frame_rate)
        plan, (rank, ranks) = self._scoring_plans[name], self._place
        count = len(self._limited(plan, limit))
        # The plan is in order of length, so a part is spread over it.
        requests = [BatchRequest(plan[(2 * part + 1) * len(plan) // (2 * count)]) for part in range(count)]
        requests += [_filler(plan)] * (-count % ranks)
        return self._loader(name, requests[rank::ranks], len(requests) // ranks)

    def _loader(self, name: str, requests: list[BatchRequest], length: int) -> Loader:
        trainer: Any = self.trainer
        where = (torch.device("cpu"), 1) if trainer is None else (trainer.strategy.root_device, trainer.num_devices)
        return Loader(self._sets[name].loader(requests, self._workers, *where), length)


def _filler(batches: list[np.ndarray]) -> BatchRequest:
    """One real utterance that counts for nothing: every rank must run as many batches as the others."""
    return BatchRequest(batches[-1][-1:], weight=0.0)
