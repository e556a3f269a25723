"""Mel filterbanks, batched, and their normalisation. All are fp32 whatever the model's precision."""

from collections.abc import Callable, Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import melscale_fbanks

from asr_app.hardware.masks import valid_frames
from asr_app.model.config import FeatureConfig

FEATURE_SECONDS = 0.01
_PREEMPHASIS = 0.97


class _Float32Module(nn.Module):
    """Its buffers follow the model to a device, but not to a dtype."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)


class Filterbank(_Float32Module):
    """Kaldi's: 25 ms Povey windows every 10 ms, no dither, snip_edges=false, 20 Hz to Nyquist - 400, full scale 1."""

    window: Tensor
    banks: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.length, self.shift = config.sample_rate * 25 // 1000, config.sample_rate // 100
        self.fft_size = 1 << (self.length - 1).bit_length()
        banks, _ = get_mel_banks(config.mel_bins, self.fft_size, config.sample_rate, 20.0, -400.0, 100.0, -500.0, 1.0)
        window = torch.hann_window(self.length, periodic=False, dtype=torch.float64) ** 0.85
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("banks", nn.functional.pad(banks.float(), (0, 1)).T.contiguous(), persistent=False)

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) -> (B, frames, bins), and the frame counts. Even one sample makes a frame."""
        frame_lengths = ((lengths + self.shift // 2) // self.shift).clamp(min=1)
        count = max((waveforms.shape[1] + self.shift // 2) // self.shift, 1)
        with torch.autocast(waveforms.device.type, enabled=False):
            frames = self._mirror_edges(waveforms.float(), lengths, count).unfold(1, self.length, self.shift)
            frames = frames - frames.mean(2, keepdim=True)
            used = len(frames) * count
            rows = frames.new_zeros((_fft_rows(used, frames.device), self.fft_size))
            windowed = rows[:used].view(len(frames), count, -1)
            windowed[..., 0] = frames[..., 0] * (1 - _PREEMPHASIS)
            torch.sub(frames[..., 1:], frames[..., :-1], alpha=_PREEMPHASIS, out=windowed[..., 1 : self.length])
            windowed[..., : self.length] *= self.window
            spectrum = torch.fft.rfft(rows)[:used].view(len(frames), count, -1)
            energies = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag) @ self.banks
            return energies.clamp_(min=torch.finfo(torch.float32).eps).log_(), frame_lengths

    def _mirror_edges(self, waveforms: Tensor, lengths: Tensor, count: int) -> Tensor:
        """The samples that `count` frames cover, with each item reflected at its own two ends."""
        lead = self.length // 2 - self.shift // 2
        lengths = lengths.to(waveforms.device, non_blocking=True)[:, None]
        steps = torch.arange(self.length, device=waveforms.device)
        outside = torch.cat([(steps[:lead] - lead).expand(len(lengths), -1), lengths + steps], dim=1)
        folded = outside % (2 * lengths)
        mirrored = waveforms.gather(1, torch.minimum(folded, 2 * lengths - 1 - folded))
        padded = nn.functional.pad(waveforms, (lead, self.length)).scatter_(1, outside + lead, mirrored)
        return padded[:, : (count - 1) * self.shift + self.length]


class MelPower(_Float32Module):
    """Power in Slaney's mel bands, of frames that are centred on each shift: the front end of pretrained models."""

    window: Tensor
    banks: Tensor

    def __init__(self, sample_rate: int, length: int, periodic: bool, fft_size: int, shift: int, bins: int) -> None:
        """`length` and `periodic` are those of its Hann window."""
        super().__init__()
        self.fft_size, self.shift = fft_size, shift
        with torch.device("cpu"):  # No checkpoint holds these, so they must be real in a model built on `meta`.
            banks = melscale_fbanks(fft_size // 2 + 1, 0, sample_rate / 2, bins, sample_rate, "slaney", "slaney")
            window = torch.hann_window(length, periodic)
        margin = fft_size - length
        self.register_buffer(
            "window", nn.functional.pad(window.float(), (margin // 2, -(-margin // 2))), persistent=False
        )
        self.register_buffer("banks", banks.float(), persistent=False)

    def forward(self, waveforms: Tensor, edges: str) -> Tensor:
        """(B, samples) -> (B, bins, 1 + samples // shift). `edges` is a mode of torch's `pad`."""
        with torch.autocast(waveforms.device.type, enabled=False):
            padded = nn.functional.pad(waveforms.float(), (self.fft_size // 2,) * 2, edges)
            frames = padded.unfold(1, self.fft_size, self.shift) * self.window
            used = frames.shape[0] * frames.shape[1]
            rows = nn.functional.pad(frames.flatten(0, 1), (0, 0, 0, _fft_rows(used, frames.device) - used))
            spectrum = torch.fft.rfft(rows)[:used].unflatten(0, frames.shape[:2])
            return (torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag) @ self.banks).transpose(1, 2)


def _fft_rows(frames: int, device: torch.device) -> int:
    """cuFFT makes a plan for each number of rows. With powers of two, a whole run needs only a few."""
    return frames if device.type == "cpu" else 1 << (frames - 1).bit_length()


class Normalization(_Float32Module):
    """Removes a mean, the training set's or the utterance's own, and divides by the training set's deviation."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.per_utterance = config.normalization == "utterance"
        self.register_buffer("mean", torch.zeros(config.mel_bins, dtype=torch.float32))
        self.register_buffer("deviation", torch.ones(config.mel_bins, dtype=torch.float32))

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        if not self.per_utterance:
            return self.live(features)
        valid = valid_frames(lengths, features.shape[1], features.device)[..., None]
        mean = features.masked_fill(~valid, 0).sum(1, keepdim=True) / valid.sum(1, keepdim=True)
        return (features - mean) / self.deviation

    def live(self, features: Tensor) -> Tensor:
        """For a stream, which cannot know its utterance's mean."""
        return (features - self.mean) / self.deviation

    def fit(self, utterances: Iterable[Tensor]) -> None:
        """Sets the statistics from each utterance's (frames, bins) features."""
        count, moments = 0, self.mean.new_zeros((3, len(self.mean)), dtype=torch.float64)
        for features in utterances:
            centred = features.double() - (features.mean(0) if self.per_utterance else 0)
            moments += torch.stack([features.double().sum(0), centred.sum(0), centred.square().sum(0)])
            count += len(features)
        mean, centre, square = moments / count
        self.mean.copy_(mean)
        # A bin that never varies in training, as in upsampled audio, must not blow up when it does.
        self.deviation.copy_((square - centre.square()).clamp(min=0.25).sqrt())
