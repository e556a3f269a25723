"""The stream of a model that was trained in chunks: its search, its words so far, and when an utterance ends."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr_app.decoding.doubts import HISTORY, Row
from asr_app.decoding.hypotheses import Token
from asr_app.decoding.search import Search
from asr_app.decoding.searches.tracks import Candidate, Move, Track, advance
from asr_app.errors import UserError
from asr_app.recognition.listener import WHOLE_SECONDS, Listener, are_finite
from asr_app.recognition.transcript import Draft, Transcript, best_of

_WORD_PAUSE = 0.5  # Seconds with no token, after which a word is taken to be complete.


class Endpoints(NamedTuple):
    """Infinity is never."""

    silence: float
    length: float


class Chunks:
    """It works in whole chunks, so how the audio is cut changes nothing. It forgets an utterance that has ended."""

    _start: int  # The first frame of the current search.
    _since: int  # The frame at which the last utterance ended.
    _gate: Track | None
    _tokens: list[Token] | None  # Those that are settled, if the beam is to be reranked.
    _history: list[Token]  # The last of those in the draft.

    def __init__(self, listener: Listener, search: Search, seconds: Endpoints) -> None:
        self.encoder = listener.model.encoder.open_stream()
        self.error: UserError | None = None
        self._listener, self._search = listener, search
        self._detokenizer = listener.detokenizer
        self._endpoints = Endpoints(*(max(round(each * listener.model.frame_rate, 0), 1) for each in seconds))
        self._samples = 0
        self._frames: Tensor | None = None
        self._first = self._count = 0  # The frames that are held start at the first, and end with the count.
        self._is_complete = False
        self._transcript: Transcript | None = Transcript("", 0.0)  # None once it is out of date.
        self._ended: list[Transcript] = []
        with listener.precision.context(listener.device):
            self._begin(0, 0)

    def push(self, samples: Tensor, are_last: bool) -> None:
        if self.error is None:
            self._samples += len(samples)
            self.encoder.push(samples, are_last)

    def result(self) -> Transcript | UserError:
        listener = self._listener
        if self._transcript is None:
            with torch.no_grad(), listener.precision.context(listener.device):
                self._transcript = self._current(self._samples / listener.rate)
        ended, self._ended = tuple(self._ended), []
        return self.error or replace(self._transcript, ended=ended)

    def add(self, frames: Tensor) -> None:
        if self._count - self._start > WHOLE_SECONDS * self._detokenizer.frame_rate:
            self._tokens = None
        unweighed = (token.frame for row in self._hypotheses() for token in row if not token.is_weighed)
        keep = min([self._track.first_needed, *unweighed]) if self._tokens is None else self._start
        self._frames = frames if self._frames is None else torch.cat([self._frames[keep - self._first :], frames])
        self._first = keep
        self._count += len(frames)
        self._is_complete = self.encoder.finished and not self.encoder.is_ready
        self._transcript = None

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

    def rows(self) -> list[Row]:
        assert self._frames is not None
        return [Row(tokens, self._frames, self._first, self._is_complete) for tokens in self._hypotheses()]

    def take_stock(self) -> None:
        """After its moves, once its rows are weighed."""
        track, pieces = self._track, self._detokenizer.pieces
        if self._gate is not None and any(pieces[token.id].strip() for token in self._gate.settled):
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

    def _current(self, seconds: float) -> Transcript:
        if self._gate is not None:
            return Transcript("", self._gate.candidates[0].score)
        if self.encoder.finished:
            return self._best_of(self._reranked(self._track.ranked()), seconds)
        best, waiting = self._track.ranked()[0], self._track.settled
        tokens = waiting + best.tokens
        # A word is final once the next has begun, and its own confidence can change no more.
        agreed = min(len(waiting) + self._track.agreed(), _weighed(tokens) + 1)
        draft = self._draft.extended(tokens[:agreed])
        found = draft.extended(tokens[agreed:]).transcript(seconds, best.score - self._spent)
        return replace(found, pending_words=len(found.words) - draft.whole_words)

    def _begin(self, frame: int, position: int) -> None:
        search = self._search
        self._track = Track(search.driver, frame)
        self._draft, self._history = Draft(self._detokenizer), []
        # Training text is seldom empty, so a beam finds some word in any noise. Greedy search waits to hear one.
        self._gate = None if search.is_greedy else Track(search.greedy_driver, frame)
        self._tokens = [] if search.config.ctc_weight is None else None
        self._start, self._since, self._heard = frame, position, position
        self._spent = 0.0  # The score of what a cut has given away.

    def _hypotheses(self) -> list[list[Token]]:
        return [self._history + self._track.settled + each.tokens for each in self._track.ranked()]

    def _take_settled(self, waits: bool = True) -> None:
        """A token waits in the track for the frames that it is weighed by."""
        if settled := self._track.settled:
            self._heard = max(self._heard, _end_of(settled[-1]))
            count = _weighed(settled) if waits else len(settled)
            taken, self._track.settled = settled[:count], settled[count:]
            self._draft.extend(taken)
            self._history = (self._history + taken)[-HISTORY:]
            if self._tokens is not None:
                self._tokens += taken

    def _last_sound(self) -> int:
        if self._gate is not None:
            return self._since
        tail = self._track.ranked()[0].tokens
        return max(self._heard, _end_of(tail[-1])) if tail else self._heard

    def _end(self) -> None:
        """The next search starts where the best hypothesis stands, which may be a few frames behind the others."""
        frame = self._track.position
        if self._gate is None:
            self._take_settled(waits=False)
            self._track.end_here()
            ranked = self._reranked(self._track.ranked())
            frame = min(ranked[0].frame, frame)
            found = self._best_of(ranked, frame / self._detokenizer.frame_rate)
            self._ended += [found] if found.text else []
        self._begin(frame, self._track.position)

    def _cut(self) -> None:
        """In the middle of speech. The search goes on from its best hypothesis, and the last word with it."""
        self._track.keep_best()
        self._take_settled(waits=False)
        if self._spent and not self._draft.whole_words:  # One endless word.
            self._end()
            return
        _, score, frame = self._track.ranked()[0]
        found = self._draft.take_whole_words(frame / self._detokenizer.frame_rate)
        self._ended += [replace(found, score=score - self._spent)] if found.text else []
        self._since, self._spent, self._tokens = self._track.position, score, None

    def _best_of(self, ranked: list[Candidate], seconds: float) -> Transcript:
        return best_of([self._draft.extended(c.tokens).transcript(seconds, c.score - self._spent) for c in ranked])

    def _reranked(self, ranked: list[Candidate]) -> list[Candidate]:
        if self._tokens is None or self._frames is None or ranked[0].score == -math.inf:
            return ranked
        frames = self._frames[None, self._start - self._first : self._track.position - self._first]
        rows = [torch.tensor([token.id for token in self._tokens + each.tokens], dtype=torch.int64) for each in ranked]
        tokens = pad_sequence(rows, batch_first=True)[None].to(frames.device)
        scores = torch.tensor([[each.score for each in ranked]], dtype=torch.float64, device=frames.device)
        mixed = self._search.with_ctc(tokens, scores, frames, torch.tensor([frames.shape[1]]))[0].tolist()
        ranked = [each._replace(score=score) for each, score in zip(ranked, mixed, strict=True) if score > -math.inf]
        return sorted(ranked, key=lambda each: -each.score)


@torch.no_grad()
def decode_chunks(listener: Listener, streams: Sequence[Chunks]) -> None:
    """Every chunk that is complete. Each round takes one chunk of each stream."""
    with listener.precision.context(listener.device):
        while ready := [stream for stream in streams if stream.encoder.is_ready and stream.error is None]:
            encoded, lengths = listener.model.encoder.advance_streams([stream.encoder for stream in ready])
            for stream, frames, length, finite in zip(
                ready, encoded, lengths.tolist(), are_finite(encoded), strict=True
            ):
                if finite:
                    stream.add(frames[:length])
                else:
                    stream.error = listener.overflow("the stream")
            while moving := [(stream, moves) for stream in ready if (moves := stream.moves())]:
                advance([move for _, moves in moving for move in moves])
                listener.weigher([row for stream, _ in moving for row in stream.rows()], by_ctc=False)
                for stream, _ in moving:
                    stream.take_stock()


def _weighed(tokens: list[Token]) -> int:
    return next((place for place, token in enumerate(tokens) if not token.is_weighed), len(tokens))


def _end_of(token: Token) -> int:
    return token.frame + max(token.duration or 0, 1)
