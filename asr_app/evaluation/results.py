"""A test set's results, and what can be said of them as a whole."""

import itertools
import unicodedata
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from asr_app.audio.files import Audio
from asr_app.corpus.utterances import Corpus
from asr_app.evaluation.alignment import align
from asr_app.evaluation.confidence import ConfidenceScores, spread_by
from asr_app.evaluation.scoring import Scores, text_counts
from asr_app.outputs import one_line
from asr_app.recognition.labelling.manifest import is_model_labelled
from asr_app.recognition.transcript import Word
from asr_app.text.scoring_rules import Rules
from asr_app.text.spacing import units

_RESAMPLINGS = 2000


@dataclass(frozen=True)
class Result:
    id: str
    speaker: str | None
    duration: float
    reference: str  # Normalised.
    hypothesis: str
    scores: Scores
    audio: Audio | None = None
    written: str | None = None  # The hypothesis before the scoring rules.
    confidences: tuple[float, ...] | None = None  # Of the hypothesis's units. None for another system's.


@dataclass(frozen=True)
class Comparison:
    """Of the leading rate, by a paired bootstrap."""

    baseline: float
    difference: float  # Below 0 is better than the baseline.
    interval: tuple[float, float]
    probability_of_improvement: float


@dataclass(frozen=True)
class Misses:
    """Reference words, and how many of them were substituted or deleted. An insertion belongs to no word."""

    words: int
    errors: int

    @property
    def rate(self) -> float:
        return self.errors / max(self.words, 1)


