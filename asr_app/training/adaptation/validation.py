"""The validation set as one set of weights hears it, scored under several decoding settings."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from asr_app.corpus.utterances import Corpus
from asr_app.decoding.config import DecodingConfig
from asr_app.evaluation.evaluator import Evaluator
from asr_app.evaluation.results import Results
from asr_app.progress import ShowProgress
from asr_app.recognition.listener import Heard
from asr_app.text.ngrams import NGrams
from asr_app.training.adaptation.decoding_weights import Pool

_SAMPLE_SECONDS = 1800  # Of the set, whose frames are held in memory while the weights are chosen.
_POOLED_TOGETHER = 16


@dataclass(frozen=True)
class Trial:
    decoding: DecodingConfig
    ngrams: NGrams | None
    results: Results
    is_for_the_file_alone: bool  # It leaves out a language model that was asked for, so the run does not take it.

    @property
    def wer(self) -> float:
        return self.results.scores.words.rate


class Validation:
    def __init__(self, evaluator: Evaluator, corpus: Corpus, show: ShowProgress) -> None:
        self._evaluator, self._corpus, self._show = evaluator, corpus, show

    def trials(
        self, asked: DecodingConfig, free: list[str], *others: tuple[DecodingConfig, NGrams | None]
    ) -> list[Trial]:
        """Of the most promising values of the `free` keys, of `asked` itself, and last of the `others`."""
        evaluator, corpus = self._evaluator, self._corpus
        checkpoint = evaluator.checkpoint
        pool = Pool(evaluator.listener.model, checkpoint.tokenizer, checkpoint.normalizer, asked, free)
        heard = None
        if pool.has_choices:
            count = int(np.ceil(len(corpus) * min(_SAMPLE_SECONDS / corpus.durations.sum(), 1)))
            sample = corpus.select(np.linspace(0, len(corpus) - 1, count).round().astype(int))
            batches = list(evaluator.hear(sample, self._show))
            self._fill(pool, sample, batches)
            heard = batches if count == len(corpus) else None
        settings = [(config, checkpoint.language_model if config.lm else None) for config in pool.best_settings()]
        alone = [bool(asked.lm) and not config.lm for config, _ in settings] + [False] * len(others)
        settings += others
        searches = [evaluator.listener.search(config, ngrams) for config, ngrams in settings]
        results = evaluator.compare(corpus, heard or evaluator.hear(corpus, self._show), searches)
        return [
            Trial(config, ngrams, found, is_alone)
            for (config, ngrams), found, is_alone in zip(settings, results, alone, strict=True)
        ]

    @torch.no_grad()
    def _fill(self, pool: Pool, sample: Corpus, batches: list[list[Heard]]) -> None:
        pieces = defaultdict(list)
        for batch in batches:
            for heard in batch:
                pieces[heard.piece.recording].append(heard.frames)
        rows = list(pieces)
        with self._evaluator.precision.context(self._evaluator.device):
            for first in range(0, len(rows), _POOLED_TOGETHER):
                group = rows[first : first + _POOLED_TOGETHER]
                pool.add([torch.cat(pieces[row]) for row in group], [sample[row].text for row in group])
                self._show("Weighing the heads", first + len(group), len(rows))
