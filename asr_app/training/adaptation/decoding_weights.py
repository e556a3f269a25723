"""Chooses the weights of the transducer, the CTC head and the language model on transcribed speech.

Several searches propose hypotheses once, and each is scored exactly by all three. Any weights then only rank them.
A few minutes of speech have too few errors to tell near weights apart, so the measure is the number of errors that the
weights' own distribution over the hypotheses expects, which is smooth.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.rescoring import ctc_scores, transducer_scores
from asr_app.decoding.scorers.base import whole_scores
from asr_app.decoding.scorers.language_model import LanguageModel
from asr_app.decoding.search import RERANKING_WEIGHT, Search
from asr_app.metrics.text import word_edits
from asr_app.model.transducer import Transducer
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import BLANK, Tokenizer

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
        self._model, self._asked = model, asked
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

    def add(
        self, encoded: Tensor, lengths: Tensor, references: Sequence[str], text_of: Callable[[Sequence[int]], str]
    ) -> None:
        model = self._model
        proposed = [found.token_lists() for search in self._searches for found in search(encoded, lengths)]
        for item, (length, reference) in enumerate(zip(lengths.tolist(), references, strict=True)):
            distinct = list(dict.fromkeys(tuple(found[item]) for found in proposed))
            rows = pad_sequence([torch.tensor(tokens, dtype=torch.int64) for tokens in distinct], batch_first=True)
            tokens, heard = rows[None].to(encoded.device), (encoded[item : item + 1, :length], lengths[item : item + 1])
            own = transducer_scores(model, *heard, tokens)
            ctc = ctc_scores(model.heads["ctc"](heard[0]), heard[1], tokens) if "ctc" in model.heads else own
            lm = torch.zeros_like(own)
            if self._asked.lm and model.ngrams is not None:
                lm = whole_scores(LanguageModel(model.ngrams, 1.0, 0.0, encoded.device), tokens)
            texts = list(map(text_of, distinct))
            errors = word_edits(texts, [reference] * len(texts))[:, :3].sum(1)
            scores = [part[0].cpu().nan_to_num(_IMPOSSIBLE, neginf=_IMPOSSIBLE) for part in (own, ctc, lm)]
            self._rows.append(torch.stack([part.double() for part in (*scores, (rows != BLANK).sum(1), errors)], dim=1))

    def best_settings(self) -> list[DecodingConfig]:
        """The best for each head that may lead the search, the better one first, and then the untuned ones."""
        if not self._rows:
            return [self._asked]
        table = pad_sequence(self._rows, batch_first=True)
        padding = pad_sequence([torch.zeros(len(rows)) for rows in self._rows], True, -torch.inf)
        risks = {}
        for ctc, lm, bonus in itertools.product(*self._grid.values()):
            share, scale = self._ctc_share(ctc), lm or 0.0
            weights = torch.tensor([1 - share, share, scale, scale * (bonus or 0.0)], dtype=torch.float64)
            risks[ctc, lm, bonus] = float(((table[..., :4] @ weights + padding).softmax(1) * table[..., 4]).sum())
        best: dict[bool, DecodingConfig] = {}
        for values in sorted(risks, key=risks.__getitem__):
            changes = dict(zip(WEIGHTS, values, strict=True))
            best.setdefault(self._ctc_share(values[0]) > 0.5, replace(self._asked, **changes))  # type: ignore[arg-type]
        tuned = list(best.values())
        return tuned if self._asked in tuned else [*tuned, self._asked]

    def _ctc_share(self, weight: float | None) -> float:
        return weight if weight is not None else 0.0 if self._asked.kind == "greedy" else RERANKING_WEIGHT
