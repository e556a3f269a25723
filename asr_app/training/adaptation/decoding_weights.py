"""Chooses the weights of the transducer, the CTC head and the language model on transcribed speech.

Several searches propose hypotheses once, and each is scored exactly by all three. Any weights then only rank them.
A few minutes of speech have too few errors to tell near weights apart, so the measure is the number of errors that the
weights' own distribution over the hypotheses expects, which is smooth.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr_app.batching.batch import pad_rows
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.rescoring import ctc_scores, transducer_scores
from asr_app.decoding.scorers.base import whole_scores
from asr_app.decoding.scorers.language_model import LanguageModel
from asr_app.decoding.search import RERANKING_WEIGHT, Search
from asr_app.metrics.text import word_edits
from asr_app.model.transducer import Transducer
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.scoring_rules import scoring_rules
from asr_app.text.tokenizer import Tokenizer

_GRID: dict[str, Sequence[float | None]] = {
    "ctc_weight": (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.0),
    "lm_weight": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0, 1.2),
    "lm_bonus": (0.0, 0.5, 1.0, 1.5, 2.0, 2.5),
}
WEIGHTS = tuple(_GRID)
_IMPOSSIBLE = -1e4  # Stands for the log of 0, which a weight of 0 must cancel.


class Pool:
    """Of the `WEIGHTS`, only those that are `free` may differ from `asked`."""

    def __init__(
        self,
        model: Transducer,
        tokenizer: Tokenizer,
        normalizer: TextNormalizer,
        asked: DecodingConfig,
        free: Collection[str],
    ) -> None:
        self._model, self._tokenizer, self._asked = model, tokenizer, asked
        self._rules = scoring_rules("plain", normalizer, tokenizer)
        present = {"ctc_weight": "ctc" in model.heads, "lm_weight": bool(asked.lm), "lm_bonus": bool(asked.lm)}
        self._grid = {key: _GRID[key] if key in free and present[key] else [getattr(asked, key)] for key in WEIGHTS}
        is_greedy = asked.resolved(model.heads.keys(), model.traits.is_greedy).kind == "greedy"
        if is_greedy and len(self._grid["ctc_weight"]) > 1:
            self._grid["ctc_weight"] = [None] if model.traits.is_greedy else [1.0, None]
        self.has_choices = any(len(values) > 1 for values in self._grid.values())
        leads = {self._ctc_share(weight) > 0.5 for weight in self._grid["ctc_weight"]}
        proposers = [
            replace(asked, kind="beam", hotwords=[], ctc_weight=float(by_ctc), lm_weight=weight, lm_bonus=1.0)
            for by_ctc in sorted(leads)
            for weight in ((0.0, 0.4, 1.0) if asked.lm else (0.0,))
        ]
        self._searches = [Search(model, tokenizer, normalizer, config) for config in proposers]
        self._rows: list[Tensor] = []  # For each utterance, (hypotheses, 5): its three scores, its tokens, its errors.

    def add(self, utterances: list[Tensor], references: Sequence[str]) -> None:
        """Takes each one's (T, width) frames, and its transcript."""
        encoded, lengths = pad_rows(utterances)
        proposed = [found.token_lists() for search in self._searches for found in search(encoded, lengths)]
        for item, (frames, reference) in enumerate(zip(utterances, references, strict=True)):
            distinct = list(dict.fromkeys(tuple(found[item]) for found in proposed))
            tokens, counts = pad_rows([torch.tensor(each, dtype=torch.int64) for each in distinct])
            texts = [self._rules(self._tokenizer.decode(each)) for each in distinct]
            errors = word_edits(texts, [self._rules(reference)] * len(texts))[:, :3].sum(1)
            columns = [*self._scores(frames, tokens.to(frames.device)), counts, errors]
            self._rows.append(torch.stack([column.double() for column in columns], dim=1))

    def _scores(self, frames: Tensor, tokens: Tensor) -> list[Tensor]:
        """Of one utterance's hypotheses, by the transducer, the CTC head and the language model."""
        model = self._model
        encoded, lengths, tokens = frames[None], torch.tensor([len(frames)]), tokens[None]
        own = transducer_scores(model, encoded, lengths, tokens)
        ctc = ctc_scores(model.heads["ctc"](encoded), lengths, tokens) if "ctc" in model.heads else own
        lm = torch.zeros_like(own)
        if self._asked.lm and model.ngrams is not None:
            lm = whole_scores(LanguageModel(model.ngrams, 1.0, 0.0, encoded.device), tokens)
        return [part[0].cpu().nan_to_num(_IMPOSSIBLE, neginf=_IMPOSSIBLE) for part in (own, ctc, lm)]

    def best_settings(self) -> list[DecodingConfig]:
        """The tuned ones and then the untuned: with the language model, if there is one, and then without."""
        settings = [*self._tuned(self._asked, self._grid), self._asked]
        if self._asked.lm:
            alone = replace(self._asked, lm=None)
            settings += [*self._tuned(alone, {"ctc_weight": self._grid["ctc_weight"]}), alone]
        return [config for place, config in enumerate(settings) if config not in settings[:place]]

    def _tuned(self, base: DecodingConfig, grid: Mapping[str, Sequence[Any]]) -> list[DecodingConfig]:
        """The best for each head that may lead the search, the better one first."""
        if not self._rows:
            return []
        table = pad_sequence(self._rows, batch_first=True)
        padding = pad_sequence([torch.zeros(len(rows)) for rows in self._rows], True, -torch.inf)

        def expected_errors(config: DecodingConfig) -> float:
            share, scale = self._ctc_share(config.ctc_weight), config.lm_weight if config.lm else 0.0
            weights = torch.tensor([1 - share, share, scale, scale * config.lm_bonus], dtype=torch.float64)
            return float(((table[..., :4] @ weights + padding).softmax(1) * table[..., 4]).sum())

        choices = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
        configs = [replace(base, **choice) for choice in choices]
        best: dict[bool, DecodingConfig] = {}
        for config in sorted(configs, key=expected_errors):
            best.setdefault(config.ctc_leads, config)
        return list(best.values())

    def _ctc_share(self, weight: float | None) -> float:
        return weight if weight is not None else 0.0 if self._asked.kind == "greedy" else RERANKING_WEIGHT
