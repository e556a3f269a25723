"""A bonus for chosen words and phrases, however the tokenizer's pieces spell them."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from asr_app.decoding.scorers.automaton import BackoffAutomaton
from asr_app.decoding.scorers.base import END
from asr_app.text.normalizer import TextNormalizer

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han are written without spaces, so a match needs none beside it.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_SPACE = ord(" ")
_BONUS_A_BYTE, _MOST_BYTES = 0.4, 8


def plain_bonus(phrase: str) -> float:
    """A short word is easily heard where it was not said. A long one needs no more than a word of eight letters."""
    return _BONUS_A_BYTE * sum(min(len(word.encode()), _MOST_BYTES) for word in phrase.split())


def as_normalised(piece: bytes, normalizer: TextNormalizer) -> bytes:
    """What a piece adds to a text once that is normalised. A lone byte stays as it is."""
    try:
        return normalizer(f"x{piece.decode()}x")[1:-1].encode()
    except UnicodeDecodeError:
        return piece


class Hotwords:
    """A scorer that pays a phrase's bonus by instalments as it is spelt, which keeps it in the beam.

    A hypothesis pays them back unless it completes the phrase as whole words. The text is read as if it had a space at
    each end. What a token's leading space completes is paid apart: as arcs, that would be half the vocabulary for each
    phrase.
    """

    def __init__(self, bonuses: Mapping[str, float], pieces: Sequence[bytes], device: torch.device) -> None:
        trie = _Trie(bonuses)
        pieces = [b"" if token == END else piece for token, piece in enumerate(pieces)]
        sources, tokens, targets, earnings = array("i"), array("i"), array("i"), array("f")
        for source, token, target, earned in _arcs(trie, pieces):
            sources.append(source)
            tokens.append(token)
            targets.append(target)
            earnings.append(earned)
        advanced, parents = np.asarray(trie.advanced), np.asarray(trie.suffixes)
        weights = np.asarray(earnings) + advanced[targets] - advanced[sources]
        arcs = (np.asarray(sources), np.asarray(tokens), weights, np.asarray(targets))
        self._automaton = BackoffAutomaton(parents, advanced[parents] - advanced, *arcs, device)
        closing = [trie.earned[trie.step(node, _SPACE)] for node in range(len(parents))]
        closes = [token == END or piece.startswith(b" ") for token, piece in enumerate(pieces)]
        self._closing, self._closes = (
            torch.tensor(values, dtype=torch.float32).to(device, non_blocking=True) for values in (closing, closes)
        )
        self._start = trie.step(0, _SPACE)

    def start(self, batch: int, size: int) -> Tensor:
        return torch.full((batch, size), self._start, dtype=torch.int32, device=self._closes.device)

    def scores(self, states: Tensor) -> Tensor:
        return self._automaton.scores(states).addcmul_(self._closing[states, None], self._closes)

    def advance(self, states: Tensor, labels: Tensor) -> Tensor:
        return self._automaton.advance(states, labels)


class _Trie:
    """An Aho-Corasick automaton over bytes. Nodes are numbered level by level, so a node's children are neighbours."""

    def __init__(self, bonuses: Mapping[str, float]) -> None:
        phrases = []
        for phrase, bonus in bonuses.items():
            before, after = ("" if _UNSPACED.match(phrase[end]) else " " for end in (0, -1))
            phrases.append(((before + phrase + after).encode(), 0, -len(before), len(phrase), bonus))
        phrases.sort()
        self.bytes, parents = bytearray(1), array("i", [-1])
        self.own, self.advanced = array("d", [0]), array("d", [0])  # The bonus that ends at a node; the instalments.
        for depth in range(max((len(phrase[0]) for phrase in phrases), default=0)):
            longer = []
            for text, parent, spelt, length, bonus in phrases:
                if (parents[-1], self.bytes[-1]) != (parent, text[depth]):
                    parents.append(parent)
                    self.bytes.append(text[depth])
                    self.own.append(0)
                    self.advanced.append(0)
                spelt += text[depth] & 0xC0 != 0x80  # Not for the later bytes of a character.
                self.advanced[-1] = max(self.advanced[-1], bonus * min(spelt / length, 1))
                if depth + 1 == len(text):
                    self.own[-1] = bonus
                else:
                    longer.append((text, len(parents) - 1, spelt, length, bonus))
            phrases = longer
        self.children = array("i", np.searchsorted(parents, np.arange(len(parents) + 1)).tolist())  # Each one's first.
        self.suffixes, self.earned = array("i", [0]) * len(parents), array("d", self.own)
        for node in range(1, len(parents)):
            suffix = self.suffixes[node] = (
                self.step(self.suffixes[parents[node]], self.bytes[node]) if parents[node] else 0
            )
            self.earned[node] += self.earned[suffix]
            if self.children[node] == self.children[node + 1]:
                self.advanced[node] = self.advanced[suffix]

    def step(self, node: int, byte: int) -> int:
        while (child := self.bytes.find(byte, self.children[node], self.children[node + 1])) < 0 and node:
            node = self.suffixes[node]
        return max(child, 0)

    def walk(self, node: int, piece: bytes) -> tuple[int, float]:
        """Where a piece leads, and what it earns after any leading space."""
        earned = 0.0
        for place, byte in enumerate(piece):
            node = self.step(node, byte)
            earned += self.earned[node] if place or byte != _SPACE else 0
        return node, earned


def _arcs(trie: _Trie, pieces: list[bytes]) -> Iterator[tuple[int, int, int, float]]:
    """Those that a node's suffix cannot stand in for: the piece goes on with the node's own match, or completes it."""
    exactly, beginning = defaultdict(list), defaultdict(list)
    for token, piece in enumerate(pieces):
        yield 0, token, *trie.walk(0, piece)
        exactly[piece].append(token)
        for length in range(1, len(piece) + 1):
            beginning[piece[:length]].append(token)
    for source in range(1, len(trie.suffixes)):
        paths = [(source, b"")]
        while paths:
            node, path = paths.pop()
            for child in range(trie.children[node], trie.children[node + 1]):
                if (longer := path + trie.bytes[child : child + 1]) in beginning:
                    completes = trie.own[child] and longer != b" "
                    for token in beginning[longer] if completes else exactly.get(longer, ()):
                        yield source, token, *trie.walk(source, pieces[token])
                    if not completes:
                        paths.append((child, longer))
