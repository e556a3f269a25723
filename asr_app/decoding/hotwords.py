"""A bonus for chosen words and phrases, however the tokenizer's pieces spell them."""

import re
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

from asr_app.data.tokenizer import BLANK

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han are written without spaces, so a match needs none beside it.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_SPACE = ord(" ")


class Hotwords:
    """An Aho-Corasick automaton over the bytes of the text, as tables indexed by state and token.

    A hypothesis is paid `bonus` for each character as it spells a phrase, which keeps it in the beam. It pays that back
    unless it completes the phrase as whole words. A search starts in state 0.
    """

    def __init__(self, phrases: Sequence[str], pieces: Sequence[bytes], bonus: float, device: torch.device) -> None:
        moves, earned, advanced = _automaton(phrases)
        start = moves[0, _SPACE]  # The text is read as if it had a space at each end.
        states = np.roll(np.arange(len(moves)), -start)
        successors = np.empty((len(moves), len(pieces)), dtype=np.int64)
        gains = np.empty(successors.shape)
        for token, piece in enumerate(pieces):
            reached, total = states, np.zeros(len(moves))
            for byte in b"" if token == BLANK else piece:
                reached = moves[reached, byte]
                total += earned[reached]
            successors[:, token] = (reached - start) % len(moves)
            gains[:, token] = total + advanced[reached] - advanced[states]
        self.successors = torch.from_numpy(successors).to(device)
        self.gains = torch.from_numpy(bonus * gains).to(device)
        self.final_gains = torch.from_numpy(bonus * (earned[moves[states, _SPACE]] - advanced[states])).to(device)


def _automaton(phrases: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each state: its successor by each byte, the characters of phrases that end there, and of one under way."""
    children: list[dict[int, int]] = [{}]
    depths, earned = [0], [0]
    for phrase in phrases:
        before, after = ("" if _UNSPACED.match(phrase[end]) else " " for end in (0, -1))
        state, depth = 0, -len(before)
        for byte in (before + phrase + after).encode():
            depth += byte & 0xC0 != 0x80  # Not for the later bytes of a character.
            if byte not in children[state]:
                children[state][byte] = len(children)
                children.append({})
                depths.append(depth)
                earned.append(0)
            state = children[state][byte]
        earned[state] = len(phrase)

    moves, advanced = np.zeros((len(children), 256), dtype=np.int32), np.zeros(len(children))
    queue = deque([(0, 0)])  # A state, and the state of its longest proper suffix.
    while queue:
        state, suffix = queue.popleft()
        moves[state] = moves[suffix]
        earned[state] += earned[suffix]
        advanced[state] = depths[state] if children[state] else advanced[suffix]
        for byte, child in children[state].items():
            queue.append((child, int(moves[state, byte])))
            moves[state, byte] = child
    return moves, np.array(earned), advanced
