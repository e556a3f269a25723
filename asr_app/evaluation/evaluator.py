"""Scores a model on a corpus, by the very way that transcribes for its users."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from asr_app.batching.config import BatchConfig
from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.checkpoint.file import Checkpoint
from asr_app.corpus.utterances import Corpus
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.search import Search
from asr_app.evaluation.config import WerConfig
from asr_app.evaluation.results import Results
from asr_app.hardware.precision import Precision
from asr_app.model.transducer import Transducer
from asr_app.progress import ShowProgress
from asr_app.recognition.listener import Heard, Listener, Piece
from asr_app.text.scoring_rules import Rules, scoring_rules
from asr_app.text.spacing import joined


@dataclass(frozen=True)
class Evaluator:
    checkpoint: Checkpoint
    device: torch.device
    precision: Precision
    decoding: DecodingConfig
    wer: WerConfig
    batching: BatchConfig
    workers: int | None
    rules: Rules | None = None
    model: Transducer | None = None  # If it is built already: on the device, and in evaluation mode.

    @cached_property
    def listener(self) -> Listener:
        return Listener(self.checkpoint, self.device, self.precision, self.batching.max_seconds, self.model)

    @cached_property
    def search(self) -> Search:
        return self.listener.search(self.decoding)

    def __call__(self, corpus: Corpus, show: ShowProgress) -> Results:
        return self.compare(corpus, self.hear(corpus, show), [self.search])[0]

    def hear(self, corpus: Corpus, show: ShowProgress) -> Iterator[list[Heard]]:
        """Batches of encoded pieces, whose `recording` is their row in the corpus."""
        for batch in self.listener.hear(self._pieces(corpus, show), self.search):
            for heard in batch:
                if not heard.is_finite:
                    raise self.listener.overflow(corpus[heard.piece.recording].id)
            yield batch

    def compare(self, corpus: Corpus, heard: Iterable[list[Heard]], searches: Sequence[Search]) -> list[Results]:
        """Each search's results, from one encoding. `listener.search` makes them."""
        written: list[defaultdict[int, list[str]]] = [defaultdict(list) for _ in searches]
        began = time.perf_counter()
        for batch in heard:
            for search, texts in zip(searches, written, strict=True):
                for each, found in zip(batch, self.listener.read(batch, search, alternatives=False), strict=True):
                    texts[each.piece.recording].append(found.text)
        seconds = time.perf_counter() - began
        rules = self.rules or scoring_rules("plain", self.checkpoint.normalizer, self.checkpoint.tokenizer)
        device = self.device if self.wer.device != "cpu" else None
        rows = range(len(corpus))
        return [Results.of(corpus, [joined(texts[row]) for row in rows], rules, seconds, device) for texts in written]

    def _pieces(self, corpus: Corpus, show: ShowProgress) -> Iterator[Piece]:
        model = self.listener.model
        plan = plan_batches(corpus.durations, np.zeros(len(corpus), dtype=int), self.batching, model.frame_rate)
        loader = self.checkpoint.dataset(corpus, model).loader(list(map(BatchRequest, plan)), self.workers, self.device)
        for done, (rows, batch) in enumerate(zip(plan, map(unwrap, loader), strict=True), 1):
            for row, samples, length in zip(rows.tolist(), batch.waveforms, batch.waveform_lengths, strict=True):
                yield from self.listener.pieces(row, [samples[:length]], self.search)
            show("Decoding", done, len(plan))
