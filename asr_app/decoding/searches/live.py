"""The searches, for frames that arrive in pieces. Each stream has a track, and many tracks advance in one batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr_app.decoding.hypotheses import Hypotheses, Token, on_host
from asr_app.decoding.search import Search
from asr_app.decoding.searches.beam import beam_start, ending_scores, resume_beam
from asr_app.decoding.searches.greedy import GreedySearch


class Candidate(NamedTuple):
    tokens: list[Token]  # After those that are settled.
    score: float
    frame: int  # The next that it will hear.


class Track:
    """One utterance's search. Frames are counted from the start of the stream.

    Attributes:
        position: The search has been given the frames before this.
        settled: Tokens that every hypothesis has. The owner takes them away.
        candidates: One for each place in the beam, which is empty if its score is -inf.
    """

    def __init__(self, search: Search, is_greedy: bool, frame: int) -> None:
        self.search, self.is_greedy, self.position = search, is_greedy, frame
        self.settled: list[Token] = []
        self.candidates = [Candidate([], 0.0, frame)]
        if is_greedy:
            self.state = GreedySearch(search._model, search.config, search.lm).start(1)
        else:
            self.state = beam_start(search._model, search.config, search._scorers, frame)

    @property
    def first_needed(self) -> int:
        return min((each.frame for each in self.candidates if each.score > -math.inf), default=self.position)

    def ranked(self) -> list[Candidate]:
        best, *others = sorted(self.candidates, key=lambda each: -each.score)
        return [best, *(each for each in others if each.score > -math.inf)]

    def agreed(self) -> int:
        """How many of their tokens the candidates share, though perhaps at other frames."""
        return _common_length([[token[0] for token in each.tokens] for each in self.ranked()])

    def keep_best(self) -> None:
        best = self.ranked()[0]
        if not self.is_greedy:
            kept = torch.tensor([each is best for each in self.candidates], device=self.state[0].device)
            self.state = [self.state[0].masked_fill(~kept[:, None], -math.inf), *self.state[1:]]
        self._settle([each if each is best else each._replace(score=-math.inf) for each in self.candidates])

    def end_here(self) -> None:
        """Adds what the scorers give for ending the text, as a search does at its last frame."""
        if not self.is_greedy and self.search._scorers:
            endings = ending_scores(self.search._scorers, self.state)[0].tolist()
            self.candidates = [
                c._replace(score=c.score + end) for c, end in zip(self.candidates, endings, strict=False)
            ]

    def _settle(self, candidates: list[Candidate]) -> None:
        alive = [each.tokens for each in candidates if each.score > -math.inf] or [[]]
        count = _common_length(alive)
        self.settled += alive[0][:count]
        self.candidates = [each._replace(tokens=each.tokens[count:]) for each in candidates] if count else candidates


class Move(NamedTuple):
    track: Track
    frames: Tensor  # (T, encoder width), from the track's `first_needed` to its new position
    is_last: bool  # If not, at least one more frame must follow.


@torch.no_grad()
def advance(moves: Sequence[Move]) -> None:
    """Tracks that share a search share a batch."""
    groups: dict[tuple[Search, bool], list[Move]] = {}
    for move in moves:
        groups.setdefault((move.track.search, move.track.is_greedy), []).append(move)
    for (search, is_greedy), group in groups.items():
        tracks = [move.track for move in group]
        encoded = pad_sequence([move.frames for move in group], batch_first=True)
        firsts, lengths = [track.first_needed for track in tracks], [len(move.frames) for move in group]
        state = [torch.cat(fields) for fields in zip(*(track.state for track in tracks), strict=True)]
        if is_greedy:
            greedy = GreedySearch(search._model, search.config, search.lm)
            found, state = greedy.resume(encoded, torch.tensor(lengths), state)
            _extend_greedily(tracks, on_host([found])[0], firsts, lengths)
        else:
            places = torch.tensor([firsts, lengths, [move.is_last for move in group]])
            ranked, frames, state = resume_beam(search._model, encoded, places, search.config, search._scorers, state)
            _extend_beams(tracks, on_host(ranked), frames.tolist(), firsts)
        for item, track in enumerate(tracks):
            # A view would keep the whole batch alive.
            track.state, track.position = [field[item, None].clone() for field in state], firsts[item] + lengths[item]


def _extend_greedily(tracks: list[Track], found: Hypotheses, firsts: list[int], lengths: list[int]) -> None:
    rows = zip(tracks, found.written(firsts), found.scores.tolist(), firsts, lengths, strict=True)
    for track, tokens, gain, first, length in rows:
        track.settled += tokens
        track.candidates = [Candidate([], track.candidates[0].score + gain, first + length)]


def _extend_beams(tracks: list[Track], ranked: list[Hypotheses], frames: list[list[int]], firsts: list[int]) -> None:
    written, scores = [found.written(firsts) for found in ranked], [found.scores.tolist() for found in ranked]
    for item, track in enumerate(tracks):
        candidates = []
        for place, frame in enumerate(frames[item]):
            tokens = written[place][item]
            before = track.candidates[tokens[0][0] - 1].tokens if tokens else []
            candidates.append(Candidate(before + tokens[1:], scores[place][item], frame))
        track._settle(candidates)


def _common_length(rows: Sequence[Sequence[object]]) -> int:
    for place, column in enumerate(zip(*rows, strict=False)):
        if column.count(column[0]) < len(column):
            return place
    return min(map(len, rows))
