"""Where a voice sounds, which tells whether a model has missed speech, or has written words for none."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.audio.levels import loudness
from asr_app.recognition.long_audio.silence import Span

_FRAME_RATE = 100
_PITCHES, _BAND = (70, 400), (250, 3400)  # In Hz. Rumble lies below the band, and would pass for a pitch.
_PERIODIC = 0.28  # Room tone seldom reaches it, and a word does even in noise at 5 dB.
_FAINT, _LOUD = 0.01, 0.08  # Of full scale. Speech lies between.
_QUIET = 0.1  # Of a piece's loudness.
_LEAST_VOICE, _REACH, _MARGIN = 8, 60, 30  # In frames: of missed speech; from a word to its pause; around a voice.


def is_background(samples: Tensor, rate: int) -> bool:
    """Room tone, hum, hiss, a breath or a click. It has no voice, and is too faint or too even to be a whisper."""
    level = loudness(samples, rate)
    if level >= _LOUD or _voiced(samples, rate).any():
        return False
    return level < _FAINT or all(part.std(correction=0) > _QUIET * level for part in samples.split(rate // 20)[:-1])


def unheard(samples: Tensor, rate: int, words: Sequence[tuple[float, float]]) -> Iterator[Span]:
    """The stretches of voice that lie apart from these words' times, each within the pauses around it."""
    size = rate // _FRAME_RATE
    if not (count := len(samples) // size):
        return
    quiet = _QUIET * loudness(samples, rate)
    energies = samples[: count * size].view(count, size).var(1)
    levels = F.avg_pool1d(energies[None], 11, 1, 5)[0].sqrt().clamp(min=quiet)
    edges = [0, *(min(round(time * _FRAME_RATE), count) for time in itertools.chain(*words)), count]
    for low, high in zip(edges[::2], edges[1::2], strict=True):
        tail = low + _REACH if low else 0
        # A word's sound may outlast its time. It ends at the nearest quiet moment, or else at the quietest.
        if 0 < low < high:
            low += int(levels[low:high][:_REACH].argmin())
        if low < high < count:
            high -= int(levels[low:high].flip(0)[:_REACH].argmin())
        if (levels[low:high] > quiet).sum() < _LEAST_VOICE:
            continue
        voiced = low + _voiced(samples[low * size : high * size], rate).nonzero()[:, 0]
        voice: list[int] = voiced[levels[voiced] > quiet].tolist()
        # A syllable just after a word is likelier to be its last.
        if len(voice) >= _LEAST_VOICE and (voice[0] > tail or not tail or len(voice) >= 3 * _LEAST_VOICE):
            yield max(low, voice[0] - _MARGIN) * size, min(high, voice[-1] + _MARGIN) * size


def _voiced(samples: Tensor, rate: int) -> Tensor:
    """For each frame, whether it and the next two have a pitch, and stand out from the quietest, as hum does not."""
    hop = rate // _FRAME_RATE
    size = 4 * hop
    if len(samples) < size + 2 * hop:
        return torch.zeros(0, dtype=torch.bool)
    frames = samples.unfold(0, size, hop)
    window = torch.hann_window(size, dtype=samples.dtype)
    frequencies = torch.fft.rfftfreq(2 * size, 1 / rate)
    power = torch.fft.rfft((frames - frames.mean(1, keepdim=True)) * window, 2 * size).abs().square()
    power *= (frequencies > _BAND[0]) & (frequencies < _BAND[1])
    correlation = torch.fft.irfft(power**0.7)  # The root keeps one resonance from passing for a pitch.
    has_pitch = correlation[:, rate // _PITCHES[1] : rate // _PITCHES[0]].amax(1) > _PERIODIC * correlation[:, 0]
    energies = power.sum(1)
    return (has_pitch & (energies > 3 * energies.min())).unfold(0, 3, 1).all(1)
