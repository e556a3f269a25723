"""The validation set as one set of weights hears it, under several decoding settings."""

from dataclasses import dataclass, replace

import torch

from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.corpus.utterances import Corpus
from asr_app.decoding.config import DecodingConfig
from asr_app.evaluation.evaluator import Evaluator
from asr_app.progress import ShowProgress
from asr_app.text.ngrams import NGrams
from asr_app.training.adaptation.decoding_weights import Pool


@dataclass(frozen=True)
class Trial:
    decoding: DecodingConfig
    ngrams: NGrams | None
    wer: float


class Validation:
    def __init__(self, evaluator: Evaluator, corpus: Corpus, show: ShowProgress) -> None:
        self._evaluator, self._corpus, self._show = evaluator, corpus, show

    @torch.no_grad()
    def trials(
        self, asked: DecodingConfig, free: list[str], *others: tuple[DecodingConfig, NGrams | None]
    ) -> list[Trial]:
        ev = self._evaluator
        checkpoint = ev.checkpoint
        model = checkpoint.build_model(ev.precision.weights).to(ev.device)
        bases = [asked] if asked.lm is None else [asked, replace(asked, lm=None)]
        pools = [Pool(model, checkpoint.tokenizer, checkpoint.normalizer, base, free) for base in bases]
        dataset = checkpoint.dataset(self._corpus, model)
        if any(pool.has_choices for pool in pools):
            for indices in plan_batches(self._corpus.durations, dataset.token_counts(), ev.batching, model.frame_rate):
                batch = unwrap(dataset[BatchRequest(indices)]).to(ev.device)
                with ev.precision.context(ev.device):
                    heard = model.encode(batch.waveforms, batch.waveform_lengths)
                    for pool in pools:
                        pool.add(*heard, batch.texts, checkpoint.scored_text)
        settings = [(c, c.lm and checkpoint.language_model) for pool in pools for c in pool.best_settings()]
        return [
            Trial(
                c,
                n,
                replace(ev, decoding=c, checkpoint=replace(checkpoint, language_model=n))(
                    self._corpus, self._show
                ).scores.words.rate,
            )
            for c, n in [*settings, *others]
        ]
