"""Scores a checkpoint on a corpus."""

import time
from dataclasses import dataclass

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
from asr_app.hardware.memory import explaining_memory_errors
from asr_app.hardware.precision import Precision
from asr_app.progress import ShowProgress
from asr_app.recognition.overflow import require_finite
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

    @torch.no_grad()
    def __call__(self, corpus: Corpus, show: ShowProgress) -> Results:
        checkpoint, device = self.checkpoint, self.device
        model = checkpoint.build_model(self.precision.weights).to(device, non_blocking=True)
        search = Search(model, checkpoint.tokenizer, checkpoint.normalizer, self.decoding)
        remedy = search.memory_remedy("batch.max_seconds", self.batching.max_seconds)
        plan = plan_batches(corpus.durations, np.zeros(len(corpus), dtype=int), self.batching, model.frame_rate)
        requests = [BatchRequest(indices) for indices in plan]
        loader = checkpoint.dataset(corpus, model).loader(requests, self.workers, device)
        hypotheses: list[str] = []
        began = time.perf_counter()
        for done, loaded in enumerate(loader, 1):
            with explaining_memory_errors("a test batch", remedy):
                batch = unwrap(loaded).to(device)
                with self.precision.context(device):
                    encoded, lengths = model.encode(batch.waveforms, batch.waveform_lengths)
                    require_finite(encoded, batch.ids, self.precision)
                    best = search(encoded, lengths)[0]
            hypotheses += map(checkpoint.tokenizer.decode, best.token_lists())
            show("Decoding", done, len(plan))
        seconds = time.perf_counter() - began
        places = np.concatenate(plan).argsort().tolist()
        rules = self.rules or scoring_rules("plain", checkpoint.normalizer, checkpoint.tokenizer)
        counted_on = None if self.wer.device == "cpu" or device.type != "cuda" else device
        return Results.of(corpus, [hypotheses[at] for at in places], rules, seconds, counted_on)
