"""Which reader takes a transformers model. Nothing outside this package asks which family a model is of."""

from asr_app.errors import UserError
from asr_app.model.encoders.pretrained import import_transformers
from asr_app.model.encoders.wav2vec2 import FAMILY
from asr_app.pretrained.hub import read_config
from asr_app.pretrained.parakeet import read_parakeet
from asr_app.pretrained.reading import HubEncoder, HubTransducer
from asr_app.pretrained.wav2vec2 import read_wav2vec2
from asr_app.pretrained.whisper import read_whisper

_TRANSDUCERS = ("parakeet_rnnt", "parakeet_tdt")
_SUPPORTED = ("whisper", *FAMILY, *_TRANSDUCERS)


def supported_type(source: str) -> str:
    """Its `model_type`. A model is refused before its weights are downloaded."""
    import_transformers()
    config = read_config(source)
    if config["model_type"] not in _SUPPORTED:
        raise UserError(
            f"{source} is a {config['model_type']!r} model, which is not supported; the supported ones are "
            f"{', '.join(_SUPPORTED)}"
        )
    if config.get("add_adapter"):
        raise UserError(f"{source} ends in a convolutional adapter (add_adapter), which is not supported")
    return config["model_type"]


def is_transducer(source: str) -> bool:
    return supported_type(source) in _TRANSDUCERS


def read_transducer(source: str) -> HubTransducer:
    model_type = supported_type(source)
    if model_type not in _TRANSDUCERS:
        raise UserError(
            f"{source} is a {model_type} model, and no transducer; adapt it first, with "
            f"python -m asr_app.train init_from={source} data.train=PATH"
        )
    return read_parakeet(source)


def read_encoder(source: str, with_head: bool, language: str | None = None) -> HubEncoder:
    """`language` chooses among the adapters of a model that has one for each."""
    if supported_type(source) == "whisper":
        return read_whisper(source)
    return read_wav2vec2(source, with_head, language)
