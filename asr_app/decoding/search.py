"""The search that the `decoding` settings ask for.

With a CTC weight w, a hypothesis scores (1 - w) * the transducer's log-probability + w * the CTC head's, plus what the
language model and the hotwords add.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from asr_app.decoding.config import STORED, TRAINING_TEXT, DecodingConfig, plain
from asr_app.decoding.hypotheses import Hypotheses, log_probabilities
from asr_app.decoding.rescoring import ctc_scores, reranked, stacked, transducer_scores
from asr_app.decoding.scorers.base import Scorer, whole_scores
from asr_app.decoding.scorers.ctc_prefix import CtcPrefixScorer
from asr_app.decoding.scorers.hotwords import Hotwords, as_normalised, plain_bonus
from asr_app.decoding.scorers.language import Language
from asr_app.decoding.scorers.language_model import LanguageModel
from asr_app.decoding.scorers.sources import listed_hotwords, weighted_phrases, writing_rules
from asr_app.decoding.searches.beam import BeamSearch, beam_search
from asr_app.decoding.searches.ctc_search import best_path, prefix_search
from asr_app.decoding.searches.driver import Driver
from asr_app.decoding.searches.greedy import GreedySearch
from asr_app.errors import UserError
from asr_app.model.transducer import Transducer
from asr_app.text.language_models import read_language_model
from asr_app.text.ngrams import NGrams
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer

# Where none is given, and the model has the head. Checkpoints store None, so another value would change their results.
RERANKING_WEIGHT = 0.3
# Among thousands of pieces with capitals, each is so unlikely that a beam would drop words. A stored language model
# comes with a bonus that was chosen for it.
_STYLED_BONUS = 4.0

GivenHotwords = Iterable[str] | Mapping[str, float] | os.PathLike[str]


class Search:
    """Of one model, on the device where that is now. `ngrams` stands in for what `config.lm` names, if that is read."""

    def __init__(
        self,
        model: Transducer,
        tokenizer: Tokenizer,
        normalizer: TextNormalizer,
        config: DecodingConfig,
        ngrams: NGrams | None = None,
    ) -> None:
        self._model, self._tokenizer, self._normalizer, self._asked = model, tokenizer, normalizer, config
        self.config = config = config.resolved(model.heads.keys(), model.traits.is_greedy)
        self.is_greedy, device = config.kind == "greedy", model.joiner.output.weight.device
        # A search adds its scorers to the leading head's own log-probability, so they are divided by its weight.
        weight = config.ctc_weight or 0.0
        self._lead = 1.0 if self.is_greedy else max(weight, 1 - weight)
        self._ngrams = ngrams or self._language_model()
        self._hotwords = listed_hotwords(config.hotwords)
        weights = weighted_phrases(self._hotwords, tokenizer, normalizer)
        self.lm: Scorer | None = None  # All that guides greedy search.
        if self._ngrams is not None and config.lm_weight:
            bonus = config.lm_bonus + _STYLED_BONUS * (model.traits.writes_sentences and config.lm != STORED)
            self.lm = LanguageModel(self._ngrams, config.lm_weight / self._lead, bonus, device)
        self.lead_in: Tensor | None = None
        if config.language is not None:
            self.lm = language = Language(config.language, model, tokenizer.piece_bytes(), weights, self.lm)
            self.lead_in = language.lead_in
        self._scorers: list[Scorer] = [] if self.lm is None else [self.lm]
        if weights:
            scale = config.hotword_bonus / self._lead
            bonuses = {phrase: scale * weight * plain_bonus(phrase) for phrase, weight in weights.items()}
            pieces = tokenizer.piece_bytes()
            if model.traits.is_styled:
                pieces = [as_normalised(piece, normalizer) for piece in pieces]
            self._scorers.append(Hotwords(bonuses, pieces, device))
        # A stream resumes these.
        self.greedy_driver = GreedySearch(model, config, self.lm)
        self.driver: Driver = self.greedy_driver if self.is_greedy else BeamSearch(model, config, self._scorers)

    def with_hotwords(self, hotwords: GivenHotwords) -> "Search":
        """A string is one phrase here, and only a `Path` is a file."""
        added = [hotwords] if isinstance(hotwords, str) else listed_hotwords(plain(hotwords or ()))
        if not added:
            return self
        config = replace(self._asked, hotwords=[*self._hotwords, *added])
        return Search(self._model, self._tokenizer, self._normalizer, config, self._ngrams)

    @torch.no_grad()
    def __call__(self, encoded: Tensor, lengths: Tensor) -> list[Hypotheses]:
        """The batch's best hypotheses, then its second best, and so on."""
        model, weight = self._model, self.config.ctc_weight
        if self.is_greedy:
            return [self.greedy(encoded, lengths)]
        if self.config.ctc_leads:
            return self._led_by_ctc(encoded, lengths)
        guide = [CtcPrefixScorer(model.heads["ctc"](encoded), lengths, weight / self._lead)] if weight else []
        ranked = beam_search(model, encoded, lengths, self.config, [*self._scorers, *guide])
        if weight is None:
            found = stacked(ranked)
            return reranked(found, self.with_ctc(found.tokens, found.scores, encoded, lengths))
        return [replace(found, scores=found.scores * self._lead) for found in ranked] if weight else ranked

    @torch.no_grad()
    def greedy(self, encoded: Tensor, lengths: Tensor) -> Hypotheses:
        """By the head that leads, and with no hotwords."""
        if self.config.ctc_leads:
            return best_path(self._ctc_log_probs(encoded), lengths, self.lm)
        return self.greedy_driver(encoded, lengths)[0]

    def with_ctc(self, tokens: Tensor, scores: Tensor, encoded: Tensor, lengths: Tensor) -> Tensor:
        """The (B, K) scores of a finished beam, the best first, once they are mixed with the CTC head's."""
        ctc = ctc_scores(self._model.heads["ctc"](encoded), lengths, tokens)
        ctc = sum((whole_scores(scorer, tokens) for scorer in self._scorers), ctc)  # So theirs stay whole.
        # CTC needs a frame for each token. As in training, speech that is too fast for it is left to the transducer.
        return torch.where(ctc[:, :1].isfinite(), (1 - RERANKING_WEIGHT) * scores + RERANKING_WEIGHT * ctc, scores)

    def _led_by_ctc(self, encoded: Tensor, lengths: Tensor) -> list[Hypotheses]:
        log_probs = self._ctc_log_probs(encoded)
        found = stacked(prefix_search(log_probs, lengths, self.config.beam_size, self._scorers))
        scores = self._lead * (found.scores + ctc_scores(log_probs, lengths, found.tokens))
        if self._lead < 1:
            scores += (1 - self._lead) * transducer_scores(self._model, encoded, lengths, found.tokens)
        return reranked(found, scores)

    def _ctc_log_probs(self, encoded: Tensor) -> Tensor:
        return log_probabilities(self._model.heads["ctc"](encoded), self.config.blank_penalty)

    def _language_model(self) -> NGrams | None:
        if (source := self.config.lm) == TRAINING_TEXT:
            raise UserError(
                f"decoding.lm={source} is for training, as a checkpoint does not hold its training text; give a text "
                "file, or leave it out for the language model that the checkpoint has"
            )
        if source == STORED and self._model.ngrams is None:
            raise UserError(f"decoding.lm={source}, but the checkpoint has no language model; give a text or ARPA file")
        if source is None or source == STORED:
            return self._model.ngrams if source else None
        rules = writing_rules(self._model.traits, self._tokenizer, self._normalizer)
        return read_language_model(source, self._tokenizer, rules)
