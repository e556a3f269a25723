"""Batched beam search, synchronous in alignment length (Saon et al. 2020).

In each step every hypothesis takes a blank or a label, so all lie on one diagonal of the lattice. Two with the same
tokens are then in the same cell, and adding their probabilities is exact. K is the beam's size. What a TDT model
skips stays with its hypothesis until that comes to the frame, so the same holds there.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.hypotheses import Hypotheses, log_probabilities
from asr_app.decoding.scorers.base import END, Scorer, advanced, summed_scores
from asr_app.decoding.searches.arcs import Arcs, Moves, RnntArcs, TdtArcs
from asr_app.decoding.searches.driver import Driver, Progress, State, steps_per_block
from asr_app.decoding.searches.prefix_tree import Nodes, either, hashed, meetings, read_back, reordered, roots
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import BLANK


class _Beam(NamedTuple):
    """Each field is (B, K, ...)."""

    frame: Tensor
    last: Tensor  # The last token.
    identity: Tensor  # A 64-bit hash of the tokens.
    prefix: Tensor  # The identity of all tokens but the last.
    node: Tensor  # The last token's place among all steps' `Nodes`.
    state: Tensor  # The predictor's.
    predictor_out: Tensor


class _Standing(NamedTuple):
    """All that one step hands to the next."""

    beam: _Beam
    scorer_states: list[Tensor]
    mass: Tensor  # (B, K, width), as `Arcs` has it.
    best_scores: Tensor  # (B, K), of the finished hypotheses.
    best_nodes: Tensor
    newest_nodes: Tensor


def beam_search(
    model: Transducer, encoded: Tensor, lengths: Tensor, config: DecodingConfig, scorers: Sequence[Scorer] = ()
) -> list[Hypotheses]:
    return BeamSearch(model, config, scorers)(encoded, lengths)


class BeamSearch(Driver):
    """Keeps K different hypotheses. A score sums over the alignments that stayed in the beam, and adds the scorers'.

    An item whose frames go on waits as soon as one of its hypotheses lacks one. So it takes the same steps however its
    frames are cut. A state is the mass, the beam's fields, and the scorers' states.
    """

    def __init__(self, model: Transducer, config: DecodingConfig, scorers: Sequence[Scorer] = ()) -> None:
        self._model, self._config, self.scorers = model, config, scorers
        self._device = model.joiner.output.weight.device
        limit, durations = config.max_symbols_per_frame, model.joiner.durations
        self._arcs: Arcs = TdtArcs(limit, durations, self._device) if durations else RnntArcs(limit)

    @torch.no_grad()
    def start(self, batch: int) -> State:
        size = self._config.beam_size
        zeros = torch.zeros((batch, size), dtype=torch.int64, device=self._device)
        state = self._model.predictor.empty_state(batch * size).unflatten(0, (batch, size))
        beam = _Beam(zeros, zeros, zeros, zeros - 1, zeros, *self._predict(zeros + BLANK, state))
        mass = torch.full((batch, size, self._arcs.width), -math.inf, dtype=torch.float64, device=self._device)
        mass[:, 0, 0].zero_()
        return [mass, *beam, *(scorer.start(batch, size) for scorer in self.scorers)]

    def endings(self, state: State) -> Tensor:
        """(B, K): what the scorers add for ending the text here."""
        return summed_scores(self.scorers, state[1 + len(_Beam._fields) :])[..., END]

    def keeping(self, state: State, places: list[bool]) -> State:
        dropped = ~torch.tensor(places, device=self._device)
        return [state[0].masked_fill(dropped[:, None], -math.inf), *state[1:]]

    @torch.no_grad()
    def resume(self, encoded: Tensor, lengths: Tensor, state: State, is_last: Sequence[bool]) -> Progress:
        mass, *fields = state
        beam, scorer_states = _Beam(*fields[: len(_Beam._fields)]), fields[len(_Beam._fields) :]
        tree = [roots(beam.node, is_tdt=bool(self._model.joiner.durations))]
        first = beam.frame.masked_fill(~_alive(mass), torch.iinfo(torch.int32).max).amin(1, keepdim=True)
        beam = beam._replace(frame=(beam.frame - first).clamp(min=0), node=tree[0].parent)
        standing = _Standing(beam, scorer_states, mass, torch.full_like(mass[..., 0], -math.inf), beam.node, beam.node)

        limits = torch.stack([lengths, torch.tensor(is_last)]).to(self._device, non_blocking=True)
        given, finishes = limits[..., None]
        ends = given + 1 - finishes  # An item that goes on never comes to its end.
        encoder_out = F.pad(self._model.joiner.encoder_projection(encoded), (0, 0, 0, 1))
        items = torch.arange(len(encoded), device=self._device)[:, None]
        may_wait = not all(is_last)
        block = min(steps_per_block(self._device), encoded.shape[1]) if may_wait else steps_per_block(self._device)
        steps = 0 if may_wait else int(lengths.max())  # Each frame takes a step, so there is no need to ask sooner.
        while steps or _going(standing, given).any():
            for _ in range(steps or block):
                stepped, nodes = self._step(encoder_out, items, ends, standing)
                standing = _where(_going(standing, given), stepped, standing) if may_wait else stepped
                tree.append(nodes)
            steps = 0
        scores = standing.best_scores.where(finishes.bool(), standing.mass.logsumexp(2))
        ranked, origins = read_back(tree, standing.best_nodes.where(finishes.bool(), standing.beam.node), scores)
        places = torch.stack([origins, standing.beam.frame], dim=2)
        return Progress(ranked, places, [standing.mass, *standing.beam, *standing.scorer_states])

    def _step(self, encoder_out: Tensor, items: Tensor, ends: Tensor, old: _Standing) -> tuple[_Standing, Nodes]:
        joiner, beam, size = self._model.joiner, old.beam, old.mass.shape[1]
        logits = joiner(encoder_out[items, beam.frame.minimum(ends - 1)], beam.predictor_out)
        gains = log_probs = log_probabilities(logits[..., : joiner.vocabulary], self._config.blank_penalty)
        if self.scorers:
            gains = summed_scores(self.scorers, old.scorer_states).to(log_probs.dtype)
            endings = gains[..., END].clone()
            gains[..., END].zero_()
            gains += log_probs
        gains = gains.double()
        moves = self._arcs.moves(old.mass, gains[..., BLANK, None], logits)
        mass, source, label = _choose(beam, _alive(old.mass), moves, gains, items)
        rows, is_blank = (items * size + source).flatten(), label == BLANK
        beam, states = _Beam(*reordered(beam, rows)), reordered(old.scorer_states, rows)
        duration = None if moves.duration is None else moves.duration.gather(1, source)
        nodes = Nodes(beam.node, label, beam.frame, duration)
        newest_nodes = old.newest_nodes + size
        predicted = self._predict(label, beam.state)
        written = _Beam(beam.frame, label, hashed(beam.identity, label), beam.identity, newest_nodes, *predicted)
        beam = _Beam(*either(is_blank, beam._replace(frame=beam.frame + 1), written))
        states = either(is_blank, states, advanced(self.scorers, states, label))

        finished = beam.frame >= ends
        scores = mass.logsumexp(2).masked_fill(~finished, -math.inf)
        if self.scorers:
            scores += endings.gather(1, source)
        best_scores, kept = torch.cat([old.best_scores, scores], dim=1).topk(size)
        best_nodes = torch.cat([old.best_nodes, beam.node], dim=1).gather(1, kept)
        mass.masked_fill_(finished[..., None], -math.inf)
        return _Standing(beam, states, mass, best_scores, best_nodes, newest_nodes), nodes

    def _predict(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, state = self._model.predictor.step(tokens.flatten(), state.flatten(0, 1))
        output = self._model.joiner.predictor_projection(output)
        return state.unflatten(0, tokens.shape), output.unflatten(0, tokens.shape)


def _alive(mass: Tensor) -> Tensor:
    return mass.amax(2) > -math.inf


def _going(standing: _Standing, lengths: Tensor) -> Tensor:
    """(B, 1): whether an item has hypotheses, and a frame for each."""
    alive = _alive(standing.mass)
    return alive.any(1, keepdim=True) & ~(alive & (standing.beam.frame >= lengths)).any(1, keepdim=True)


def _where(goes: Tensor, new: _Standing, old: _Standing) -> _Standing:
    beam = _Beam(*either(goes, new.beam, old.beam))
    mass, best_scores, best_nodes = either(goes, new[2:5], old[2:5])
    states = either(goes, new.scorer_states, old.scorer_states)
    return _Standing(beam, states, mass, best_scores, best_nodes, new.newest_nodes)


def _choose(beam: _Beam, alive: Tensor, moves: Moves, gains: Tensor, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The K best moves, given each label's (B, K, V) gain: their mass, the hypothesis that each extends, its label."""
    batch, size, vocabulary = gains.shape
    writing, staying = moves.wrote.logsumexp(2, keepdim=True), moves.stayed.logsumexp(2)
    totals = writing + gains
    meets, prefix = meetings(beam.identity, beam.prefix, alive)
    last_gain = gains[items, prefix, beam.last].masked_fill_(~meets, -math.inf)
    arriving = writing[..., 0].gather(1, prefix) + last_gain
    totals.view(batch, -1).scatter_(1, prefix * vocabulary + beam.last.masked_fill(~meets, BLANK), -math.inf)
    totals[..., BLANK] = torch.logaddexp(staying, arriving)

    scores, chosen = totals.flatten(1).topk(size)
    source, label = chosen // vocabulary, chosen % vocabulary
    is_blank = label == BLANK
    merged = torch.logaddexp(moves.stayed, moves.wrote[items, prefix] + last_gain[..., None])[items, source]
    written = moves.wrote[items, source] + gains[items, source, label, None]
    # A NaN, from a model that has overflowed, ends its hypothesis too.
    mass = torch.where(is_blank[..., None], merged, written).masked_fill(~(scores > -math.inf)[..., None], -math.inf)
    # Of two moves that met, the likelier one gives the token its frame.
    late = is_blank & (arriving > staying).gather(1, source)
    return mass, prefix.gather(1, source).where(late, source), beam.last.gather(1, source).where(late, label)
