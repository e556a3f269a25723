"""Scores token ids on their own device, with the counts that scoring their text would give.

Ids cannot be compared directly: one word has several segmentations, and a reference may hold letters that the
tokenizer lacks. So ids are spelt out as code points, and references are built from their text.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from asr_app.metrics.distance import edit_distance

_NOTHING = -1
_SPACE = ord(" ")
_REPLACEMENT = 0xFFFD
_WHITE_SPACE = [point for point in range(0x3001) if chr(point).isspace()]


class TokenScorer:
    """`spellings[id]` is the text of a token, or the value of a byte-fallback token."""

    def __init__(self, spellings: Sequence[str | int], device: torch.device) -> None:
        self._points = _code_points([text if isinstance(text, str) else "" for text in spellings]).to(device)
        self._bytes = torch.tensor([byte if isinstance(byte, int) else _NOTHING for byte in spellings], device=device)
        self._white_space = torch.tensor(_WHITE_SPACE, device=device)

    def edits(self, tokens: Tensor, lengths: Tensor, references: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The `word_edits` and `character_edits` of `tokens` (B, L). Only sizes are copied to the host."""
        wanted = _code_points([" ".join(text.split()) for text in references]).to(tokens.device)
        found = self._spell(tokens, lengths)
        width = max(found.shape[1], wanted.shape[1])
        characters = torch.cat([pad(side, (0, width - side.shape[1]), value=_NOTHING) for side in (found, wanted)])
        return _align_halves(_number_words(characters)), _align_halves(characters)

    def _spell(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Code points (B, C), with single spaces between words and none at the ends."""
        used = torch.arange(tokens.shape[1], device=tokens.device) < lengths.to(tokens.device)[:, None]
        tokens = tokens.long().masked_fill(~used, 0)
        from_bytes = _decode_utf8(self._bytes[tokens].masked_fill(~used, _NOTHING))
        points = torch.cat([self._points[tokens], from_bytes[..., None]], dim=2)
        points = points.masked_fill(~used[..., None], _NOTHING).flatten(1)
        points = compact(points, points != _NOTHING)
        space = torch.isin(points, self._white_space)
        letter = ~space & (points != _NOTHING)
        between_words = _shift(letter, 1, False) & (letter.cumsum(1) < letter.sum(1, keepdim=True))
        return compact(points.masked_fill(space, _SPACE), letter | (space & between_words))


def compact(values: Tensor, keep: Tensor) -> Tensor:
    """Moves the kept values of each row to its front, and pads with -1 to the longest, or to one column."""
    lengths = keep.sum(1, keepdim=True)
    width = max(int(lengths.max()), 1) if len(lengths) else 1
    result = values.new_full((len(values), width), _NOTHING)
    result[torch.arange(width, device=values.device) < lengths] = values[keep]
    return result


def number_words(tokens: Tensor, in_word: Tensor) -> Tensor:
    """Turns each run of `in_word` tokens into one id, equal only for equal runs. Returns (B, W), padded with -1."""
    first = in_word & ~_shift(in_word, 1, False)
    letters, starts = tokens[in_word], first[in_word]
    if len(letters) == 0:
        return tokens.new_full((len(tokens), 1), _NOTHING)
    word = starts.cumsum(0) - 1
    place = torch.arange(len(letters), device=tokens.device) - starts.nonzero()[word, 0]
    # Column 0 holds the length, so that padding cannot be mistaken for a token.
    spelt = tokens.new_zeros((int(word[-1]) + 1, int(place.max()) + 2))
    spelt[word, place + 1] = letters
    spelt[:, 0] = word.bincount()
    ids = torch.zeros_like(tokens)
    ids[first] = spelt.unique(dim=0, return_inverse=True)[1]
    return compact(ids, first)


def _number_words(characters: Tensor) -> Tensor:
    return number_words(characters, (characters != _SPACE) & (characters != _NOTHING))


def _align_halves(units: Tensor) -> Tensor:
    """The first half of the rows are hypotheses, and the second their references."""
    hypotheses, references = units.tensor_split(2)
    found, wanted = (units != _NOTHING).sum(1).tensor_split(2)
    return torch.cat([edit_distance(hypotheses, references, found, wanted), wanted[:, None]], dim=1)


def _code_points(texts: Sequence[str]) -> Tensor:
    width = max([1, *map(len, texts)])
    rows = [[*map(ord, text), *[_NOTHING] * (width - len(text))] for text in texts]
    return torch.tensor(rows, dtype=torch.int64).reshape(len(texts), width)


def _shift(values: Tensor, steps: int, fill: int) -> Tensor:
    """Moves each row to the right, or to the left if `steps` is negative."""
    start = max(-steps, 0)
    return pad(values, (max(steps, 0), start), value=fill)[:, start : start + values.shape[1]]


def _decode_utf8(data: Tensor) -> Tensor:
    """Puts each character's code point on its first byte. As in SentencePiece, each invalid byte is U+FFFD."""
    points = torch.where(data < 0x80, data, _REPLACEMENT)
    for size, lead, lowest in ((2, 0xC0, 0x80), (3, 0xE0, 0x800), (4, 0xF0, 0x10000)):
        lead_bits = 7 - size
        valid, point = data >> lead_bits == lead >> lead_bits, data & (1 << lead_bits) - 1
        for step in range(1, size):
            following = _shift(data, -step, _NOTHING)
            valid &= following >> 6 == 0b10
            point = point << 6 | following & 0x3F
        valid &= (point >= lowest) & (point <= 0x10FFFF) & ((point < 0xD800) | (point > 0xDFFF))
        points = torch.where(valid, point, points)
        for step in range(1, size):
            points = points.masked_fill(_shift(valid, step, False), _NOTHING)
    return points
