"""What every encoder is to the rest of the model."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor, nn

from asr_app.augmentation.config import AugmentationConfig
from asr_app.augmentation.features import distort, mask_spectrum
from asr_app.model.encoders.streams import EncoderStream


class Encoder(nn.Module):
    """Waveforms and lengths in, frames and lengths out. It owns its front end.

    Args:
        sample_rate: Of the waveforms that it takes.
        width: Of its output.
        frame_seconds: From one output frame to the next.
    """

    streaming = False

    def __init__(self, *, sample_rate: int, width: int, frame_seconds: float) -> None:
        super().__init__()
        self.sample_rate, self.width, self.frame_seconds = sample_rate, width, frame_seconds
        self._augmentation: AugmentationConfig | None = None

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Zero-padded fp32 (B, samples) -> (B, T, width). Both lengths are int64 (B,), on the CPU, and at least 1."""
        raise NotImplementedError

    def augment(self, features: Tensor, lengths: Tensor, frame_seconds: float) -> tuple[Tensor, Tensor]:
        """In a training step, distorts and masks normalised (B, frames, bins) features. Otherwise it does nothing."""
        if self._augmentation is None:
            return features, lengths
        features, lengths = distort(features, lengths, self._augmentation)
        return mask_spectrum(features, lengths, 1 / frame_seconds, self._augmentation), lengths

    # The rest are for the package itself, and no part of the documented interface.

    @contextmanager
    def augmenting(self, config: AugmentationConfig) -> Iterator[None]:
        self._augmentation = config
        try:
            yield
        finally:
            self._augmentation = None

    def fit_front_end(self, utterances: Iterable[Tensor]) -> None:
        """Learns what it needs from a sample of the training set's waveforms, before the first step."""

    def products(self) -> list[nn.Module]:
        """The linear layers that int8 rounds. A subclass of torch's may compute anything, and so is left alone."""
        return [module for module in self.modules() if type(module) is nn.Linear]

    def open_stream(self) -> EncoderStream:
        raise NotImplementedError

    def advance_streams(self, streams: Sequence[EncoderStream]) -> tuple[Tensor, Tensor]:
        """Encodes the next chunk of each stream, which must be ready: (B, T, width), and lengths on the CPU."""
        raise NotImplementedError

    def compile_parts(self) -> None:
        """Compiles each child whole. The code between them may draw random numbers and read lengths."""
        for child in self.children():
            for part in child if isinstance(child, nn.ModuleList) else [child]:
                part.compile(dynamic=True, options={"fallback_random": True})
