"""Turns chosen utterances into batches, in this process or in workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from asr_app.audio.files import load_audio
from asr_app.batching.acoustics import Acoustics
from asr_app.batching.batch import Batch, pad_rows
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError, dead_worker
from asr_app.hardware.devices import loader_workers
from asr_app.hardware.workers import start_worker
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer, count_tokens


@dataclass(frozen=True)
class BatchRequest:
    """A request for one batch."""

    indices: np.ndarray
    weight: float = 1.0  # Multiplies the summed costs. A batch of weight 0 only keeps a rank in step with the others.
    seed: int = 0  # Of augmentation and dropout.


class _Loader(DataLoader[Batch | UserError]):
    def __iter__(self) -> Any:
        try:
            yield from super().__iter__()
        except (ConnectionError, EOFError, FileNotFoundError) as error:  # A batch's memory is fetched from its worker.
            if not self.num_workers:
                raise
            raise dead_worker(repr(error)) from None


class BatchDataset(Dataset[Batch | UserError]):
    """`normalizer` makes a label's reference, and its target too, unless `targets` has rules of its own for that."""

    def __init__(
        self,
        corpus: Corpus,
        normalizer: TextNormalizer,
        tokenizer: Tokenizer,
        sample_rate: int,
        acoustics: Acoustics | None = None,
        targets: Callable[[str], str] | None = None,
    ) -> None:
        self.corpus = corpus
        self._normalizer = normalizer
        self._tokenizer = tokenizer
        self._sample_rate = sample_rate
        self._acoustics = acoustics
        self._targets = targets or normalizer

    def token_counts(self) -> np.ndarray:
        counts = count_tokens(self._tokenizer, map(self._targets, self.corpus.texts()))
        return np.fromiter(counts, dtype=np.int64, count=len(self.corpus))

    def __getitem__(self, request: BatchRequest) -> Batch | UserError:
        """An error is returned, for `unwrap` to raise: a loader's worker would bury its message in a traceback."""
        utterances = [self.corpus[index] for index in request.indices.tolist()]
        waveforms = []
        for utterance in utterances:
            try:
                waveforms.append(load_audio(utterance.audio, self._sample_rate))
            except UserError as error:
                return UserError(f"{utterance.origin}: {error}")
        if self._acoustics is not None:
            random = np.random.default_rng(request.seed)
            try:
                waveforms = [self._acoustics(samples, self._sample_rate, random) for samples in waveforms]
            except UserError as error:
                return UserError(f"a noise or a room response has changed since the run began: {error}")
        labels = [utterance.text for utterance in utterances]
        targets = [torch.tensor(self._tokenizer.encode(self._targets(label)), dtype=torch.int64) for label in labels]
        ids = tuple(utterance.id for utterance in utterances)
        references = tuple(self._tokenizer.rewritten(self._normalizer(label)) for label in labels)
        return Batch(*pad_rows(waveforms), *pad_rows(targets), ids, references, request.weight, request.seed)

    def loader(
        self, requests: Sequence[BatchRequest], workers: int | None, device: torch.device, local_ranks: int = 1
    ) -> DataLoader[Batch | UserError]:
        """With `workers` None, their number follows the device and the cores."""
        if workers is None:
            workers = min(loader_workers(device, local_ranks), len(requests))
        return _Loader(
            self,
            batch_size=None,
            sampler=requests,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=start_worker,
        )


def unwrap(loaded: Batch | UserError) -> Batch:
    if isinstance(loaded, UserError):
        raise loaded
    return loaded
