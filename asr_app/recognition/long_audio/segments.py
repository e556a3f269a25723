"""Cuts a long recording at its silences and pauses. The pieces do not overlap, so no word can be heard twice."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.recognition.long_audio.silence import sounds

_PAUSE_LEVEL = 0.3  # Of the way from a piece's quiet frames to its loud ones, in decibels.
_FLOOR = 1e-14


def cut_at_pauses(
    blocks: Iterable[Tensor], rate: int, limit: float, skip_silence: bool, keep_zeros: bool = False
) -> Iterator[tuple[float, Tensor]]:
    """Each piece's start in seconds, and its samples, which last at most `limit` seconds. That must be 2 or more."""
    most, start = round(limit * rate), 0
    held = torch.zeros(0, dtype=torch.float32)

    def spans_of(samples: Tensor) -> list[tuple[int, int]]:
        return sounds(samples, rate, keep_zeros) if skip_silence else [(0, len(samples))]

    for block in blocks:
        held = torch.cat([held, block])
        while len(held) > most:
            spans = spans_of(held[:most])
            if spans == [(0, most)]:
                cut = _longest_pause(held[:most], rate // 100)
                spans = [(0, cut)]
            elif spans and spans[-1][1] == most:  # This sound may go on.
                cut = spans.pop()[0]
            else:  # So may this silence, and enough of it must stay to be known again.
                cut = max(spans[-1][1] if spans else 0, most - rate * 5 // 4)
            yield from (((start + first) / rate, held[first:last].clone()) for first, last in spans)
            held, start = held[cut:], start + cut
    if len(held):
        yield from (((start + first) / rate, held[first:last]) for first, last in spans_of(held))


def _longest_pause(samples: Tensor, frame: int) -> int:
    """Its middle. The longest pause is the likeliest to lie between sentences or speakers."""
    energies = F.avg_pool1d(samples.double().unfold(0, frame, frame).var(1)[None], 3, 1, 1)[0]
    levels = (energies + _FLOOR).log()
    low, high = levels.quantile(0.05), levels.quantile(0.95)
    quiet = levels < low.lerp(high, _PAUSE_LEVEL)
    pauses = F.pad(quiet, (1, 1)).diff().nonzero().view(-1, 2).tolist()
    # Not one at the very start, which ensures progress.
    first, last = max(
        (pause for pause in pauses if pause[0] > len(levels) // 16),
        key=lambda pause: pause[1] - pause[0],
        default=(len(levels) - 2, len(levels)),
    )
    return (first + last) // 2 * frame
