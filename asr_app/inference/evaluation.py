"""Scores a checkpoint on a corpus."""

import numpy as np
import torch

from asr_app.data.batch import Order, unwrap
from asr_app.data.corpus import Corpus
from asr_app.data.measuring import ShowProgress
from asr_app.data.plan import BatchConfig, plan_batches
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.greedy import greedy_search
from asr_app.errors import UserError
from asr_app.inference.scoring import Scorer, Scores, WerConfig
from asr_app.model.checkpoint import Checkpoint
from asr_app.model.precision import Precision


@torch.no_grad()
def evaluate(
    checkpoint: Checkpoint,
    corpus: Corpus,
    *,
    device: torch.device,
    precision: Precision,
    decoding: DecodingConfig,
    wer: WerConfig,
    batching: BatchConfig,
    workers: int | None,
    show: ShowProgress,
) -> Scores:
    scorer = Scorer(checkpoint.tokenizer, wer, device)
    model = checkpoint.build_model(precision.weights).to(device)
    dataset = checkpoint.dataset(corpus)
    plan = plan_batches(corpus.durations, np.zeros(len(corpus), dtype=int), batching, checkpoint.model.frame_rate)
    totals = scorer.zeros()
    for done, loaded in enumerate(dataset.loader([Order(indices) for indices in plan], workers, device), 1):
        batch = unwrap(loaded).to(device)
        with precision.context(device):
            encoded, lengths = model.encode(batch.waveforms, batch.waveform_lengths)
            if not (finite := encoded.isfinite().flatten(1).all(1)).all():
                raise UserError(
                    f"the encoder's output for {batch.ids[int(finite.int().argmin())]} is not finite in "
                    f"{precision.name}; check that audio, or use precision=32-true"
                )
            totals += scorer.totals(greedy_search(model, encoded, lengths, decoding), batch.texts)
        show("Decoding", done, len(plan))
    return Scores.from_totals(totals)
