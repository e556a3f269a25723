"""Reads Whisper's encoder. Its decoder is not used."""

from asr_app.model.config import WHISPER
from asr_app.model.encoders.pretrained import import_transformers
from asr_app.pretrained.hub import folder_with_weights
from asr_app.pretrained.reading import HubEncoder, load_model, plain_config


def read_whisper(source: str) -> HubEncoder:
    model, _ = load_model(import_transformers().WhisperModel, folder_with_weights(source), source, needed="encoder.")
    return HubEncoder(WHISPER, {"config": plain_config(model.config)}, model.encoder.state_dict())
