"""Editing the rows of a padded batch of sequences, on their own device."""

import torch
from torch import Tensor
from torch.nn.functional import pad

NOTHING = -1


def within_lengths(tokens: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(tokens.shape[1], device=tokens.device) < lengths.to(tokens.device)[:, None]


def shift(values: Tensor, steps: int, fill: int) -> Tensor:
    """Moves each row to the right, or to the left if `steps` is negative."""
    start = max(-steps, 0)
    return pad(values, (max(steps, 0), start), value=fill)[:, start : start + values.shape[1]]


def compact(values: Tensor, keep: Tensor) -> Tensor:
    """Moves the kept values of each row to its front, and pads with -1 to the longest, or to one column."""
    lengths = keep.sum(1, keepdim=True)
    width = max(int(lengths.max()), 1) if len(lengths) else 1
    result = values.new_full((len(values), width), NOTHING)
    result[torch.arange(width, device=values.device) < lengths] = values[keep]
    return result


def squeeze_separators(separator: Tensor, other: Tensor) -> Tensor:
    """What to keep so that one separator stands between two words, and none at the ends."""
    between_words = shift(other, 1, False) & (other.cumsum(1) < other.sum(1, keepdim=True))
    return other | (separator & between_words)


def number_words(tokens: Tensor, in_word: Tensor) -> Tensor:
    """Turns each run of `in_word` tokens into one id, equal only for equal runs. Returns (B, W), padded with -1."""
    first = in_word & ~shift(in_word, 1, False)
    letters, starts = tokens[in_word], first[in_word]
    if len(letters) == 0:
        return tokens.new_full((len(tokens), 1), NOTHING)
    word = starts.cumsum(0) - 1
    place = torch.arange(len(letters), device=tokens.device) - starts.nonzero()[word, 0]
    # Column 0 holds the length, so that padding cannot be mistaken for a token.
    spelt = tokens.new_zeros((int(word[-1]) + 1, int(place.max()) + 2))
    spelt[word, place + 1] = letters
    spelt[:, 0] = word.bincount()
    ids = torch.zeros_like(tokens)
    ids[first] = spelt.unique(dim=0, return_inverse=True)[1]
    return compact(ids, first)
