"""Finds long silences. A model that was trained on utterances has never heard one, and would write words into it."""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.audio.levels import flat_runs, loudness

_FRAME_RATE = 20
# Silence is a spectrum that holds for a second, as no speech does. Speech in noise still stands out in some band.
_STEADY_FRAMES, _STEADY_RATIO = 21, 3.5  # Of a band's highest energy to its lowest.
_BAND_BINS, _SMOOTHED_FRAMES = 25, 2  # 500 Hz by 0.1 s, in which noise wavers by about 15%.
_MARGIN_FRAMES = 6  # Kept on each side of a sound.
_INNER_ZEROS, _OUTER_ZEROS = 0.35, 0.02  # The fewest seconds of padding, within a recording and at its ends.
_PAUSE_SECONDS, _PAUSE_LEVEL = 0.1, 0.1  # Of the loudness.
_FLOOR = 1e-14


def sounds(samples: Tensor, rate: int, keep_zeros: bool = False) -> list[tuple[int, int]]:
    """Where each stretch between long silences starts and ends, in samples.

    Zeros that were added to speech, beyond its own pauses, go sooner and with no margin, unless they are kept.
    """
    edges = [0, *([] if keep_zeros else chain.from_iterable(_padding(samples, rate)))]
    edges.append(len(samples))
    return [
        (start + first, start + last)
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if start < end
        for first, last in _unsteady(samples[start:end], rate // _FRAME_RATE)
    ]


def _padding(samples: Tensor, rate: int) -> Iterator[tuple[int, int]]:
    """Zeros beside a true pause. Any others have taken a pause's place, by a noise gate or by rounding."""
    runs, beside = flat_runs(samples, round(_OUTER_ZEROS * rate)), round(_PAUSE_SECONDS * rate)
    runs = [(a, b) for a, b in runs if a == 0 or b == len(samples) or b - a >= _INNER_ZEROS * rate]
    quiet = _PAUSE_LEVEL * loudness(samples, rate) if runs else 0
    for first, last in runs:
        sides = (samples[max(first - beside, 0) : first], samples[last : last + beside])
        if all(len(side) < 2 or (side.std() < quiet and not flat_runs(side, rate // 1000)) for side in sides):
            yield first, last


def _unsteady(samples: Tensor, size: int) -> list[tuple[int, int]]:
    if len(samples) < 4 * size:
        return [(0, len(samples))]
    energies = _band_energies(samples, size)
    steady = (_highest(energies, _STEADY_FRAMES) < -_STEADY_RATIO * _highest(-energies, _STEADY_FRAMES)).all(0)
    kept = _spread(~_spread(steady, _STEADY_FRAMES), 2 * _MARGIN_FRAMES + 1)
    return [
        (first * size, len(samples) if last == len(kept) else last * size)
        for first, last in F.pad(kept, (1, 1)).diff().nonzero().view(-1, 2).tolist()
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
