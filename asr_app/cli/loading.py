"""The recogniser that the settings of `transcribe` ask for."""

from dataclasses import asdict

from asr_app.cli.schemas import TranscriptionSettings
from asr_app.recognition.recognizer import Recognizer


def load_recognizer(settings: TranscriptionSettings) -> Recognizer:
    precision = None if settings.precision is None else settings.precision.name
    recognizer = Recognizer.load(
        settings.checkpoint,
        settings.device,
        precision,
        asdict(settings.decoding),
        batch_seconds=settings.batch.max_seconds,
    )
    recognizer.decoding.require_effect(asdict(settings.decoding))
    return recognizer
