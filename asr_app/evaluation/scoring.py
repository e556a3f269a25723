"""From a decoder's output to WER, CER and sentence errors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from asr_app.decoding.hypotheses import Hypotheses
from asr_app.errors import UserError
from asr_app.evaluation.config import WerConfig
from asr_app.metrics.text import ErrorCounts, character_edits, word_edits
from asr_app.metrics.tokens import TokenScorer
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.spacing import is_unspaced
from asr_app.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    words: ErrorCounts
    characters: ErrorCounts
    wrong_sentences: int
    sentences: int
    unspaced_sentences: int = 0  # Those whose reference is in a script without spaces.

    @classmethod
    def from_totals(cls, totals: Tensor) -> "Scores":
        values = totals.tolist()
        return cls(ErrorCounts(*values[:4]), ErrorCounts(*values[4:8]), *values[8:])

    @property
    def by_character(self) -> bool:
        """Whether the CER leads. Without spaces, a "word" is a whole sentence."""
        return 2 * self.unspaced_sentences > self.sentences

    @property
    def leading(self) -> ErrorCounts:
        return self.characters if self.by_character else self.words

    def __str__(self) -> str:
        """The lines of Kaldi's compute-wer."""
        lines = [
            f"%{name} {100 * c.rate:.2f} [ {c.errors} / {c.reference_length}, "
            f"{c.insertions} ins, {c.deletions} del, {c.substitutions} sub ]"
            for name, c in (("WER", self.words), ("CER", self.characters))[:: -1 if self.by_character else 1]
        ]
        rate = 100 * self.wrong_sentences / max(self.sentences, 1)
        return "\n".join([*lines, f"%SER {rate:.2f} [ {self.wrong_sentences} / {self.sentences} ]"])


class Scorer:
    """Scores batches as text on the host, or as ids on the model's device. The counts are the same."""

    def __init__(
        self, tokenizer: Tokenizer, config: WerConfig, device: torch.device, rules: TextNormalizer | None = None
    ) -> None:
        config.check(device.type)
        self._tokenizer, self._device = tokenizer, device
        self._rules = rules or str
        self._on_device: tuple[TokenScorer, TokenScorer] | None = None
        if config.device != "cpu" and device.type == "cuda":
            spellings = None if rules else tokenizer.spellings()
            cause = "the model's output is normalised" if rules else "the tokenizer has denormalisation rules"
            obstacle = f"{cause}, so its ids cannot be scored exactly on the GPU"
            if spellings is not None:
                self._on_device = self._device_scorers(spellings)
            elif config.device == "gpu":
                raise UserError(f"wer=gpu: {obstacle}; use wer=cpu")
            else:
                log.info("WER is scored on the CPU: %s.", obstacle)

    def _device_scorers(self, spellings: list[str | int]) -> tuple[TokenScorer, TokenScorer]:
        """With spaces, and without."""
        return TokenScorer(spellings, self._device), TokenScorer(list(map(_squeezed, spellings)), self._device)

    def zeros(self) -> Tensor:
        return torch.zeros(11, dtype=torch.int64, device=self._device)

    def counts(self, hypotheses: Hypotheses, references: Sequence[str]) -> Tensor:
        """A row for each utterance. Any sum of rows can be given to `Scores.from_totals`."""
        if self._on_device is None:
            texts = [self._rules(self._tokenizer.decode(tokens)) for tokens in hypotheses.token_lists()]
            return text_counts(texts, references).to(self._device, non_blocking=True)
        with_spaces, without = self._on_device
        tokens, lengths = hypotheses.tokens, hypotheses.lengths
        words, characters = with_spaces.edits(tokens, lengths, references)
        flags = list(map(is_unspaced, references))
        unspaced = torch.tensor(flags, dtype=torch.bool).to(self._device, non_blocking=True)
        if any(flags):
            squeezed = without.edits(tokens, lengths, ["".join(text.split()) for text in references])[1]
            characters = torch.where(unspaced[:, None], squeezed, characters)
        return _rows(words, characters, unspaced)


def text_counts(hypotheses: Sequence[str], references: Sequence[str], device: torch.device | None = None) -> Tensor:
    """As `Scorer.counts`, for normalised texts. Where a reference's script has no spaces, the CER counts none."""
    flags = list(map(is_unspaced, references))
    found, wanted = (
        ["".join(text.split()) if unspaced else text for text, unspaced in zip(texts, flags, strict=True)]
        for texts in (hypotheses, references)
    )
    unspaced = torch.tensor(flags, dtype=torch.bool)
    return _rows(
        word_edits(hypotheses, references, device).cpu(), character_edits(found, wanted, device).cpu(), unspaced
    )


def _rows(words: Tensor, characters: Tensor, unspaced: Tensor) -> Tensor:
    wrong = torch.where(unspaced[:, None], characters, words)[:, :3].any(1, keepdim=True).long()
    return torch.cat([words, characters, wrong, torch.ones_like(wrong), unspaced[:, None].long()], dim=1)


def _squeezed(spelling: str | int) -> str | int:
    if isinstance(spelling, str):
        return "".join(spelling.split())
    return "" if spelling < 0x80 and chr(spelling).isspace() else spelling
