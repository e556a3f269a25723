"""Batched greedy search that loops over labels, not frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.hypotheses import Hypotheses, best_label, log_probabilities
from asr_app.decoding.scorers.base import Scorer
from asr_app.decoding.searches.driver import Driver, Progress, State, steps_per_block
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import BLANK

_WINDOW = 8  # Frames that one joiner call searches for the next label.
_CPU_TDT_WINDOW = 2  # Durations lead over the blanks anyway, and a CPU pays for each frame.


class _Cursor(NamedTuple):
    """Where each item stands. Places count through all the items' frames, so that one index finds a row."""

    place: Tensor
    end: Tensor
    written_here: Tensor  # Labels, in the frame at `place`.
    predictor_out: Tensor
    state: Tensor  # The predictor's.
    lm_state: Tensor  # (B, 1)


class _Turn(NamedTuple):
    label: Tensor  # The blank if none was written.
    place: Tensor
    gain: Tensor  # In log-probability.
    duration: Tensor


def greedy_search(
    model: Transducer, encoded: Tensor, lengths: Tensor, config: DecodingConfig, lm: Scorer | None = None
) -> Hypotheses:
    return GreedySearch(model, config, lm)(encoded, lengths)[0]


class GreedySearch(Driver):
    """Blanks leave the predictor's output as it is, so a whole window of frames is scored against it at once.

    In each turn, every unfinished item writes the first label in its window, or else moves past the window. A language
    model has a say only in which label that is, since it would always favour the blank. A TDT model hears only
    the frames that its durations lead to.
    """

    def __init__(self, model: Transducer, config: DecodingConfig, lm: Scorer | None = None) -> None:
        self._model, self._config, self._lm = model, config, lm
        device, durations = model.joiner.output.weight.device, model.joiner.durations
        self._durations = torch.tensor(durations).to(device, non_blocking=True) if durations else None
        self._window = _CPU_TDT_WINDOW if durations and device.type == "cpu" else _WINDOW

    @torch.no_grad()
    def start(self, batch: int) -> State:
        """The score, the frames that a duration has skipped already, and the last fields of the cursor."""
        zeros = torch.zeros(batch, dtype=torch.int64, device=self._model.joiner.output.weight.device)
        predicted = self._predict(zeros + BLANK, self._model.predictor.empty_state(batch))
        return [zeros.double(), zeros, *predicted, zeros[:, None] if self._lm is None else self._lm.start(batch, 1)]

    @torch.no_grad()
    def resume(self, encoded: Tensor, lengths: Tensor, state: State, is_last: Sequence[bool]) -> Progress:
        (batch, frames, _), device = encoded.shape, encoded.device
        # A window may run over the last item's end.
        encoder_out = F.pad(self._model.joiner.encoder_projection(encoded).flatten(0, 1), (0, 0, 0, self._window))
        items, window = torch.arange(batch, device=device), torch.arange(self._window, device=device)
        score, skipped, *history = state
        ends = items * frames + lengths.to(device, non_blocking=True)
        cursor = _Cursor(items * frames + skipped, ends, torch.zeros_like(items), *history)
        block = min(steps_per_block(device), frames // self._window + 2)  # A stream's chunk needs few turns.
        turns: list[tuple[Tensor, ...]] = []
        while True:
            for _ in range(block):
                cursor, turn = self._step(encoder_out, window, cursor)
                turns.append((items, *turn))
            left = (cursor.place < cursor.end).nonzero()[:, 0]
            if not len(left):
                break
            if block == 1 and len(left) < len(items) and all(is_last):  # A CPU pays for each row, not for a shape.
                items, cursor = items[left], _Cursor(*(field.index_select(0, left) for field in cursor))
        found = _collect(turns, batch, frames, self._durations is not None)
        score = score + found.scores
        state = [score, cursor.place - cursor.end, cursor.predictor_out, cursor.state, cursor.lm_state]
        places = F.pad(lengths[:, None, None], (1, 0))
        return Progress([replace(found, scores=score)], places, [] if all(is_last) else state)

    def _step(self, encoder_out: Tensor, window: Tensor, cursor: _Cursor) -> tuple[_Cursor, _Turn]:
        joiner = self._model.joiner
        places = cursor.place.minimum(cursor.end)[:, None] + window
        logits = joiner(F.embedding(places, encoder_out), cursor.predictor_out[:, None])
        log_probs = log_probabilities(logits[..., : joiner.vocabulary], self._config.blank_penalty)
        gains, best = log_probs.max(2)
        beyond = places >= cursor.end[:, None]
        is_label = best.masked_fill_(beyond, BLANK) != BLANK
        if self._durations is None:
            found, first = is_label.max(1, keepdim=True)
            passed, duration = first.masked_fill(~found, self._window), 0 * cursor.place
            gain = gains.masked_fill_(beyond | (window > passed), 0).sum(1)
            passed = passed.minimum((cursor.end - cursor.place)[:, None])
        else:
            sureness, choice = log_probabilities(logits[..., joiner.vocabulary :], 0.0).max(2)
            gains = (gains + sureness).masked_fill_(beyond, 0)
            frames = self._durations[choice]
            passed, gain = _follow_blanks(window, frames.clamp(min=1).masked_fill_(is_label | beyond, 0), gains)
            first = passed.clamp(max=self._window - 1)
            found = is_label.gather(1, first) & (passed < self._window)
            gain = gain + (gains.gather(1, first) * found)[:, 0]
            duration = (frames.gather(1, first) * found)[:, 0]
        label = (best.gather(1, first) * found)[:, 0]
        lm_state = cursor.lm_state
        if self._lm is not None:
            chosen = log_probs.gather(1, first[..., None].expand(-1, 1, log_probs.shape[2]))[:, 0]
            fused, label = best_label(chosen + self._lm.scores(lm_state)[:, 0])
            gain = gain + (fused - chosen.amax(1)).masked_fill_(~found[:, 0], 0)
            label = label.masked_fill_(~found[:, 0], BLANK)
            lm_state = torch.where(found, self._lm.advance(lm_state, label[:, None]), lm_state)
        turn = _Turn(label, cursor.place + passed[:, 0], gain, duration)

        predictor_out, state = self._predict(label, cursor.state)
        predictor_out = torch.where(found, predictor_out, cursor.predictor_out)
        state = torch.where(found.view(-1, *[1] * (state.dim() - 1)), state, cursor.state)
        written_here = cursor.written_here * (turn.place == cursor.place) + found[:, 0]
        full = written_here >= self._config.max_symbols_per_frame
        place = turn.place + duration.maximum(full)
        return _Cursor(place, cursor.end, written_here * (place == turn.place), predictor_out, state, lm_state), turn

    def _predict(self, labels: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, state = self._model.predictor.step(labels, state)
        return self._model.joiner.predictor_projection(output), state


def _follow_blanks(window: Tensor, jumps: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    """Where the (B, window) jumps lead from the first frame, and the gains on the way. A jump of 0 stays for good."""
    targets, gains = window + jumps, gains * (jumps > 0)
    for _ in range((len(window) - 1).bit_length()):  # Each round doubles the jumps that a target stands for.
        inside, within = targets < len(window), targets.clamp(max=len(window) - 1)
        targets, gains = targets.gather(1, within).where(inside, targets), gains + gains.gather(1, within) * inside
    return targets[:, :1], gains[:, 0]


def _collect(turns: list[tuple[Tensor, ...]], batch: int, frames: int, is_tdt: bool) -> Hypotheses:
    """Puts each item's labels in its row, without the turns in which it wrote none."""
    items, *fields = (torch.cat(field) for field in zip(*turns, strict=True))
    numbers = torch.repeat_interleave(torch.tensor([len(turn[0]) for turn in turns]))
    numbers = numbers.to(items.device, non_blocking=True)
    tokens, places, gains, durations = (
        field.new_zeros((batch, len(turns))).index_put_((items, numbers), field) for field in fields
    )
    order = (tokens == BLANK).byte().argsort(dim=1, stable=True)[:, : int((tokens != BLANK).sum(1).max())]
    tokens, places, durations = (field.gather(1, order) for field in (tokens, places, durations))
    return Hypotheses(tokens, places % frames, gains.double().sum(1), durations if is_tdt else None)
