"""Reads a speech encoder, and its CTC head if it has one, from a transformers model. None of its code is run."""

import pickle
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr_app.errors import UserError
from asr_app.model.config import WAV2VEC2, WHISPER
from asr_app.model.encoders.pretrained import import_transformers
from asr_app.model.encoders.wav2vec2 import FAMILY
from asr_app.pretrained.hub import folder_with_weights, read_config
from asr_app.text.ctc_vocabulary import CtcVocabulary

# The run's own augmentation masks frames. Dropout within attention would cost the fused kernel.
_UNMASKED: dict[str, Any] = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "attention_dropout": 0.0}
TRANSDUCERS = {"parakeet_rnnt": "ParakeetForRNNT", "parakeet_tdt": "ParakeetForTDT"}  # By `model_type`.


@dataclass(frozen=True)
class CtcHead:
    vocabulary: CtcVocabulary
    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class PretrainedModel:
    encoder_kind: str
    encoder_settings: dict[str, Any]  # But for `new_layers`.
    weights: dict[str, Tensor]  # Of transformers' module.
    head: CtcHead | None


def supported_config(source: str) -> dict[str, Any]:
    """Refuses a model before its weights are downloaded."""
    import_transformers()
    config = read_config(source)
    if config["model_type"] not in (supported := ("whisper", *FAMILY, *TRANSDUCERS)):
        raise UserError(
            f"{source} is a {config['model_type']!r} model, which is not supported; the supported ones are "
            f"{', '.join(supported)}"
        )
    if config.get("add_adapter"):
        raise UserError(f"{source} ends in a convolutional adapter (add_adapter), which is not supported")
    return config


def read_pretrained(source: str, with_head: bool) -> PretrainedModel:
    config, transformers = supported_config(source), import_transformers()
    folder = folder_with_weights(source)
    if config["model_type"] == "whisper":
        encoder = load_weights(transformers.WhisperModel, folder, source, needed="encoder.")[0].encoder
        return PretrainedModel(WHISPER, {"config": plain_config(encoder)}, encoder.state_dict(), None)
    family = FAMILY[config["model_type"]]
    model, unused = load_weights(getattr(transformers, f"{family}Model"), folder, source, **_UNMASKED)
    if with_head := with_head and "lm_head.weight" in unused:
        model, _ = load_weights(getattr(transformers, f"{family}ForCTC"), folder, source, **_UNMASKED)
    with reading(f"{source}'s preprocessor_config.json"):
        extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
    settings = {
        "config": plain_config(model),
        "sample_rate": extractor.sampling_rate,
        "normalize": extractor.do_normalize,
    }
    head = _ctc_head(model, folder, source) if with_head else None
    return PretrainedModel(WAV2VEC2, settings, model.base_model.state_dict(), head)


def load_weights(kind: Any, folder: Path, source: str, needed: str = "", **changes: Any) -> tuple[Any, Collection[str]]:
    """Also names the weights that are left over.

    transformers would fill a missing one with noise. Here that is an error, if its name starts with `needed`.
    """
    with reading(f"{source}'s weights"):
        model, report = kind.from_pretrained(
            folder, dtype=torch.float32, weights_only=True, output_loading_info=True, **changes
        )
    if missing := sorted(name for name in report["missing_keys"] if name.startswith(needed)):
        raise UserError(
            f"{source} lacks {len(missing)} of the weights that its config.json asks for, such as {missing[0]}"
        )
    return model, report["unexpected_keys"]


def plain_config(model: Any) -> dict[str, Any]:
    """Without the path that it came from."""
    config = model.config.to_dict()
    return {key: value for key, value in config.items() if not key.startswith("_") and key not in ("auto_map", "dtype")}


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Quiets transformers' notes on the weights that we leave, and explains its errors."""
    logging = import_transformers().logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (pickle.UnpicklingError, EOFError):
        raise UserError(f"{what} cannot be read: the file is cut short, a Git LFS pointer, or not plain data") from None
    except Exception as error:  # Each of the libraries below has its own.
        raise UserError(f"{what} cannot be read: {' '.join((str(error) or repr(error)).split())[:300]}") from None
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def _ctc_head(model: Any, folder: Path, source: str) -> CtcHead:
    remedy = "add init_tokenizer=new to train a new head"
    if not (folder / "vocab.json").is_file():
        raise UserError(f"{source} has a CTC head, but no vocab.json that names its outputs; {remedy}")
    with reading(f"{source}'s tokenizer"):
        tokenizer = import_transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if type(tokenizer).__name__ != "Wav2Vec2CTCTokenizer":
        raise UserError(f"{source} writes no letters, as its tokenizer is a {type(tokenizer).__name__}; {remedy}")
    names = {index: name for name, index in tokenizer.get_vocab().items()}
    delimiter = str(tokenizer.word_delimiter_token)
    special = {*tokenizer.all_special_tokens} - {delimiter}
    spellings = [names.get(index) for index in range(model.lm_head.out_features)]
    special |= {name for name in spellings if name and re.fullmatch(r"<.+>|\[.+\]", name)} - {delimiter}
    spellings = [None if name in special else " " if name == delimiter else name for name in spellings]
    # The tokenizer's padding is what decoding drops. Models converted from fairseq keep the same id in their config.
    blanks = [row for row in (tokenizer.pad_token_id, model.config.pad_token_id) if row in range(len(spellings))]
    if not blanks:
        raise UserError(f"{source} does not say which of its head's outputs is the blank (pad_token_id); {remedy}")
    return CtcHead(CtcVocabulary(spellings, blanks[0]), model.lm_head.weight.detach(), model.lm_head.bias.detach())
