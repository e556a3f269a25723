"""Speed perturbation and SpecAugment, batched on the model's device. Random numbers come from torch's CPU generator."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchaudio.functional import resample

from asr_app.errors import UserError, require_range

_SPEED_STEPS = 100  # Speeds are rounded to hundredths, which keeps the resampling filter short.


@dataclass(frozen=True)
class Augmentation:
    speeds: list[float]
    frequency_masks: int
    frequency_width: int
    time_masks_per_second: float
    time_width: int

    def __post_init__(self) -> None:
        require_range("augmentation", self, "frequency_masks", "frequency_width", "time_masks_per_second", "time_width")
        if not self.speeds or not all(0.5 <= speed <= 2 for speed in self.speeds):
            raise UserError(f"augmentation.speeds must list factors from 0.5 to 2, or be [1.0], not {self.speeds}")

    def perturb_speed(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Plays the batch at one of the speeds. A speed for each item would undo the bucketing by length."""
        steps = round(self.speeds[int(torch.randint(len(self.speeds), ()))] * _SPEED_STEPS)
        with torch.autocast(waveforms.device.type, enabled=False):
            waveforms = resample(waveforms, steps, _SPEED_STEPS)
        return waveforms, (-(-lengths * _SPEED_STEPS // steps)).clamp(max=waveforms.shape[1])

    def mask_spectrum(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Zeroes bands and spans of normalised (B, frames, bins) features. No span exceeds a fifth of its item."""
        batch, frames, bins = features.shape
        lengths = lengths.cpu()
        sizes = torch.full((batch,), bins)
        bands = _spans(torch.full((batch,), self.frequency_masks), sizes.clamp(max=self.frequency_width), sizes, bins)
        counts = (lengths * (self.time_masks_per_second / 100) + torch.rand(batch, dtype=torch.float32)).long()
        spans = _spans(counts, (lengths // 5).clamp(max=self.time_width), lengths, frames)
        bands, spans = (mask.to(features.device, non_blocking=True) for mask in (bands, spans))
        return features.masked_fill(bands[:, None, :] | spans[:, :, None], 0)


def _spans(counts: Tensor, widest: Tensor, sizes: Tensor, padded_size: int) -> Tensor:
    """(B, padded_size), true in `counts[b]` random spans that lie within `sizes[b]`."""
    draws = torch.rand((2, len(counts), int(counts.max())), dtype=torch.float32)
    widths = (draws[0] * (widest[:, None] + 1)).long() * (torch.arange(draws.shape[2]) < counts[:, None])
    starts = (draws[1] * (sizes[:, None] - widths + 1)).long()
    places = torch.arange(padded_size)
    return ((places >= starts[..., None]) & (places < (starts + widths)[..., None])).any(1)
