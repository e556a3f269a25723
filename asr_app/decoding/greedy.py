"""Batched greedy search that loops over labels, not frames."""

from dataclasses import dataclass

import torch
from torch import Tensor

from asr_app.data.tokenizer import BLANK
from asr_app.decoding.config import DecodingConfig
from asr_app.model.transducer import Transducer

_WINDOW = 16  # Frames that one joiner call searches for the next label.


@dataclass(frozen=True)
class Hypotheses:
    """On the model's device."""

    tokens: Tensor  # (B, L), padded with the blank
    frames: Tensor  # (B, L): the encoder frame at which each token was written
    lengths: Tensor

    def token_lists(self) -> list[list[int]]:
        return [tokens[:length] for tokens, length in zip(self.tokens.tolist(), self.lengths.tolist(), strict=True)]


@torch.no_grad()
def greedy_search(model: Transducer, encoded: Tensor, lengths: Tensor, config: DecodingConfig) -> Hypotheses:
    """Decodes `encoded` (B, T, encoder width).

    Blanks leave the predictor's output as it is, so a whole window of frames can be scored against it at once. Each
    turn writes one label for every unfinished item, and runs the predictor once.
    """
    batch, device = len(encoded), encoded.device
    encoder_out, lengths = model.joiner.encoder_projection(encoded), lengths.to(device)
    label = torch.full((batch,), BLANK, device=device)
    state = model.predictor.empty_state(batch)
    frame, written_here = torch.zeros_like(label), torch.zeros_like(label)
    labels, frames = [label], [frame]  # A first column of blanks, so that there is something to stack.
    while True:
        predicted, state = model.predictor.step(label, state)
        label, found_at = _next_label(model, encoder_out, model.joiner.predictor_projection(predicted), frame, lengths)
        if not (label != BLANK).any():
            break
        labels.append(label)
        frames.append(found_at)
        written_here = torch.where(found_at == frame, written_here, 0) + 1
        full = written_here >= config.max_symbols_per_frame
        frame, written_here = found_at + full, written_here.masked_fill(full, 0)
    tokens = torch.stack(labels, dim=1)[:, 1:]
    return Hypotheses(tokens, torch.stack(frames, dim=1)[:, 1:], (tokens != BLANK).sum(1))


def _next_label(
    model: Transducer, encoder_out: Tensor, predictor_out: Tensor, frame: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Each item's first label at or after `frame`, and where it is. Items that reach their end get the blank."""
    label, frame = torch.full_like(frame, BLANK), frame.clone()
    window = torch.arange(_WINDOW, device=frame.device)
    searching = (frame < lengths).nonzero()[:, 0]
    while len(searching):
        places, ends = frame[searching, None] + window, lengths[searching, None]
        inputs = encoder_out[searching[:, None], places.minimum(ends - 1)]
        best = model.joiner(inputs, predictor_out[searching, None]).argmax(2).masked_fill(places >= ends, BLANK)
        found, first = (best != BLANK).max(1)
        label[searching] = best.gather(1, first[:, None])[:, 0]
        frame[searching] += torch.where(found, first, _WINDOW)
        searching = searching[~found & (frame[searching] < ends[:, 0])]
    return label, frame
