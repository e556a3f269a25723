"""A stream's current utterance: its search, its words so far, and when it ends."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from asr_app.decoding.hypotheses import Hypotheses, Token, on_host
from asr_app.decoding.search import Search
from asr_app.decoding.searches.live import Candidate, Move, Track
from asr_app.recognition.transcript import Detokenizer, Draft, Transcript, best_of

RERANKED_SECONDS = 60  # CTC's score of a whole utterance takes time with the square of its length.
_WORD_PAUSE = 0.5  # Seconds with no token, after which a word is taken to be complete.


@dataclass(frozen=True)
class Endpoints:
    """In frames. Infinity is never."""

    silence: float
    length: float


class Utterances:
    """Takes encoder frames, and gives transcripts. It holds nothing of an utterance that has ended."""

    _start: int  # The first frame of the current search.
    _since: int  # The frame at which the last utterance ended.
    _gate: Track | None
    _tokens: list[Token] | None  # Those that are settled, if the beam is to be reranked.

    def __init__(self, search: Search, detokenizer: Detokenizer, endpoints: Endpoints) -> None:
        self._search, self._detokenizer, self._endpoints = search, detokenizer, endpoints
        self._frames: Tensor | None = None
        self._first = self._count = 0  # The frames that are held start at the first, and end with the count.
        self._is_complete = False
        self.ended: list[Transcript] = []
        self._begin(0, 0)

    def add(self, frames: Tensor, are_last: bool) -> None:
        if self._count - self._start > RERANKED_SECONDS * self._detokenizer.frame_rate:
            self._tokens = None
        keep = self._track.first_needed if self._tokens is None else self._start
        self._frames = frames if self._frames is None else torch.cat([self._frames[keep - self._first :], frames])
        self._first, self._count, self._is_complete = keep, self._count + len(frames), are_last

    def moves(self) -> list[Move]:
        """As far as the frames go, but not past a place where the utterance may end."""
        if self._frames is None or self._track.position == self._count:
            return []
        deadlines = self._last_sound() + self._endpoints.silence, self._since + self._endpoints.length
        stop = int(min(self._count, max(min(deadlines), self._track.position + 1)))
        is_last = self._is_complete and stop == self._count
        return [
            Move(track, self._frames[track.first_needed - self._first : stop - self._first], is_last)
            for track in (self._track, self._gate)
            if track is not None
        ]

    def take_stock(self) -> None:
        """After its moves."""
        track, pieces = self._track, self._detokenizer.pieces
        if self._gate is not None and any(pieces[token[0]].strip() for token in self._gate.settled):
            self._gate = None
        self._take_settled()
        if self._is_complete and track.position == self._count:
            return
        quiet = track.position - self._last_sound()
        is_long = track.position - self._since >= self._endpoints.length
        is_between_words = self._gate is not None or quiet >= _WORD_PAUSE * self._detokenizer.frame_rate
        if quiet >= self._endpoints.silence or (is_long and is_between_words):
            self._end()
        elif is_long:
            self._cut()

    def so_far(self, seconds: float) -> Transcript:
        if self._gate is not None:
            return Transcript("", self._gate.candidates[0].score)
        best, agreed = self._track.ranked()[0], self._track.agreed()
        draft = self._draft.extended(best.tokens[:agreed])
        found = draft.extended(best.tokens[agreed:]).transcript(seconds)
        return replace(found, score=best.score - self._spent, pending_words=len(found.words) - draft.whole_words)

    def whole(self, seconds: float) -> Transcript:
        return self.so_far(seconds) if self._gate else self._best_of(self._reranked(self._track.ranked()), seconds)

    def _begin(self, frame: int, position: int) -> None:
        search = self._search
        self._track, self._draft = Track(search, search.is_greedy, frame), Draft(self._detokenizer)
        # Training text is seldom empty, so a beam finds some word in any noise. Greedy search waits to hear one.
        self._gate = None if search.is_greedy else Track(search, True, frame)
        self._tokens = [] if search.config.ctc_weight is None else None
        self._start, self._since, self._heard = frame, position, position
        self._spent = 0.0  # The score of what a cut has given away.

    def _take_settled(self) -> None:
        if settled := self._track.settled:
            self._draft.extend(settled)
            self._heard, self._track.settled = max(self._heard, _end_of(settled[-1])), []
            if self._tokens is not None:
                self._tokens += settled

    def _last_sound(self) -> int:
        if self._gate is not None:
            return self._since
        tail = self._track.ranked()[0].tokens
        return max(self._heard, _end_of(tail[-1])) if tail else self._heard

    def _end(self) -> None:
        """The next search starts where the best hypothesis stands, which may be a few frames behind the others."""
        frame = self._track.position
        if self._gate is None:
            self._track.end_here()
            frame = min((ranked := self._reranked(self._track.ranked()))[0].frame, frame)
            found = self._best_of(ranked, frame / self._detokenizer.frame_rate)
            self.ended += [found] if found.text else []
        self._begin(frame, self._track.position)

    def _cut(self) -> None:
        """In the middle of speech. The search goes on from its best hypothesis, and the last word with it."""
        self._track.keep_best()
        self._take_settled()
        if self._spent and not self._draft.whole_words:  # One endless word.
            self._end()
            return
        _, score, frame = self._track.ranked()[0]
        found = self._draft.take_whole_words(frame / self._detokenizer.frame_rate)
        self.ended += [replace(found, score=score - self._spent)] if found.text else []
        self._since, self._spent, self._tokens = self._track.position, score, None

    def _best_of(self, ranked: list[Candidate], seconds: float) -> Transcript:
        texts = (self._draft.extended(each.tokens).transcript(seconds) for each in ranked)
        return best_of([replace(text, score=c.score - self._spent) for text, c in zip(texts, ranked, strict=True)])

    def _reranked(self, ranked: list[Candidate]) -> list[Candidate]:
        if self._tokens is None or self._frames is None or ranked[0].score == -math.inf:
            return ranked
        frames = self._frames[None, self._start - self._first : self._track.position - self._first]
        rows = [torch.tensor([token[0] for token in self._tokens + each.tokens], dtype=torch.int64) for each in ranked]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)[None].to(frames.device)
        scores = torch.tensor([[each.score for each in ranked]], dtype=torch.float64, device=frames.device)
        # In place of their frames, the hypotheses carry their own numbers through the ranking.
        numbers = torch.arange(len(ranked), device=frames.device)[None, :, None]
        found = Hypotheses(tokens, numbers, numbers, scores)
        found_again = on_host(self._search._reranked_by_ctc(found, frames, torch.tensor([frames.shape[1]])))
        return [
            ranked[int(each.frames)]._replace(score=float(each.scores))
            for each in found_again
            if each.scores > -math.inf
        ]


def _end_of(token: Token) -> int:
    _, frame, _, duration = token
    return frame + max(duration or 0, 1)
