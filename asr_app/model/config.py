"""The `model` settings. Checkpoints store them, so a new field needs a default that gives the old behaviour."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from asr_app.errors import UserError, require_choice, require_positive, require_range

TRANSFORMER = "transformer"
PRETRAINED = WHISPER, WAV2VEC2, PARAKEET = "transformers.whisper", "transformers.wav2vec2", "transformers.parakeet"
DYNAMIC = "dynamic"  # A value of `streaming`: trained whole and in chunks of several sizes.
_MAX_LAYERS = 1000  # Far above any real model. A damaged file must not ask for millions.
_LONGEST_DURATION = 64  # A search holds a number for each frame that a step may skip.


@dataclass(frozen=True)
class FeatureConfig:
    sample_rate: int
    mel_bins: int
    normalization: str

    def __post_init__(self) -> None:
        require_positive("model.features", self, "mel_bins")
        require_choice("model.features.normalization", self.normalization, ("auto", "global", "utterance"))
        if self.sample_rate < 8000 or self.mel_bins < 4:
            raise UserError("model.features needs a sample_rate of at least 8000, and at least 4 mel_bins")


@dataclass(frozen=True)
class TransformerConfig:
    subsampling: int
    subsampling_channels: int
    layers: int
    width: int
    heads: int
    feedforward: int
    conv_kernel: int
    dropout: float
    # For a streaming model.
    chunk_frames: int = 16
    left_chunks: int = 2

    def __post_init__(self) -> None:
        require_choice("model.encoder.subsampling", self.subsampling, (2, 4, 8))
        require_positive("model.encoder", self, "subsampling_channels", "layers", "width", "heads", "feedforward")
        require_range("model.encoder", self, "dropout", below=1)
        require_positive("model.encoder", self, "chunk_frames")
        require_range("model.encoder", self, "left_chunks")
        require_range("model.encoder", self, "layers", below=_MAX_LAYERS)
        if self.width % (2 * self.heads):
            raise UserError(f"model.encoder.width ({self.width}) must be a multiple of twice its heads ({self.heads})")
        if self.conv_kernel != 0 and (self.conv_kernel < 0 or self.conv_kernel % 2 == 0):
            raise UserError(f"model.encoder.conv_kernel must be odd, or 0 for no convolution, not {self.conv_kernel}")


@dataclass(frozen=True)
class EncoderConfig(TransformerConfig):
    kind: str = TRANSFORMER
    settings: dict[str, Any] = field(default_factory=dict)  # All that any other kind is given.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == TRANSFORMER and self.settings:
            raise UserError(
                "model.encoder.settings are for another model.encoder.kind; the transformer has its own keys"
            )
        if self.kind in PRETRAINED:
            raise UserError(f"model.encoder.kind={self.kind} comes only with its weights; use init_from=hf://NAME")

    def sizes(self) -> dict[str, Any]:
        return {size.name: getattr(self, size.name) for size in fields(TransformerConfig)}


@dataclass(frozen=True)
class PredictorConfig:
    kind: str
    width: int
    context: int
    layers: int
    dropout: float

    def __post_init__(self) -> None:
        require_choice("model.predictor.kind", self.kind, ("stateless", "lstm"))
        require_positive("model.predictor", self, "width", "context", "layers")
        require_range("model.predictor", self, "dropout", below=1)
        require_range("model.predictor", self, "layers", below=_MAX_LAYERS)


@dataclass(frozen=True)
class JoinerConfig:
    width: int
    activation: str

    def __post_init__(self) -> None:
        require_positive("model.joiner", self, "width")
        require_choice("model.joiner.activation", self.activation, ("tanh", "relu"))


@dataclass(frozen=True)
class Architecture:
    """What a model is built from. It is plain data: the encoder's kind stands for its class."""

    encoder_kind: str
    encoder_settings: dict[str, Any]
    predictor: PredictorConfig
    joiner: JoinerConfig
    durations: list[int] = field(default_factory=list)  # Of a TDT model, in frames.

    def __post_init__(self) -> None:
        frames = self.durations
        if frames and not (
            len(set(frames)) == len(frames) and 1 in frames and {*frames} <= {*range(_LONGEST_DURATION + 1)}
        ):
            raise UserError(
                f"model.durations must be different numbers of frames from 0 to {_LONGEST_DURATION}, as in "
                f"[0,1,2,3,4], and include 1, so that audio of any length has a path; it is {frames}"
            )

    @property
    def streams(self) -> bool:
        """Whether it can encode a stream chunk by chunk."""
        return self.encoder_kind == TRANSFORMER and bool(self.encoder_settings["streaming"])

    @property
    def is_causal(self) -> bool:
        """Whether it hears a file in chunks too."""
        return self.streams and self.encoder_settings["streaming"] != DYNAMIC

    @property
    def is_pretrained(self) -> bool:
        """Whether the encoder is transformers' own module."""
        return self.encoder_kind in PRETRAINED

    @property
    def has_new_layers(self) -> bool:
        """Whether layers of ours lie on top of a pretrained encoder, which came with no head."""
        return self.is_pretrained and self.encoder_settings["new_layers"] is not None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Architecture":
        parts: dict[str, Any] = {
            "predictor": PredictorConfig(**stored["predictor"]),
            "joiner": JoinerConfig(**stored["joiner"]),
        }
        return cls(**stored | parts)


@dataclass(frozen=True)
class ModelConfig:
    features: FeatureConfig
    encoder: EncoderConfig
    predictor: PredictorConfig
    joiner: JoinerConfig
    streaming: bool | str = False
    durations: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.streaming not in (False, True, DYNAMIC):
            raise UserError(f"model.streaming must be false, true or {DYNAMIC}, not {self.streaming!r}")
        self.architecture()  # Its checks must not wait for the data's.
        if self.features.normalization == "auto":
            chosen = "global" if self.streaming is True else "utterance"
            object.__setattr__(self, "features", replace(self.features, normalization=chosen))
        if self.streaming is True and self.features.normalization == "utterance":
            raise UserError("a stream cannot know its utterance's mean; use model.features.normalization=global")

    def architecture(self) -> Architecture:
        settings = self.encoder.settings
        if self.encoder.kind == TRANSFORMER:
            settings = self.encoder.sizes() | {"features": asdict(self.features), "streaming": self.streaming}
        return Architecture(self.encoder.kind, settings, self.predictor, self.joiner, self.durations)
