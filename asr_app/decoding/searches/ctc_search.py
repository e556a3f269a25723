"""The searches that the CTC head leads: its best path, and a beam of prefixes (Hannun et al. 2014)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.decoding.hypotheses import Hypotheses, best_label
from asr_app.decoding.scorers.base import END, Scorer, advanced, summed_scores
from asr_app.decoding.searches.prefix_tree import Nodes, either, hashed, meetings, read_back, reordered, roots
from asr_app.hardware.masks import valid_frames
from asr_app.text.tokenizer import BLANK

_SILENT = -9.0  # A beam takes no step in a frame whose likeliest label has a lower log-probability.


def best_path(log_probs: Tensor, lengths: Tensor, lm: Scorer | None = None) -> Hypotheses:
    """Of (B, T, V). A language model has a say only in which label is written where the path has one."""
    valid = valid_frames(lengths, log_probs.shape[1], log_probs.device)
    gains, path = log_probs.max(2)
    frames, is_token = _places(valid & (path != BLANK) & (path != F.pad(path, (1, -1), value=BLANK)))
    tokens, scores = path.gather(1, frames), gains.masked_fill(~valid, 0).double().sum(1)
    if lm is not None:
        rows = log_probs[torch.arange(len(path), device=path.device)[:, None], frames]
        states = lm.start(len(path), 1)
        for place, row in enumerate(rows.unbind(1)):
            fused, label = best_label(row + lm.scores(states)[:, 0])
            scores += (fused - row.amax(1)).masked_fill(~is_token[:, place], 0)
            tokens[:, place], states = label, lm.advance(states, label[:, None])
    return Hypotheses(tokens.masked_fill(~is_token, BLANK), frames, scores)


class _Beam(NamedTuple):
    """Each field is (B, K)."""

    last: Tensor
    identity: Tensor
    prefix: Tensor  # The identity of all tokens but the last.
    node: Tensor
    guidance: Tensor  # The sum of the scorers' scores, which the masses include.


def prefix_search(log_probs: Tensor, lengths: Tensor, size: int, scorers: Sequence[Scorer]) -> list[Hypotheses]:
    """The `size` best hypotheses of (B, T, V), each with only the scorers' share of its score.

    The CTC share here lacks the paths that left the beam and the frames that were passed over, so the caller adds the
    exact one.
    """
    batch, device = len(log_probs), log_probs.device
    items = torch.arange(batch, device=device)[:, None]
    zeros = torch.zeros((batch, size), dtype=torch.int64, device=device)
    heard = valid_frames(lengths, log_probs.shape[1], device) & (log_probs[..., 1:].amax(2) > _SILENT)
    frames, is_step = _places(heard)
    rows = log_probs[items, frames].double().masked_fill_(~is_step[..., None], -math.inf)
    rows[..., BLANK].masked_fill_(~is_step, 0)
    follows_gap = frames != F.pad(frames, (1, -1)) + 1 if frames.shape[1] else is_step

    beam = _Beam(zeros + BLANK, zeros, zeros - 1, zeros, zeros.double())
    states = [scorer.start(batch, size) for scorer in scorers]
    total = torch.full((batch, size), -math.inf, dtype=torch.float64, device=device)
    total[:, 0].zero_()
    after_blank, after_label = total, total - math.inf
    tree, newest = [roots(zeros)], torch.arange(size, device=device)
    for row, gap, frame in zip(*(x.unbind(1) for x in (rows, follows_gap[..., None], frames[..., None])), strict=True):
        after_blank, after_label = total.where(gap, after_blank), after_label.masked_fill(gap, -math.inf)
        moves = total[..., None] + row[:, None]
        again = row.gather(1, beam.last)
        moves.scatter_(2, beam.last[..., None], (after_blank + again)[..., None])  # It needs a blank between.
        if scorers:
            guidance = summed_scores(scorers, states)
            moves += guidance
        meets, prefix = meetings(beam.identity, beam.prefix, total > -math.inf)
        flat, meeting = moves.view(batch, -1), prefix * row.shape[1] + beam.last * meets
        arriving = flat.gather(1, meeting).masked_fill_(~meets, -math.inf)
        flat.scatter_(1, meeting, -math.inf)
        by_blank, by_label = total + row[:, BLANK, None], torch.logaddexp(after_label + again, arriving)
        moves[..., BLANK] = torch.logaddexp(by_blank, by_label)
        is_late = arriving > moves[..., BLANK] - math.log(2)  # The likelier way gives the token its frame.

        total, chosen = flat.topk(size)
        source, label = chosen // row.shape[1], chosen % row.shape[1]
        stays = label == BLANK
        after_blank = by_blank.gather(1, source).masked_fill_(~stays, -math.inf)
        after_label = by_label.gather(1, source).where(stays, total)
        late = stays & is_late.gather(1, source)
        source, label = prefix.gather(1, source).where(late, source), beam.last.gather(1, source).where(late, label)

        order = (items * size + source).flatten()
        stays = label == BLANK
        newest = newest + size
        beam, states = _Beam(*reordered(beam, order)), reordered(states, order)
        tree.append(Nodes(beam.node, label, frame.expand(-1, size)))
        guided = beam.guidance + guidance[items, source, label] if scorers else beam.guidance
        beam = _Beam(*either(stays, beam, _Beam(label, hashed(beam.identity, label), beam.identity, newest, guided)))
        states = either(stays, states, advanced(scorers, states, label))
    guided = beam.guidance + summed_scores(scorers, states)[..., END] if scorers else beam.guidance
    return read_back(tree, beam.node, guided.masked_fill(~(total > -math.inf), -math.inf))[0]


def _places(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's true places first, as many columns as the fullest row needs; and which of those are true."""
    places = (~mask).byte().argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]
    return places, mask.gather(1, places)
