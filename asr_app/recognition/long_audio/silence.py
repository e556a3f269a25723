"""Finds long silences. A model that was trained on utterances has never heard one, and would write words into it."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.audio.levels import flat_runs, loudness

_FRAME_RATE = 20
# Silence is a spectrum that holds for a second, as no speech does. Speech in noise still stands out in some band.
_STEADY_RATIO = 3.5  # Of a band's highest energy to its lowest.
_BAND_BINS, _SMOOTHED_FRAMES = 25, 2  # 500 Hz by 0.1 s, in which noise wavers by about 15%.
_MARGIN_FRAMES = 6  # Kept on each side of a sound.
_PAUSE_SECONDS, _PAUSE_LEVEL = 0.1, 0.1  # Of the loudness.
_FLOOR = 1e-14

Span = tuple[int, int]


class Silences(NamedTuple):
    """The fewest seconds that are left out."""

    steady: float
    inner_zeros: float
    outer_zeros: float  # At an end of the recording.
    noise: float  # Of a recording that holds nothing else.


SHORT_SILENCES, LONG_SILENCES = Silences(1.0, 0.35, 0.02, 0.2), Silences(1.5, 1.5, 0.1, 1.5)


def sounds(samples: Tensor, rate: int, keep_zeros: bool = False, least: Silences = SHORT_SILENCES) -> list[Span]:
    """Where each stretch between long silences starts and ends, in samples.

    Zeros that were added to speech, beyond its own pauses, go sooner and with no margin, unless they are kept.
    """
    edges = [0, *([] if keep_zeros else chain.from_iterable(_padding(samples, rate, least))), len(samples)]
    return [
        (start + first, start + last)
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if start < end
        for first, last in _unsteady(samples[start:end], rate, least)
    ]


def runs(flags: Tensor) -> list[Span]:
    """Where each run of true ones starts and ends."""
    return F.pad(flags, (1, 1)).diff().nonzero().view(-1, 2).tolist()


def _padding(samples: Tensor, rate: int, least: Silences) -> Iterator[Span]:
    """Zeros beside a true pause. Any others have taken a pause's place, by a noise gate or by rounding."""
    zeros = flat_runs(samples, round(least.outer_zeros * rate))
    zeros = [(a, b) for a, b in zeros if a == 0 or b == len(samples) or b - a >= least.inner_zeros * rate]
    quiet = _PAUSE_LEVEL * loudness(samples, rate) if zeros else 0
    beside = round(_PAUSE_SECONDS * rate)
    for first, last in zeros:
        sides = (samples[max(first - beside, 0) : first], samples[last : last + beside])
        if all(len(side) < 2 or (side.std() < quiet and not flat_runs(side, rate // 1000)) for side in sides):
            yield first, last


def _unsteady(samples: Tensor, rate: int, least: Silences) -> list[Span]:
    if len(samples) < least.noise * rate:
        return [(0, len(samples))]
    size, width = rate // _FRAME_RATE, round(least.steady * _FRAME_RATE) + 1
    energies = _band_energies(samples, size)
    steady = (_highest(energies, width) < -_STEADY_RATIO * _highest(-energies, width)).all(0)
    kept = _spread(~_spread(steady, width), 2 * _MARGIN_FRAMES + 1)
    return [
        (first * size, len(samples) if last == len(kept) else last * size)
        for first, last in runs(kept)
        if (energies[:, first:last].amax(1) >= _STEADY_RATIO * energies[:, first:last].amin(1)).any()
    ]


def _band_energies(samples: Tensor, size: int) -> Tensor:
    """(bands, frames). Each frequency counts against its usual energy, or rumble would rule its band, and waver."""
    frames = samples.unfold(0, size, size // 2)
    window = torch.hann_window(size, dtype=torch.float32)
    spectrum = torch.fft.rfft((frames - frames.mean(1, keepdim=True)) * window)[:, 1 : size * 7 // 16]
    power = spectrum.real.square() + spectrum.imag.square() + _FLOOR
    bands = F.avg_pool1d(power / power.median(0).values, min(_BAND_BINS, power.shape[1])).T
    return F.avg_pool1d(F.pad(bands, (1, 1), mode="reflect"), 2 * _SMOOTHED_FRAMES, 2)


def _highest(values: Tensor, width: int, edge: float = torch.inf) -> Tensor:
    """Of the window centred on each place. `edge` lies beyond the ends."""
    return F.pad(values.float(), (width // 2, width // 2), value=edge).unfold(-1, width, 1).amax(-1)


def _spread(centres: Tensor, width: int) -> Tensor:
    return _highest(centres, width, edge=0) > 0
