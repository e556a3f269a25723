"""The kinds of encoder. A checkpoint names a kind, and only what is installed or registered can answer to it."""

import inspect
from importlib import metadata
from typing import Any

from asr_app.errors import UserError
from asr_app.model.config import PARAKEET, PRETRAINED, TRANSFORMER, WAV2VEC2, WHISPER
from asr_app.model.encoders.base import Encoder
from asr_app.model.encoders.parakeet import ParakeetEncoder
from asr_app.model.encoders.transformer import TransformerEncoder
from asr_app.model.encoders.wav2vec2 import Wav2Vec2Encoder
from asr_app.model.encoders.whisper import WhisperEncoder

_ENTRY_POINTS = "asr_app.encoders"
_BUILT_IN: dict[str, type[Encoder]] = {
    TRANSFORMER: TransformerEncoder,
    WHISPER: WhisperEncoder,
    WAV2VEC2: Wav2Vec2Encoder,
    PARAKEET: ParakeetEncoder,
}
_KINDS = dict(_BUILT_IN)


def is_built_in(kind: str) -> bool:
    return kind in _BUILT_IN


def register_encoder(kind: str, encoder: type[Encoder]) -> None:
    """Makes `model.encoder.kind=KIND` mean `encoder(**settings)` in this process. A later call replaces an earlier."""
    if is_built_in(kind):
        raise UserError(f"the encoder kind {kind!r} is built in; choose another name")
    if not (isinstance(encoder, type) and issubclass(encoder, Encoder)):
        raise UserError(f"the encoder kind {kind!r} must be a subclass of asr_app.Encoder, not {encoder!r}")
    _KINDS[kind] = encoder


def encoder_class(kind: str) -> type[Encoder]:
    if kind not in _KINDS:
        installed = metadata.entry_points(group=_ENTRY_POINTS)
        if kind not in installed.names:
            known = ", ".join(sorted({*_KINDS, *installed.names} - {*PRETRAINED}))
            raise UserError(
                f"the encoder kind {kind!r} is unknown; the known ones are: {known}. "
                "Install the package that has it, or call asr_app.register_encoder first"
            )
        try:
            register_encoder(kind, installed[kind].load())
        except (ImportError, AttributeError) as error:
            raise UserError(f"the encoder kind {kind!r} is {installed[kind].value}, which fails: {error}") from None
    return _KINDS[kind]


def build_encoder(kind: str, settings: dict[str, Any]) -> Encoder:
    chosen = encoder_class(kind)
    try:
        inspect.signature(chosen).bind(**settings)
    except TypeError as error:
        raise UserError(f"model.encoder.settings do not suit the encoder kind {kind!r}: {error}") from None
    return chosen(**settings)
