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
from asr_app.decoding.hypotheses import Hypotheses, confidences, log_probabilities
from asr_app.decoding.scorers.base import END, Scorer, summed_scores
from asr_app.decoding.searches.arcs import Arcs, Moves, RnntArcs, TdtArcs
from asr_app.decoding.searches.blocks import steps_per_block
from asr_app.decoding.searches.prefix_tree import Nodes, either, hashed, read_back, reordered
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
    newest_nodes: Tensor  # (K,)


@torch.no_grad()
def beam_search(
    model: Transducer, encoded: Tensor, lengths: Tensor, config: DecodingConfig, scorers: Sequence[Scorer] = ()
) -> list[Hypotheses]:
    """Decodes `encoded` (B, T, encoder width) to K different hypotheses, the best first.

    A score sums over the alignments that stayed in the beam, and adds the scorers'.
    """
    device, arcs = encoded.device, _arcs(model, config)
    encoder_out, ends = model.joiner.encoder_projection(encoded), lengths.to(device, non_blocking=True)[:, None]
    items, standing = (
        torch.arange(len(encoded), device=device)[:, None],
        _first(model, len(encoded), config, arcs, scorers),
    )
    tree = [_root(model, standing.best_nodes)]
    steps = int(lengths.max())  # Each frame takes a step, so there is no need to ask before then.
    while steps:
        for _ in range(steps):
            standing, nodes = _step(model, encoder_out, items, ends, config.blank_penalty, arcs, scorers, standing)
            tree.append(nodes)
        steps = steps_per_block(device) if (standing.mass > -math.inf).any() else 0
    return read_back(tree, standing.best_nodes, standing.best_scores)


def beam_start(model: Transducer, config: DecodingConfig, scorers: Sequence[Scorer], frame: int) -> list[Tensor]:
    """The state of one stream, whose search begins at this frame: the mass, the beam, and the scorers' states."""
    first = _first(model, 1, config, _arcs(model, config), scorers)
    return [first.mass, *first.beam._replace(frame=first.beam.frame + frame), *first.scorer_states]


def ending_scores(scorers: Sequence[Scorer], state: list[Tensor]) -> Tensor:
    return summed_scores(scorers, state[1 + len(_Beam._fields) :])[..., END]


@torch.no_grad()
def resume_beam(
    model: Transducer,
    encoded: Tensor,
    places: Tensor,
    config: DecodingConfig,
    scorers: Sequence[Scorer],
    state: list[Tensor],
) -> tuple[list[Hypotheses], Tensor, list[Tensor]]:
    """Takes the very steps that `beam_search` would. An item waits as soon as one of its hypotheses lacks a frame.

    Args:
        places: (3, B). The number in its stream of each item's first frame here, behind which no hypothesis may be;
            the count of its frames; and 1 if they are its last, so that its search is to finish.

    Returns:
        For each place in the beam, the tokens that are new, after a first "token" that is the number, from 1, of the
        place that they extend. Then each one's next frame in its stream, and the next state.
    """
    device, arcs, size = encoded.device, _arcs(model, config), config.beam_size
    encoder_out = F.pad(model.joiner.encoder_projection(encoded), (0, 0, 0, 1))
    firsts, lengths, is_last = places.to(device, non_blocking=True)[..., None]
    items, slots = torch.arange(len(encoded), device=device)[:, None], torch.arange(size, device=device)
    mass, beam, states = state[0], _Beam(*state[1 : 1 + len(_Beam._fields)]), state[1 + len(_Beam._fields) :]
    zeros, ends, is_last = torch.zeros_like(beam.node), lengths + 1 - is_last, is_last.bool()
    beam = beam._replace(frame=(beam.frame - firsts).clamp(min=0), node=zeros + size + slots)
    standing = _Standing(beam, states, mass, torch.full_like(mass[..., 0], -math.inf), zeros, size + slots)
    tree = [root := _root(model, zeros), root._replace(token=zeros + slots + 1)]

    def going() -> Tensor:
        alive = standing.mass.amax(2) > -math.inf
        return alive.any(1) & ~(alive & (standing.beam.frame >= lengths)).any(1)

    block = min(steps_per_block(device), encoded.shape[1])
    while True:
        goes = going()
        if not (count := int(goes.sum())):
            break
        for taken in range(block):
            stepped, nodes = _step(model, encoder_out, items, ends, config.blank_penalty, arcs, scorers, standing)
            goes = going() if taken else goes
            standing = stepped if count == len(goes) and not taken else _where(goes, stepped, standing)
            tree.append(nodes)
    scores = standing.best_scores.where(is_last, standing.mass.logsumexp(2))
    beam = standing.beam._replace(frame=standing.beam.frame + firsts)
    found = read_back(tree, standing.best_nodes.where(is_last, beam.node), scores)
    return found, beam.frame, [standing.mass, *beam, *standing.scorer_states]


