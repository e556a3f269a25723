"""From tokens to timed words."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import regex

from asr_app.decoding.hypotheses import Token
from asr_app.model.calibration import Calibration
from asr_app.text.spacing import is_unspaced, joined, starts_with_ideograph, units
from asr_app.text.tokenizer import Tokenizer

_TAIL_SECONDS = 0.4  # An RNN-T marks instants. A word is taken to last this long after its last token, at most.
_UNSPOKEN = regex.compile(r"(?:(?![%#&@])[\p{P}\s])*")  # Spaces and punctuation, which take no time.


@dataclass(frozen=True)
class Word:
    """In a script without spaces, a character."""

    text: str
    start: float  # Seconds.
    end: float
    confidence: float  # The probability that it is right.
    channel: int | None = None  # From 1, if the channels were heard separately.


@dataclass(frozen=True)
class Transcript:
    text: str
    score: float  # A log-probability, plus any hotwords' bonus.
    words: tuple[Word, ...] = ()
    alternatives: tuple["Transcript", ...] = ()  # The runners-up of a beam search, the likeliest first.
    audio: Path | None = None  # The file, if it came from one.
    # From a stream.
    pending_words: int = 0  # So many of the last words may yet change. The others are final.
    ended: tuple["Transcript", ...] = ()  # The utterances that have ended since its last result.
    # If they were heard separately.
    channels: tuple["Transcript", ...] = ()


class Detokenizer:
    """Knows where a model's tokens part words, when its frames are, and how far its doubts can be trusted."""

    def __init__(self, tokenizer: Tokenizer, frame_rate: float, calibration: Calibration) -> None:
        self.tokenizer, self.frame_rate, self.calibration = tokenizer, frame_rate, calibration
        self.pieces = tokenizer.piece_bytes()
        texts = [piece.decode(errors="replace") for piece in self.pieces]
        self.ideographic = list(map(starts_with_ideograph, texts))
        self.spoken = [not _UNSPOKEN.fullmatch(text) for text in texts]


class Draft:
    """A transcript that grows by tokens. A word is spelt once, when the next begins."""

    def __init__(self, detokenizer: Detokenizer, offset: float = 0.0) -> None:
        self._detokenizer, self._offset = detokenizer, offset
        self._words: list[Word] = []
        self._texts: list[str] = []  # Each with the space before it, if there is one.
        self._gap = ""  # Before the last word.
        self._open: list[Token] = []  # The last word's.

    @property
    def whole_words(self) -> int:
        """Those that no further token can change."""
        return len(self._words)

    def extended(self, tokens: Sequence[Token]) -> "Draft":
        """Leaves this one as it is."""
        if not tokens:
            return self
        other = copy.copy(self)
        self._words, self._texts, self._open = self._words.copy(), self._texts.copy(), self._open.copy()
        return other.extend(tokens)

    def extend(self, tokens: Sequence[Token]) -> "Draft":
        pieces = self._detokenizer.pieces
        for token in tokens:
            if self._open:
                piece, before = pieces[token.id], pieces[self._open[-1].id]
                spaced = piece[:1].isspace() or before[-1:].isspace()
                # An opening bracket, say, belongs to the character after it.
                if spaced or (
                    self._detokenizer.ideographic[token.id] and before.decode(errors="replace")[-1:].isalpha()
                ):
                    self._close(self._words, self._texts)
                    self._open, self._gap = [], " " * spaced
            self._open.append(token)
        return self

    def transcript(self, seconds: float, score: float = 0.0) -> Transcript:
        """As it stands after so much audio."""
        words, texts = self._words.copy(), self._texts.copy()
        self._close(words, texts)
        _end_by(words, round(self._offset + seconds, 3))
        return Transcript("".join(texts).lstrip(" "), score, tuple(words))

    def take_whole_words(self, seconds: float) -> Transcript:
        """Gives them away, and keeps the last."""
        taken = Transcript("".join(self._texts).lstrip(" "), 0.0, self.transcript(seconds).words[: self.whole_words])
        self._words, self._texts = [], []
        return taken

    def _close(self, words: list[Word], texts: list[str]) -> None:
        detokenizer, tokens = self._detokenizer, self._open
        # The token that wrote each byte other than a space.
        writers = [at for at, token in enumerate(tokens) for _ in b"".join(detokenizer.pieces[token.id].split())]
        text = detokenizer.tokenizer.decode([token.id for token in tokens]) if writers else ""
        found, written, before = units(text), 0, -1
        for place, unit in enumerate(found):
            # A tokenizer's own rules may change the text's length, so the last unit takes what is left.
            first = writers[min(written, len(writers) - 1)]
            written += len(unit.encode())
            last = writers[-1 if place == len(found) - 1 else min(written, len(writers)) - 1]
            confidence = self._confidence(tokens[min(before + 1, first) : last + 1], unit)
            if spoken := [token for token in tokens[first : last + 1] if detokenizer.spoken[token.id]]:
                start, end = self._time(spoken[0].frame), self._end(spoken[-1])
            else:
                start = end = words[-1].end if words else self._time(tokens[first].frame)
            _end_by(words, start)
            words.append(Word(unit, start, end, confidence))
            before = last
        if text:
            texts.append(self._gap + text)

    def _confidence(self, tokens: list[Token], unit: str) -> float:
        """That it is spelt so, and ends there. Punctuation has no say in a word."""
        pieces, spoken = self._detokenizer.pieces, self._detokenizer.spoken
        said = [token for token in tokens if spoken[token.id] or pieces[token.id].isspace()] or tokens
        chance = math.prod(1 - token.doubt for token in said)
        return self._detokenizer.calibration(1 - chance * (1 if is_unspaced(unit) else 1 - said[-1].doubt_of_ending))

    def _time(self, frame: float) -> float:
        return round(self._offset + frame / self._detokenizer.frame_rate, 3)

    def _end(self, token: Token) -> float:
        tail = _TAIL_SECONDS * self._detokenizer.frame_rate if token.duration is None else max(token.duration, 1)
        return self._time(token.frame + tail)


def _end_by(words: list[Word], time: float) -> None:
    for at in reversed(range(len(words))):
        if words[at].end <= time:
            return
        words[at] = replace(words[at], start=min(words[at].start, time), end=time)


def best_of(candidates: list[Transcript]) -> Transcript:
    """The first, with the other texts as its alternatives. Different tokens can spell one text."""
    distinct: dict[str, Transcript] = {}
    for candidate in candidates:
        distinct.setdefault(candidate.text, candidate)
    best, *others = distinct.values()
    return replace(best, alternatives=tuple(others))


def join(parts: list[Transcript]) -> Transcript:
    """Puts a recording's pieces in a row. Its alternatives are the best choices of one candidate from each."""
    if len(parts) < 2:
        return parts[0] if parts else Transcript("", 0.0)
    keep = 1 + max(len(part.alternatives) for part in parts)
    choices: list[tuple[float, tuple[tuple[int, Transcript], ...]]] = [(0.0, ())]  # Score lost, and pieces changed.
    for place, part in enumerate(parts):
        changed = [
            (lost + part.score - other.score, (*changes, (place, other)))
            for lost, changes in choices
            for other in part.alternatives
        ]
        choices = sorted(choices + changed, key=lambda choice: choice[0])[:keep]
    candidates = []
    for _, changes in choices:
        replaced = dict(changes)
        chosen = [replaced.get(place, part) for place, part in enumerate(parts)]
        text = joined(part.text for part in chosen)
        words = tuple(word for part in chosen for word in part.words)
        candidates.append(Transcript(text, sum(part.score for part in chosen), words))
    return best_of(candidates)
