"""Cuts a recording at its silences and pauses. The pieces do not overlap, so no word can be heard twice."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.model.traits import ModelTraits
from asr_app.recognition.long_audio.silence import LONG_SILENCES, SHORT_SILENCES, Span, runs, sounds

_LIMITS = (4.0, 30.0)  # Of the longest piece, in seconds.
_PAUSE_LEVEL = 0.3  # Of the way from a piece's quiet frames to its loud ones, in decibels.


class Cutter:
    """Makes pieces that are like a model's training utterances, in length and in level. Silences are left out."""

    def __init__(self, traits: ModelTraits, rate: int) -> None:
        self._levels, self._rate = traits.levels, rate
        self.most = round(min(max(traits.longest_seconds or _LIMITS[1], _LIMITS[0]), _LIMITS[1]) * rate)  # Samples.
        # A model that has heard every kind of audio makes use of what was said before a short silence.
        self._silences = LONG_SILENCES if traits.levels is None else SHORT_SILENCES
        self._keeps_zeros = traits.levels is not None and traits.levels.has_zeros

    def __call__(self, blocks: Iterable[Tensor]) -> Iterator[tuple[int, Tensor]]:
        """Each piece's first sample in the recording, and its samples."""
        held, start = torch.zeros(0, dtype=torch.float32), 0
        for block in blocks:
            held = torch.cat([held, block])
            while len(held) > self.most:
                spans, cut = self.first_cut(held)
                yield from ((start + first, self.conditioned(held[first:last])) for first, last in spans)
                held, start = held[cut:], start + cut
        yield from ((start + first, self.conditioned(held[first:last])) for first, last in self.sounds(held))

    def first_cut(self, samples: Tensor) -> tuple[list[Span], int]:
        """Of more than `most` samples: the pieces that no later audio can change, and where the rest begins."""
        spans = self.sounds(samples[: self.most])
        if spans == [(0, self.most)]:
            cut = longest_pause(samples[: self.most], self._rate)
            return [(0, cut)], cut
        if spans and spans[-1][1] == self.most:  # This sound may go on.
            return spans[:-1], spans[-1][0]
        # So may this silence, and enough of it must stay to be known again.
        return spans, max(spans[-1][1] if spans else 0, self.most - round((self._silences.steady + 0.25) * self._rate))

    def conditioned(self, samples: Tensor) -> Tensor:
        return samples.clone() if self._levels is None else self._levels.imposed_on(samples, self._rate)

    def sounds(self, samples: Tensor) -> list[Span]:
        return sounds(samples, self._rate, self._keeps_zeros, self._silences) if len(samples) else []


def longest_pause(samples: Tensor, rate: int) -> int:
    """Its middle. The longest pause is the likeliest to lie between sentences or speakers."""
    frame = rate // 100
    energies = F.avg_pool1d(samples.double().unfold(0, frame, frame).var(1)[None], 3, 1, 1)[0]
    levels = (energies + 1e-14).log()
    quiet = levels < levels.quantile(0.05).lerp(levels.quantile(0.95), _PAUSE_LEVEL)
    pauses = [pause for pause in runs(quiet) if pause[0] > len(levels) // 16]  # Not at the start, to ensure progress.
    first, last = max(pauses, key=lambda pause: pause[1] - pause[0], default=(len(levels) - 2, len(levels)))
    return (first + last) // 2 * frame
