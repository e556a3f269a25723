"""The states and arcs by which each head of a model can write a known text. A state's number grows with the text."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from asr_app.decoding.hypotheses import log_probabilities
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import BLANK

_MOST_VALUES = 1 << 22  # In one call of the joiner.
_WINDOW, _HISTORY = 256, 32  # An LSTM has never read a long text, so it reads windows, each with the tokens before it.
_NEARBY = 4  # Frames on each side, over which a transducer may spread its doubt about when a token comes.


class Arc(NamedTuple):
    states: int  # That it moves on.
    frames: int  # Likewise. At most one arc has 0, and it moves one state.


class Prices(NamedTuple):
    """Of a frame, in nats, chosen on AN4's validation set."""

    passing: tuple[float, float]  # Over any speech, between words: within a sentence, and at the end of one or a line.
    in_a_word: float  # These are added to the model's own score.
    in_a_sentence: float


class Lattice(Protocol):
    prices: Prices
    arcs: list[Arc]
    stride: int  # The state after n tokens, in which no token is being written, is n * stride.

    def scores(self, frames: range, states: range) -> np.ndarray:
        """(frames, arcs, states): the log-probability of leaving a state by an arc."""

    def written(self, states: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The place in the text of the token that is heard on moving so many states from each of these, or -1."""

    def confidences(self, frames: np.ndarray, places: np.ndarray) -> np.ndarray:
        """That the text's token at each place is said at its frame."""


class CtcLattice:
    """Even states are blanks, and odd ones tokens."""

    stride = 2
    prices = Prices((1.5, 0.7), 0.3, 0.0)

    def __init__(self, head: nn.Module, encoded: Tensor, tokens: Tensor) -> None:
        """`head` makes logits of the (T, width) frames."""
        self.arcs = [Arc(0, 1), Arc(1, 1), Arc(2, 1)]
        self._head, self._encoded, self._tokens = head, encoded, tokens
        self._labels = F.pad(torch.stack([torch.full_like(tokens, BLANK), tokens], 1).flatten(), (0, 3), value=BLANK)

    def scores(self, frames: range, states: range) -> np.ndarray:
        log_probs = log_probabilities(self._head(self._encoded[frames.start : frames.stop]), 0.0)
        labels = self._labels[states.start : states.stop + 2].unfold(0, len(states), 1)
        # Against the frame's best, so that what the model doubts in any case costs nothing.
        scores = (log_probs - log_probs.amax(1, keepdim=True))[:, labels]
        scores[:, 2].masked_fill_(labels[0] == labels[2], -torch.inf)  # Only two different tokens need no blank.
        return scores.cpu().numpy()

    def written(self, states: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return np.where((states + moves) % 2, (states + moves) // 2, -1)

    def confidences(self, frames: np.ndarray, places: np.ndarray) -> np.ndarray:
        log_probs = log_probabilities(self._head(self._encoded[frames]), 0.0)
        return log_probs.gather(1, self._tokens[places, None])[:, 0].exp().cpu().numpy()


class TransducerLattice:
    """A state is the number of tokens written. RNN-T is TDT whose blank takes one frame, and whose tokens take none."""

    stride = 1
    # In some states a transducer waits through any speech at no cost. Unless passing between two lines is as free, the
    # path skips or scatters words in order to wait in such a state.
    prices = Prices((0.3, 0.0), 0.1, 0.03)

    def __init__(self, model: Transducer, encoder_out: Tensor, tokens: Tensor) -> None:
        """`encoder_out` has passed the joiner's projection."""
        self._joiner = model.joiner
        self._encoder_out = encoder_out
        self._tokens = F.pad(tokens, (0, 1), value=BLANK)
        durations = model.joiner.durations
        self.arcs = [Arc(0, frames) for frames in durations or [1] if frames] + [Arc(1, d) for d in durations or [0]]
        history, windows = max(_HISTORY, model.architecture.predictor.context), []
        for first in range(0, len(tokens) + 1, _WINDOW):
            read = tokens[None, max(first - history, 0) : first + _WINDOW - 1]
            windows.append(model.joiner.predictor_projection(model.predictor(read)[0, min(first, history) :]))
        self._predictor_out = torch.cat(windows)

    def scores(self, frames: range, states: range) -> np.ndarray:
        joiner, encoder_out = self._joiner, self._encoder_out[frames.start : frames.stop, None]
        step = max(_MOST_VALUES // (len(frames) * max(joiner.output.weight.shape)), 1)
        parts = []
        for first in states[::step]:
            own = slice(first, min(first + step, states.stop))
            logits = joiner(encoder_out, self._predictor_out[own])
            log_probs = log_probabilities(logits[..., : joiner.vocabulary], 0.0)
            label = log_probs.gather(2, self._tokens[own, None].expand(len(frames), -1, 1))[..., 0]
            scores = torch.stack([label if arc.states else log_probs[..., BLANK] for arc in self.arcs], 1)
            if joiner.durations:
                by_duration = log_probabilities(logits[..., joiner.vocabulary :], 0.0).transpose(1, 2)
                scores += by_duration[:, [joiner.durations.index(arc.frames) for arc in self.arcs]]
            parts.append(scores)
        return torch.cat(parts, 2).cpu().numpy()

    def written(self, states: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return np.where(moves, states, -1)

    def confidences(self, frames: np.ndarray, places: np.ndarray) -> np.ndarray:
        """A predictor can guess a token in silence, so its share of the tokens counts only as far as one is heard."""
        around = (frames[:, None] + np.arange(-_NEARBY, _NEARBY + 1)).clip(0, len(self._encoder_out) - 1)
        logits = self._joiner(self._encoder_out[around], self._predictor_out[places, None])
        log_probs = log_probabilities(logits[..., : self._joiner.vocabulary], 0.0)
        heard = (1 - log_probs[..., BLANK].exp()).sum(1).clamp(0, 1)
        labels = log_probs[:, _NEARBY]
        share = (labels.gather(1, self._tokens[places, None])[:, 0] - labels[:, 1:].logsumexp(1)).exp()
        return (heard * share).cpu().numpy()