@dataclass(frozen=True)
class Results:
    utterances: list[Result]
    seconds: float | None  # Taken to read, encode, search and score them. None for another system's.
    # Ids that another system's file lacks, and those that only the file has.
    missing: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    baseline: "Results | None" = None  # On the same utterances.
    unseen: frozenset[str] | None = None  # Words that the training text lacks, if that is known.
    column: str | None = None  # Of another system's file.
    heard: list[str] = field(default_factory=list)  # Ids of rows whose audio has trained the model.
    is_training_set: bool = False  # All rows were heard. Only then are they scored, as a check of the training.
    is_model_labelled: bool = False

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        written: Sequence[str],
        rules: Rules,
        seconds: float | None = None,
        device: torch.device | None = None,
        words: Sequence[Sequence[Word]] | None = None,
    ) -> "Results":
        """Scores what a system has `written` for each utterance. The edits are counted on `device`, or the CPU."""
        is_training_set = bool(corpus.heard.all())
        rows = np.flatnonzero(~corpus.heard | is_training_set).tolist()
        counted = corpus.select(rows)
        references = [rules(text) for text in counted.texts()]
        hypotheses = [rules(written[row]) for row in rows]
        scores = map(Scores.from_totals, text_counts(hypotheses, references, device))
        utterances = [
            Result(u.id, u.speaker, u.duration, reference, hypothesis, counts, u.audio, written[row])
            for u, row, reference, hypothesis, counts in zip(counted, rows, references, hypotheses, scores, strict=True)
        ]
        if words is not None:
            spread = spread_by(rules)
            utterances = [
                replace(u, confidences=spread(words[row], u.hypothesis))
                for u, row in zip(utterances, rows, strict=True)
            ]
        if seconds is not None:
            seconds *= float(counted.durations.sum() / corpus.durations.sum())
        heard = [corpus[row].id for row in np.flatnonzero(corpus.heard).tolist()]
        is_labels = any(is_model_labelled(first.listed_in) for first in itertools.islice(corpus, 1))
        return cls(utterances, seconds, heard=heard, is_training_set=is_training_set, is_model_labelled=is_labels)

    @classmethod
    def together(cls, sets: Sequence["Results"]) -> "Results":
        """A set of training rows, or of model labels, counts only among its like."""
        heard = [name for each in sets for name in each.heard]
        sets = [each for each in sets if not (each.is_training_set or each.is_model_labelled)] or sets
        baselines = [each.baseline for each in sets if each.baseline]
        return replace(
            sets[0],
            utterances=[utterance for each in sets for utterance in each.utterances],
            seconds=sum(each.seconds or 0 for each in sets) or None,
            missing=[name for each in sets for name in each.missing],
            baseline=cls.together(baselines) if baselines else None,
            unseen=None,
            heard=heard,
        )

    @cached_property
    def scores(self) -> Scores:
        parts = (astuple(utterance.scores) for utterance in self.utterances)
        return Scores.from_totals(torch.tensor([[*words, *letters, *rest] for words, letters, *rest in parts]).sum(0))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Of the leading rate."""
        return self.interval_of(self.scores.by_character)

    def interval_of(self, by_character: bool) -> tuple[float, float]:
        return _interval(_resampled_rates(_counts(self.utterances, by_character)))

    @cached_property
    def comparison(self) -> Comparison | None:
        if self.baseline is None:
            return None
        counts = _counts(self.utterances, self.scores.by_character)
        counts[:, 0] -= _counts(self.baseline.utterances, self.scores.by_character)[:, 0]
        differences = _resampled_rates(counts)
        base = self.baseline.scores.leading.rate
        return Comparison(
            base, self.scores.leading.rate - base, _interval(differences), float((differences < 0).mean())
        )

    @cached_property
    def misses(self) -> dict[str, Misses]:
        """Of the words that training has "seen" and of the "unseen", if that is known."""
        if self.unseen is None:
            return {}
        counts = np.zeros((2, 2), dtype=int)
        for utterance in self.utterances:
            for wanted, found in align(units(utterance.hypothesis), units(utterance.reference)):
                counts[int(wanted in self.unseen)] += (wanted is not None, wanted not in (None, found))
        return {kind: Misses(*row) for kind, row in zip(("seen", "unseen"), counts.tolist(), strict=True)}

    @cached_property
    def judged(self) -> tuple[list[float], list[bool]]:
        """The confidence of each word that was written, and whether it is right but for capitals and punctuation."""
        confidences: list[float] = []
        are_right: list[bool] = []
        for utterance in (u for u in self.utterances if u.confidences):
            found, wanted = units(utterance.hypothesis), units(utterance.reference)
            confidences += itertools.compress(utterance.confidences or (), map(_is_word, found))
            found, wanted = ([unit.lower() for unit in filter(_is_word, each)] for each in (found, wanted))
            are_right += [said == written for said, written in align(found, wanted) if written is not None]
        return confidences, are_right

    @cached_property
    def confidence(self) -> ConfidenceScores:
        return ConfidenceScores.of(*self.judged)

    @property
    def audio_seconds(self) -> float:
        return sum(utterance.duration for utterance in self.utterances)

    @property
    def real_time_factor(self) -> float | None:
        return None if self.seconds is None else self.seconds / self.audio_seconds

    @property
    def note_on_training(self) -> str:
        if self.is_model_labelled:
            return "Not a test score: the references are model-labelled."
        if self.is_training_set:
            return f"Not a test score: all {len(self.heard)} utterances hold the same audio as training rows."
        return f"Left out: {len(self.heard)} utterances with the same audio as training rows." if self.heard else ""

    def __str__(self) -> str:
        low, high = self.interval
        of = " of the CER" if self.scores.by_character else ""
        lines = [str(self.scores), self.note_on_training]
        lines.append(f"95% confidence interval{of}: {100 * low:.2f} to {100 * high:.2f}")
        if self.seconds is not None:
            times = f"{self.seconds:.1f} s / {self.audio_seconds:.1f} s"
            lines.append(f"Real-time factor: {self.real_time_factor:.4f} [ {times} ]")
        if self.confidence.auc is not None:
            lines.append(f"Word confidence: AUC {self.confidence.auc:.3f}, NCE {self.confidence.nce:.3f}")
        for system, results in (("Scored", self), ("Baseline", self.baseline)):
            if results is not None and results.column is not None:
                lines.append(f"{system} column: {one_line(results.column)}")
        if self.missing or self.extra:
            lines.append(f"Hypotheses: {len(self.missing)} missing, {len(self.extra)} extra")
        if (versus := self.comparison) is not None:
            low, high = versus.interval
            lines += [
                f"Baseline {'CER' if self.scores.by_character else 'WER'}: {100 * versus.baseline:.2f}",
                f"Difference: {100 * versus.difference:+.2f}, 95% interval {100 * low:+.2f} to {100 * high:+.2f}",
                f"Probability of improvement: {versus.probability_of_improvement:.3f}",
            ]
        return "\n".join(filter(None, lines))


def _counts(utterances: list[Result], by_character: bool) -> np.ndarray:
    edits = (u.scores.characters if by_character else u.scores.words for u in utterances)
    return np.array([(each.errors, each.reference_length) for each in edits])


def _resampled_rates(counts: np.ndarray) -> np.ndarray:
    """The bootstrap over rows of errors and lengths (Bisani and Ney 2004). It is the same on every call."""
    random = np.random.default_rng(0)
    sums = np.array([counts[random.integers(len(counts), size=len(counts))].sum(0) for _ in range(_RESAMPLINGS)])
    return sums[:, 0] / sums[:, 1].clip(min=1)


def _interval(rates: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(rates, [2.5, 97.5]).tolist()
    return low, high


def _is_word(unit: str) -> bool:
    return not all(unicodedata.category(character)[0] == "P" for character in unit)
