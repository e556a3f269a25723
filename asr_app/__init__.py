"""A transducer (RNN-T) speech recogniser with its own half-precision loss."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asr_app.cli.training import build, fit
    from asr_app.model.encoders.base import Encoder
    from asr_app.model.encoders.registry import register_encoder
    from asr_app.recognition.recognizer import Recognizer, TranscriptionError
    from asr_app.recognition.streaming.stream import Stream
    from asr_app.recognition.transcript import Transcript, Word

__all__ = [
    "Encoder",
    "Recognizer",
    "Stream",
    "Transcript",
    "TranscriptionError",
    "Word",
    "build",
    "fit",
    "register_encoder",
]

_HOMES = {
    "Encoder": "model.encoders.base",
    "Recognizer": "recognition.recognizer",
    "Stream": "recognition.streaming.stream",
    "Transcript": "recognition.transcript",
    "TranscriptionError": "recognition.recognizer",
    "Word": "recognition.transcript",
    "build": "cli.training",
    "fit": "cli.training",
    "register_encoder": "model.encoders.registry",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `asr_app.loss` needs nothing but torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'asr_app' has no attribute {name!r}")
    return getattr(importlib.import_module(f"asr_app.{_HOMES[name]}"), name)
