"""Reads a Parakeet transducer. Its weights stay in their files, which are mapped into memory."""

import json
import random
from pathlib import Path

import torch
from torch import Tensor

from asr_app.decoding.config import DecodingConfig
from asr_app.errors import UserError
from asr_app.extras import import_extra
from asr_app.model.calibration import Calibration
from asr_app.model.config import PARAKEET, Architecture, JoinerConfig, PredictorConfig
from asr_app.model.encoders.pretrained import import_transformers
from asr_app.model.traits import ModelTraits
from asr_app.pretrained.hub import folder_with_weights, read_config
from asr_app.pretrained.reading import HubTransducer, plain_config, reading
from asr_app.text.hub_tokenizer import from_tokenizer_json
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer

# It has heard every kind of audio, and greedy search gives the text that transformers does.
# The calibration is that of v3 on telephone prompts in four languages, clean and noisy, and on AN4.
TRAITS = ModelTraits(is_styled=True, is_greedy=True, levels=None, calibration=Calibration(0.9, -0.2, 0.015))
_CONFIGS = {"parakeet_rnnt": "ParakeetRNNTConfig", "parakeet_tdt": "ParakeetTDTConfig"}
_FEATURES = ("feature_size", "sampling_rate", "hop_length", "n_fft", "win_length", "preemphasis")
OUR_NAMES = {
    "encoder.": "encoder.pretrained.",
    "encoder_projector.": "joiner.encoder_projection.",
    "decoder.decoder_projector.": "joiner.predictor_projection.",
    "decoder.": "predictor.",
    "joint.head.": "joiner.output.",
}
NEVER = -1e4  # The bias of an output that the model does not have.


def read_parakeet(source: str) -> HubTransducer:
    transformers, stored = import_transformers(), read_config(source)
    with reading(f"{source}'s config.json"):
        config = getattr(transformers, _CONFIGS[stored["model_type"]]).from_dict(stored)
    folder = folder_with_weights(source)
    if config.hidden_act not in ("relu", "tanh"):
        raise UserError(f"{source}'s joiner has the activation {config.hidden_act}; only relu and tanh are supported")
    with reading(f"{source}'s feature extractor"):
        extractor = transformers.ParakeetFeatureExtractor.from_pretrained(folder)
    if extractor.feature_size != config.encoder_config.num_mel_bins:
        raise UserError(
            f"{source}'s feature extractor makes {extractor.feature_size} bins, which its encoder does not take"
        )
    tokenizer, rows = _tokenizer(folder, source, config.vocab_size, config.blank_token_id)
    settings = {
        "config": plain_config(config.encoder_config),
        "features": {name: getattr(extractor, name) for name in _FEATURES},
        "new_layers": None,
    }
    predictor = PredictorConfig("lstm", config.decoder_hidden_size, 1, config.num_decoder_layers, 0.1)
    joiner = JoinerConfig(config.decoder_hidden_size, config.hidden_act)
    architecture = Architecture(PARAKEET, settings, predictor, joiner, list(getattr(config, "durations", ())))
    letters = "".join(piece.decode(errors="ignore") for piece in tokenizer.piece_bytes() if not piece.startswith(b"<"))
    normalizer = TextNormalizer("upper" if letters.isupper() else "lower")
    decoding = DecodingConfig("auto", config.max_symbols_per_step)
    with reading(f"{source}'s weights"):
        weights = _renamed(_mapped_weights(folder), rows, config.vocab_size)
    return HubTransducer(architecture, TRAITS, tokenizer, normalizer, decoding, weights)


def _mapped_weights(folder: Path) -> dict[str, Tensor]:
    safetensors = import_extra("safetensors.torch", "pretrained", "a pretrained model")
    if files := sorted(folder.glob("model*.safetensors")):
        shards = (safetensors.load_file(file) for file in files)
    else:
        files = sorted(folder.glob("pytorch_model*.bin"))
        shards = (torch.load(file, map_location="cpu", weights_only=True, mmap=True) for file in files)
    return {name: weight for shard in shards for name, weight in shard.items()}


def _tokenizer(folder: Path, source: str, size: int, blank: int) -> tuple[Tokenizer, list[int]]:
    """It must write what transformers' own does."""
    if not (folder / "tokenizer.json").is_file():
        raise UserError(f"{source} has no tokenizer.json; save its processor into the same folder")
    with reading(f"{source}'s tokenizer"):
        theirs = import_transformers().ParakeetTokenizer.from_pretrained(folder).backend_tokenizer
        tokenizer, rows = from_tokenizer_json(json.loads(theirs.to_str()), size, blank)
    whole = [token for token, piece in enumerate(tokenizer.pieces()) if token and not piece.startswith("<")]
    sample = random.Random(0).choices(whole, k=1000) if whole else []
    if tokenizer.decode(sample).split() != theirs.decode([rows[token] for token in sample]).split():
        raise UserError(f"{source}'s tokenizer does not join its pieces as SentencePiece does, which is not supported")
    return tokenizer, rows


def _renamed(theirs: dict[str, Tensor], rows: list[int], size: int) -> dict[str, Tensor]:
    """With the blank's row first."""
    weights = {}
    for name, weight in theirs.items():
        prefix = next((prefix for prefix in OUR_NAMES if name.startswith(prefix)), None)
        if prefix is None:  # Such as a hybrid's CTC head, which transformers leaves out too.
            continue
        if name.startswith(("decoder.embedding.", "joint.head.")):
            absent = torch.full_like(weight[:1], NEVER if name.endswith("bias") else 0.0)
            weight = torch.cat([torch.cat([weight[:size], absent])[rows], weight[size:]])
        weights[OUR_NAMES[prefix] + name.removeprefix(prefix)] = weight
    return weights
