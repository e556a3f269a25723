"""Batched greedy search that loops over labels, not frames."""

import torch
from torch import Tensor

from asr_app.data.tokenizer import BLANK
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.hypotheses import Hypotheses, confidences, log_probabilities
from asr_app.model.transducer import Transducer

_WINDOW = 8  # Frames that one joiner call searches for the next label.


def greedy_search(model: Transducer, encoded: Tensor, lengths: Tensor, config: DecodingConfig) -> Hypotheses:
    """Decodes `encoded` (B, T, encoder width)."""
    return GreedySearch(model, config).advance(encoded, lengths)


class GreedySearch:
    """Blanks leave the predictor's output as it is, so a whole window of frames is scored against it at once.

    Each turn writes one label for every unfinished item, and runs the predictor once.
    """

    def __init__(self, model: Transducer, config: DecodingConfig) -> None:
        self._model, self._config = model, config
        self._history: tuple[Tensor, Tensor] | None = None  # The predictor's output and state.

    @torch.no_grad()
    def advance(self, encoded: Tensor, lengths: Tensor) -> Hypotheses:
        """The tokens of these frames. With a batch of one, a further call goes on from where this one ends."""
        predictor, joiner = self._model.predictor, self._model.joiner
        encoder_out, lengths = joiner.encoder_projection(encoded), lengths.to(encoded.device)
        label = torch.full((len(encoded),), BLANK, device=encoded.device)
        predicted, state = self._history or predictor.step(label, predictor.empty_state(len(encoded)))
        frame, written_here = torch.zeros_like(label), torch.zeros_like(label)
        scores = torch.zeros_like(label, dtype=torch.float64)
        columns = []
        while True:
            predictor_out = joiner.predictor_projection(predicted)
            label, found_at, confidence = self._next_label(encoder_out, predictor_out, frame, lengths, scores)
            columns.append((label, found_at, confidence))
            if not (label != BLANK).any():
                break
            predicted, state = predictor.step(label, state)
            written_here = torch.where(found_at == frame, written_here, 0) + 1
            full = written_here >= self._config.max_symbols_per_frame
            frame, written_here = found_at + full, written_here.masked_fill(full, 0)
        self._history = predicted, state
        tokens, frames, sureness = (torch.stack(column, dim=1)[:, :-1] for column in zip(*columns, strict=True))
        return Hypotheses(tokens, frames, sureness, scores)

    def _next_label(
        self, encoder_out: Tensor, predictor_out: Tensor, frame: Tensor, lengths: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each item's first label at or after `frame`, where it is, and its confidence. Adds the path to `scores`.

        Items that reach their end get the blank.
        """
        label, frame = torch.full_like(frame, BLANK), frame.clone()
        confidence = torch.zeros_like(frame, dtype=torch.float32)
        window = torch.arange(_WINDOW, device=frame.device)
        searching = (frame < lengths).nonzero()[:, 0]
        while len(searching):
            places, ends = frame[searching, None] + window, lengths[searching, None]
            logits = self._model.joiner(
                encoder_out[searching[:, None], places.minimum(ends - 1)], predictor_out[searching, None]
            )
            log_probs = log_probabilities(logits, self._config.blank_penalty)
            gains, best = log_probs.max(2)
            found, first = ((best != BLANK) & (places < ends)).max(1)
            passed = torch.where(found, first, _WINDOW)
            chosen = torch.arange(len(first), device=frame.device), first
            label[searching] = written = best[chosen]
            confidence[searching] = confidences(log_probs[chosen], written).float()
            scores[searching] += gains.masked_fill((window > passed[:, None]) | (places >= ends), 0).sum(1)
            frame[searching] = reached = places[:, 0] + passed
            searching = searching[~found & (reached < ends[:, 0])]
        return label, frame, confidence