def _where(goes: Tensor, new: _Standing, old: _Standing) -> _Standing:
    condition = goes[:, None]
    beam, states = either(condition, new.beam, old.beam), either(condition, new.scorer_states, old.scorer_states)
    mass, best_scores, best_nodes = either(condition, new[2:5], old[2:5])
    return _Standing(_Beam(*beam), states, mass, best_scores, best_nodes, new.newest_nodes)


def _arcs(model: Transducer, config: DecodingConfig) -> Arcs:
    limit, durations = config.max_symbols_per_frame, model.joiner.durations
    return TdtArcs(limit, durations, model.joiner.output.weight.device) if durations else RnntArcs(limit)


def _first(model: Transducer, batch: int, config: DecodingConfig, arcs: Arcs, scorers: Sequence[Scorer]) -> _Standing:
    size, device = config.beam_size, model.joiner.output.weight.device
    zeros = torch.zeros((batch, size), dtype=torch.int64, device=device)
    state = model.predictor.empty_state(batch * size).unflatten(0, (batch, size))
    beam = _Beam(zeros, zeros, zeros, zeros - 1, zeros, *_predict(model, zeros + BLANK, state))
    mass = torch.full((batch, size, arcs.width), -math.inf, dtype=torch.float64, device=device)
    states = [scorer.start(batch, size) for scorer in scorers]
    standing = _Standing(beam, states, mass, mass[..., 0].clone(), zeros, torch.arange(size, device=device))
    mass[:, 0, 0].zero_()
    return standing


def _root(model: Transducer, zeros: Tensor) -> Nodes:
    return Nodes(zeros, zeros + BLANK, zeros, zeros.float(), zeros if model.joiner.durations else None)


def _step(
    model: Transducer,
    encoder_out: Tensor,
    items: Tensor,
    ends: Tensor,
    blank_penalty: float,
    arcs: Arcs,
    scorers: Sequence[Scorer],
    old: _Standing,
) -> tuple[_Standing, Nodes]:
    beam, size = old.beam, old.mass.shape[1]
    logits = model.joiner(encoder_out[items, beam.frame.minimum(ends - 1)], beam.predictor_out)
    gains = log_probs = log_probabilities(logits[..., : model.joiner.vocabulary], blank_penalty)
    if scorers:
        gains = summed_scores(scorers, old.scorer_states).to(log_probs.dtype)
        endings = gains[..., END].clone()
        gains[..., END].zero_()
        gains += log_probs
    gains = gains.double()
    moves = arcs.moves(old.mass, gains[..., BLANK, None], logits)
    mass, source, label = _choose(beam, old.mass.amax(2) > -math.inf, moves, gains, items)
    rows, is_blank = (items * size + source).flatten(), label == BLANK
    beam, states = _Beam(*reordered(beam, rows)), reordered(old.scorer_states, rows)
    duration = None if moves.duration is None else moves.duration.gather(1, source)
    nodes = Nodes(beam.node, label, beam.frame, confidences(log_probs[items, source], label).float(), duration)
    newest_nodes = old.newest_nodes + size
    predicted = _predict(model, label, beam.state)
    written = _Beam(beam.frame, label, hashed(beam.identity, label), beam.identity, newest_nodes, *predicted)
    beam = _Beam(*either(is_blank, beam._replace(frame=beam.frame + 1), written))
    states = either(is_blank, states, [scorer.advance(s, label) for scorer, s in zip(scorers, states, strict=True)])

    finished = beam.frame >= ends
    scores = mass.logsumexp(2).masked_fill(~finished, -math.inf)
    if scorers:
        scores += endings.gather(1, source)
    best_scores, kept = torch.cat([old.best_scores, scores], dim=1).topk(size)
    best_nodes = torch.cat([old.best_nodes, beam.node], dim=1).gather(1, kept)
    mass.masked_fill_(finished[..., None], -math.inf)
    return _Standing(beam, states, mass, best_scores, best_nodes, newest_nodes), nodes


def _choose(beam: _Beam, alive: Tensor, moves: Moves, gains: Tensor, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The K best moves, given each label's (B, K, V) gain: their mass, the hypothesis that each extends, its label."""
    batch, size, vocabulary = gains.shape
    writing, staying = moves.wrote.logsumexp(2, keepdim=True), moves.stayed.logsumexp(2)
    totals = writing + gains
    # A hypothesis that stays as it is meets the move that writes its last token, if the beam holds that prefix.
    meets, prefix = ((beam.prefix[:, :, None] == beam.identity[:, None]) & alive[:, :, None] & alive[:, None]).max(2)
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


def _predict(model: Transducer, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    output, state = model.predictor.step(tokens.flatten(), state.flatten(0, 1))
    return state.unflatten(0, tokens.shape), model.joiner.predictor_projection(output).unflatten(0, tokens.shape)
