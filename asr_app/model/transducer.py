"""The whole model: encoder, predictor and joiner."""

from collections.abc import Collection

from torch import Tensor, nn

from asr_app.augmentation.config import AugmentationConfig
from asr_app.augmentation.speed import perturb_speed
from asr_app.errors import UserError
from asr_app.model.config import Architecture
from asr_app.model.encoders.registry import build_encoder
from asr_app.model.joiner import Joiner
from asr_app.model.predictor import build_predictor
from asr_app.model.traits import ModelTraits
from asr_app.text.ngrams import NGrams


class Transducer(nn.Module):
    """`heads` are extra outputs for losses: "ctc", and the pruned loss's "simple_encoder", "simple_predictor"."""

    def __init__(self, architecture: Architecture, vocabulary: int, heads: Collection[str] = ()) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = build_encoder(architecture.encoder_kind, architecture.encoder_settings)
        self.predictor = build_predictor(architecture.predictor, vocabulary)
        encoder, predictor = self.encoder.width, architecture.predictor.width
        self.joiner = Joiner(architecture.joiner, encoder, predictor, vocabulary, architecture.durations)
        widths = {"ctc": encoder, "simple_encoder": encoder, "simple_predictor": predictor}
        self.heads = nn.ModuleDict({name: nn.Linear(widths[name], vocabulary) for name in sorted(heads)})
        self.traits = ModelTraits(is_greedy=architecture.is_causal)  # Until a checkpoint gives its own.
        self.ngrams: NGrams | None = None  # The language model of its run.

    @property
    def frame_rate(self) -> float:
        """Encoder frames a second."""
        return 1 / self.encoder.frame_seconds

    def encode(
        self, waveforms: Tensor, lengths: Tensor, augmentation: AugmentationConfig | None = None
    ) -> tuple[Tensor, Tensor]:
        """Zero-padded (B, samples) -> (B, T, encoder width). Lengths are on the CPU."""
        if augmentation is None:
            return self._checked(*self.encoder(waveforms, lengths))
        with self.encoder.augmenting(augmentation):
            return self._checked(*self.encoder(*perturb_speed(waveforms, lengths, augmentation.speeds)))

    def _checked(self, encoded: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The searches trust these lengths, and the encoder may be anyone's."""
        lengths = lengths.cpu().long()
        fits = encoded.dim() == 3 and encoded.shape[2] == self.encoder.width and lengths.shape == encoded.shape[:1]
        if not (fits and lengths.min() >= 1 and lengths.max() <= encoded.shape[1]):
            raise UserError(
                f"the encoder kind {self.architecture.encoder_kind!r} must give (B, T, {self.encoder.width}) frames "
                f"and B lengths from 1 to T, but gave {tuple(encoded.shape)} and {lengths.tolist()}"
            )
        return encoded, lengths

    @staticmethod
    def is_indexed_by_token(name: str) -> bool:
        """Whether the first dimension of this entry of the state dict begins with the vocabulary."""
        return name.startswith(("predictor.embedding.", "joiner.output.", "heads."))
