"""How a beam remembers its hypotheses: each step adds K nodes, which link to the tokens before."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from asr_app.decoding.hypotheses import Hypotheses
from asr_app.decoding.searches.driver import steps_per_block
from asr_app.text.tokenizer import BLANK


class Nodes(NamedTuple):
    """The tokens of one step, each (B, K), with a link to the one before. The first K nodes are the roots."""

    parent: Tensor
    token: Tensor
    frame: Tensor
    duration: Tensor | None = None  # Of a TDT model.


def roots(like: Tensor, is_tdt: bool = False) -> Nodes:
    """One for each place in a (B, K) beam. A root is its own parent."""
    zeros = torch.zeros_like(like)
    places = zeros + torch.arange(like.shape[1], device=like.device)
    return Nodes(places, zeros + BLANK, zeros, zeros if is_tdt else None)


def meetings(identity: Tensor, prefix: Tensor, alive: Tensor) -> tuple[Tensor, Tensor]:
    """Whether the beam holds each hypothesis without its last token, and where. Writing that token meets it."""
    return ((prefix[:, :, None] == identity[:, None]) & alive[:, :, None] & alive[:, None]).max(2)


def hashed(identity: Tensor, label: Tensor) -> Tensor:
    """The 64-bit identity of some tokens and one more."""
    mixed = (identity + label) * 0x2545F4914F6CDD1D
    return mixed ^ (mixed >> 29)


def reordered(fields: Iterable[Tensor], rows: Tensor) -> list[Tensor]:
    """Takes these of the B * K rows of each (B, K, ...) tensor."""
    return [field.flatten(0, 1).index_select(0, rows).view(field.shape) for field in fields]


def either(condition: Tensor, if_true: Iterable[Tensor], if_false: Iterable[Tensor]) -> list[Tensor]:
    """Chooses in each pair of (B, K, ...) tensors, by a (B, K) condition."""
    return [
        torch.where(condition.view(condition.shape + (1,) * (first.dim() - 2)), first, second)
        for first, second in zip(if_true, if_false, strict=True)
    ]


def read_back(tree: list[Nodes], nodes: Tensor, scores: Tensor) -> tuple[list[Hypotheses], Tensor]:
    """Follows the links from the (B, K) last nodes. Also gives the root that each leads to."""
    size = nodes.shape[1]
    parents, *fields = (torch.cat(field, dim=1) for field in zip(*tree, strict=True) if field[-1] is not None)
    backwards = [nodes.masked_fill(~(scores > -torch.inf), 0)]
    while (backwards[-1] >= size).any():
        for _ in range(steps_per_block(nodes.device)):
            backwards.append(parents.gather(1, backwards[-1]))
    path = torch.stack(backwards, dim=2)
    # Reverses each path within its own length. Index -1 holds the root, which pads.
    places = (path >= size).sum(2, keepdim=True) - 1 - torch.arange(path.shape[2] - 1, device=path.device)
    path = path.gather(2, places.clamp(min=-1) % path.shape[2])
    columns = [field.gather(1, path.flatten(1)).view(path.shape).unbind(1) for field in fields]
    ranked = zip(*columns[:2], scores.unbind(1), *columns[2:], strict=True)
    return [Hypotheses(*parts) for parts in ranked], backwards[-1]
