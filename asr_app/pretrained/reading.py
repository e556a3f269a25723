"""What the families' readers share. None of a model's own code is run."""

import pickle
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr_app.decoding.config import DecodingConfig
from asr_app.errors import UserError
from asr_app.model.config import Architecture
from asr_app.model.encoders.pretrained import import_transformers
from asr_app.model.traits import ModelTraits
from asr_app.text.ctc_vocabulary import CtcVocabulary
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class CtcHead:
    vocabulary: CtcVocabulary
    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class HubEncoder:
    """A speech encoder, around which a transducer is yet to be trained."""

    kind: str
    settings: dict[str, Any]  # But for `new_layers`.
    weights: dict[str, Tensor]  # Of transformers' module.
    head: CtcHead | None = None
    traits: ModelTraits = field(default_factory=ModelTraits)


@dataclass(frozen=True)
class HubTransducer:
    """A whole model, with its weights under our names."""

    architecture: Architecture
    traits: ModelTraits
    tokenizer: Tokenizer
    normalizer: TextNormalizer
    decoding: DecodingConfig
    weights: dict[str, Tensor]


def load_model(kind: Any, folder: Path, source: str, needed: str = "", **changes: Any) -> tuple[Any, Collection[str]]:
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


def plain_config(config: Any) -> dict[str, Any]:
    """Without the path that it came from."""
    fields = config.to_dict()
    return {key: value for key, value in fields.items() if not key.startswith("_") and key not in ("auto_map", "dtype")}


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
