"""How sure the model is of the tokens that a search has found. One pass, after any search.

From a token's frame, the model either writes a label, or takes a blank and is asked again. So the doubt about *when*
a token comes does not count against it, but the chance that none comes does.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from asr_app.decoding.hypotheses import Token
from asr_app.decoding.scorers.hotwords import as_normalised
from asr_app.model.transducer import Transducer
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import BLANK

HISTORY = 64  # Tokens that the predictor reads again before a stream's new ones.
_WINDOW_SECONDS = 0.2
_TILE_VALUES = 1 << 21  # Logits that are held at once.


class Row(NamedTuple):
    tokens: list[Token]  # One hypothesis. Those that are weighed already are only the history of the rest.
    frames: Tensor  # (T, encoder width), from the first token that is not
    first_frame: int = 0
    is_whole: bool = True  # Whether no more frames will come.


class _Question(NamedTuple):
    """What is the next label? Places count through all the rows."""

    history: int  # The predictor's output.
    frame: int
    end: int
    token: int


class Weigher:
    """Pieces that score alike, as with another capital, count as one, and punctuation is no rival to a word."""

    def __init__(self, model: Transducer, pieces: list[bytes], normalizer: TextNormalizer) -> None:
        self._model, self._device = model, model.joiner.output.weight.device
        self._window = math.ceil(_WINDOW_SECONDS * model.frame_rate)
        plain = [as_normalised(piece, normalizer) for piece in pieces]
        is_mark = [not text.strip() and bool(piece.strip()) for text, piece in zip(plain, pieces, strict=True)]
        kinds = {text: kind for kind, text in enumerate(plain)}
        self._kinds, self._is_rival, self._joins = (
            torch.tensor(values).to(self._device, non_blocking=True)
            for values in (
                [kinds[text] for text in plain],
                [token != BLANK and not mark for token, mark in enumerate(is_mark)],
                [float(token != BLANK and bool(text[:1].strip())) for token, text in enumerate(plain)],
            )
        )

    @torch.no_grad()
    def __call__(self, rows: Sequence[Row], by_ctc: bool) -> None:
        """Sets the tokens' doubts. One whose window is not complete yet is weighed again by the next call."""
        tokens, questions, histories, frames = self._questions(rows, by_ctc)
        if not tokens:
            return
        encoded, joiner = torch.cat(frames), self._model.joiner
        predicted = None
        if not by_ctc:
            ids = pad_sequence(histories, batch_first=True, padding_value=BLANK).to(self._device, non_blocking=True)
            places = [
                row * (ids.shape[1] + 1) + at for row, each in enumerate(histories) for at in range(len(each) + 1)
            ]
            outputs = self._model.predictor(ids).flatten(0, 1)[torch.tensor(places).to(ids.device, non_blocking=True)]
            encoded, predicted = joiner.encoder_projection(encoded), joiner.predictor_projection(outputs)
        asked = torch.from_numpy(np.array(questions)).to(self._device, non_blocking=True)
        size = max(_TILE_VALUES // (2 * self._window * joiner.vocabulary), 1)
        answers = [self._answers(tile, encoded, predicted) for tile in asked.view(-1, 2, 4).split(size)]
        # A model that has overflowed is sure of nothing.
        for token, answer in zip(tokens, torch.cat(answers).nan_to_num(1.0).clamp(0, 1).tolist(), strict=True):
            token.doubt, token.doubt_of_ending, token.doubt_among_labels = answer

    def _questions(
        self, rows: Sequence[Row], by_ctc: bool
    ) -> tuple[list[Token], list[_Question], list[Tensor], list[Tensor]]:
        """Two for each token: before it, and after it. Hypotheses of one beam share tokens, which are asked once."""
        tokens: dict[int, Token] = {}
        frames: list[Tensor] = []
        questions, histories = [], []
        history = end = 0
        for row in rows:
            new = [at for at, token in enumerate(row.tokens) if not token.is_weighed and id(token) not in tokens]
            if not new:
                continue
            skipped = max(new[0] - HISTORY, 0)
            histories.append(torch.tensor([token.id for token in row.tokens[skipped:]]))
            if not frames or frames[-1] is not row.frames:
                frames.append(row.frames)
                end += len(row.frames)
            for at in new:
                token = tokens[id(row.tokens[at])] = row.tokens[at]
                frame = end - len(row.frames) + token.frame - row.first_frame
                after, place = frame + (1 if by_ctc else token.duration or 0), history + at - skipped
                questions += [_Question(place, frame, end, token.id), _Question(place + 1, after, end, token.id)]
                token.is_weighed = row.is_whole or after + self._window <= end
            history += len(histories[-1]) + 1
        return list(tokens.values()), questions, histories, frames

    def _answers(self, questions: Tensor, encoded: Tensor, predicted: Tensor | None) -> Tensor:
        """(N, 2, 4) -> the (N, 3) doubts."""
        history, first, end, token = questions[..., None].unbind(2)
        frames = first + torch.arange(self._window, device=first.device)
        windows, joiner = encoded[frames.minimum(end - 1)], self._model.joiner
        logits = self._model.heads["ctc"](windows) if predicted is None else joiner(windows, predicted[history])
        chances = logits[..., : joiner.vocabulary].float().softmax(3)  # (N, 2, window, V)
        own = token[..., None].expand(-1, -1, self._window, 1)
        among_labels = chances[:, 0, 0].gather(1, token[:, 0])[:, 0] / chances[:, 0, 0, 1:].sum(1)
        if predicted is None:  # To CTC, a token that lasts is not written again.
            chances[:, 1, :, BLANK] += chances[:, 1].gather(2, own[:, 1])[..., 0]
            chances[:, 1].scatter_(2, own[:, 1], 0.0)
        is_there = frames < end
        reached, silent = self._waiting(
            chances[..., BLANK].where(is_there, 1), logits[..., joiner.vocabulary :].float()
        )
        labels = (chances * (reached * is_there)[..., None]).sum(2)
        is_other = self._is_rival & (self._kinds != self._kinds[token[:, 0]])
        doubt = (labels[:, 0] * is_other).sum(1) + silent[:, 0]
        return torch.stack([doubt, (labels[:, 1] * self._joins).sum(1), 1 - among_labels], 1)

    def _waiting(self, blanks: Tensor, duration_logits: Tensor) -> tuple[Tensor, Tensor]:
        """The chance that blanks alone lead to each frame of the window, and that they lead past it."""
        if not duration_logits.shape[-1]:
            reached = F.pad(blanks.cumprod(-1), (1, 0), value=1.0)
            return reached[..., :-1], reached[..., -1]
        jumps, durations = blanks[..., None] * duration_logits.softmax(-1), self._model.joiner.durations
        reached = F.pad(torch.ones_like(blanks[..., :1]), (0, self._window))
        for frame in range(self._window):
            for place, duration in enumerate(durations):
                reached[..., min(frame + max(duration, 1), self._window)] += (
                    reached[..., frame] * jumps[..., frame, place]
                )
        return reached[..., :-1], reached[..., -1]
