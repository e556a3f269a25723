"""A search's hypotheses, for frames that arrive in pieces. Each stream has a track, and many advance in one batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr_app.decoding.hypotheses import Token, on_host
from asr_app.decoding.searches.beam import BeamSearch
from asr_app.decoding.searches.driver import Driver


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

    def __init__(self, driver: Driver, frame: int) -> None:
        self.driver = driver
        self.state = driver.start(1)
        self.position = frame
        self.settled: list[Token] = []
        self.candidates = [Candidate([], 0.0, frame)]

    @property
    def first_needed(self) -> int:
        return min((each.frame for each in self.candidates if each.score > -math.inf), default=self.position)

    def ranked(self) -> list[Candidate]:
        best, *others = sorted(self.candidates, key=lambda each: -each.score)
        return [best, *(each for each in others if each.score > -math.inf)]

    def agreed(self) -> int:
        """How many of their tokens the candidates share, though perhaps at other frames."""
        return common_length([[token.id for token in each.tokens] for each in self.ranked()])

    def keep_best(self) -> None:
        best = self.ranked()[0]
        if isinstance(self.driver, BeamSearch):
            self.state = self.driver.keeping(self.state, [each is best for each in self.candidates])
        self.settle([each if each is best else each._replace(score=-math.inf) for each in self.candidates])

    def end_here(self) -> None:
        """Adds what the scorers give for ending the text, as a beam does at its last frame."""
        if isinstance(self.driver, BeamSearch) and self.driver.scorers:
            endings = zip(self.candidates, self.driver.endings(self.state)[0].tolist(), strict=False)
            self.candidates = [each._replace(score=each.score + ending) for each, ending in endings]

    def settle(self, candidates: list[Candidate]) -> None:
        alive = [each.tokens for each in candidates if each.score > -math.inf] or [[]]
        count = common_length(alive)
        self.settled += alive[0][:count]
        self.candidates = [each._replace(tokens=each.tokens[count:]) for each in candidates]


class Move(NamedTuple):
    track: Track
    frames: Tensor  # (T, encoder width), from the track's `first_needed` to its new position
    is_last: bool


def advance(moves: Sequence[Move]) -> None:
    """Tracks that share a search share a batch."""
    for driver in dict.fromkeys(move.track.driver for move in moves):
        tracks, frames, is_last = zip(*(move for move in moves if move.track.driver is driver), strict=True)
        firsts = [track.first_needed for track in tracks]
        state = [torch.cat(fields) for fields in zip(*(track.state for track in tracks), strict=True)]
        lengths = torch.tensor([len(each) for each in frames])
        progress = driver.resume(pad_sequence(list(frames), batch_first=True), lengths, state, is_last)
        ranked = [(found.written(firsts), found.scores.tolist()) for found in on_host(progress.ranked)]
        for item, (track, places) in enumerate(zip(tracks, progress.places.tolist(), strict=True)):
            candidates = []
            for (tokens, scores), (origin, frame) in zip(ranked, places, strict=True):
                before = track.candidates[origin].tokens if scores[item] > -math.inf else []
                candidates.append(Candidate(before + tokens[item], scores[item], firsts[item] + frame))
            track.settle(candidates)
            track.position = firsts[item] + len(frames[item])
            track.state = [field[item, None].clone() for field in progress.state]  # A view would keep the batch alive.


def common_length(rows: Sequence[Sequence[object]]) -> int:
    for place, column in enumerate(zip(*rows, strict=False)):
        if column.count(column[0]) < len(column):
            return place
    return min(map(len, rows))
