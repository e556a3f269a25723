"""Scores a model on a corpus, by the very way that transcribes for its users."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from asr_app.batching.config import BatchConfig
from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.checkpoint.file import Checkpoint
from asr_app.corpus.utterances import Corpus
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.search import Search
from asr_app.errors import UserError
from asr_app.evaluation.config import WerConfig
from asr_app.evaluation.results import Results
from asr_app.hardware.precision import Precision
from asr_app.model.transducer import Transducer
from asr_app.progress import ShowProgress
from asr_app.recognition.listener import Heard, Listener, Piece
from asr_app.recognition.streaming.stream import Stream, advance_streams
from asr_app.recognition.transcript import Transcript, join
from asr_app.text.scoring_rules import Rules, scoring_rules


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
    streaming: bool = False  # Whether each utterance goes through a stream.

    @cached_property
    def listener(self) -> Listener:
        return Listener(self.checkpoint, self.device, self.precision, self.batching.max_seconds, self.model)

    @cached_property
    def search(self) -> Search:
        return self.listener.search(self.decoding)

    def __call__(self, corpus: Corpus, show: ShowProgress) -> Results:
        if self.streaming:
            return self._streamed(corpus, show)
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
        written: list[defaultdict[int, list[Transcript]]] = [defaultdict(list) for _ in searches]
        began = time.perf_counter()
        for batch in heard:
            for search, parts in zip(searches, written, strict=True):
                for each, found in zip(batch, self.listener.read(batch, search, alternatives=False), strict=True):
                    parts[each.piece.recording].append(found)
        seconds = time.perf_counter() - began
        return [self._scored(corpus, parts, seconds) for parts in written]

    def _streamed(self, corpus: Corpus, show: ShowProgress) -> Results:
        written: defaultdict[int, list[Transcript]] = defaultdict(list)
        began = time.perf_counter()
        for batch in self._batches(corpus, show):
            streams = {Stream(self.listener, self.search): samples for samples in batch.values()}
            advance_streams(streams, self.listener.rate)
            for row, found in zip(batch, advance_streams(dict.fromkeys(streams), self.listener.rate), strict=True):
                if isinstance(found, UserError):
                    raise self.listener.overflow(corpus[row].id)
                written[row].append(found)
        return self._scored(corpus, written, time.perf_counter() - began)

    def _scored(self, corpus: Corpus, parts: defaultdict[int, list[Transcript]], seconds: float) -> Results:
        rules = self.rules or scoring_rules("plain", self.checkpoint.normalizer, self.checkpoint.tokenizer)
        device = self.device if self.wer.device != "cpu" else None
        found = [join(parts[row]) for row in range(len(corpus))]
        return Results.of(corpus, [each.text for each in found], rules, seconds, device, [each.words for each in found])

    def _pieces(self, corpus: Corpus, show: ShowProgress) -> Iterator[Piece]:
        for batch in self._batches(corpus, show):
            for row, samples in batch.items():
                yield from self.listener.pieces(row, [samples], self.search)

    def _batches(self, corpus: Corpus, show: ShowProgress) -> Iterator[dict[int, Tensor]]:
        """Each row's samples."""
        model = self.listener.model
        plan = plan_batches(corpus.durations, np.zeros(len(corpus), dtype=int), self.batching, model.frame_rate)
        loader = self.checkpoint.dataset(corpus, model).loader(list(map(BatchRequest, plan)), self.workers, self.device)
        for done, (rows, batch) in enumerate(zip(plan, map(unwrap, loader), strict=True), 1):
            padded = zip(rows.tolist(), batch.waveforms, batch.waveform_lengths, strict=True)
            yield {row: samples[:length] for row, samples, length in padded}
            show("Decoding", done, len(plan))
