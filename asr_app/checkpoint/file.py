"""The checkpoint file: self-contained, plain data, so loading one runs no code and moving a class breaks no file."""

import logging
import os
import pickle
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr_app.batching.dataset import BatchDataset
from asr_app.checkpoint.migrations import FORMAT_VERSION, migrate
from asr_app.checkpoint.weights import allocating_at_most, require_finite
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError
from asr_app.model.config import Architecture
from asr_app.model.encoders.lora import merged
from asr_app.model.traits import ModelTraits
from asr_app.model.transducer import Transducer
from asr_app.paths import user_path
from asr_app.pretrained.hub import as_written, is_transformers_model
from asr_app.pretrained.parakeet import read_parakeet
from asr_app.text.ngrams import NGrams
from asr_app.text.normalizer import TextNormalizer, stored_normalizer
from asr_app.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

FORMAT = "asr_app"
# Within a run folder.
BEST, LAST, PREVIOUS = (Path("checkpoints") / f"{name}.ckpt" for name in ("best", "last", "previous"))


class DamagedCheckpointError(UserError):
    """The file was cut short or altered, so an earlier checkpoint of the run may take its place."""


@dataclass(frozen=True)
class Checkpoint:
    model: Architecture
    heads: list[str]
    tokenizer: Tokenizer
    normalizer: TextNormalizer
    decoding: dict[str, Any]
    test_set: dict[str, Any]  # The `data` settings that find it.
    weights: dict[str, Tensor]
    averaged_weights: dict[str, Tensor] | None = None
    training: dict[str, Any] | None = None  # What resuming needs; inference ignores it.
    traits: ModelTraits = field(default=ModelTraits(), kw_only=True)
    training_words: Tensor | None = field(default=None, kw_only=True)  # Their checksums, for the error report.
    language_model: NGrams | None = None
    adaptation: dict[str, Any] | None = None  # A run from a pretrained model keeps its defaults here, and its start.

    def build_model(self, dtype: torch.dtype, averaged: bool = True) -> Transducer:
        """The model in evaluation mode, with the averaged weights if they are wanted and there are any."""
        return self.model_with(merged((self.averaged_weights if averaged else None) or self.weights), dtype)

    def model_with(self, weights: dict[str, Tensor], dtype: torch.dtype) -> Transducer:
        require_finite(weights)
        with allocating_at_most(weights):
            model = Transducer(self.model, len(self.tokenizer), self.heads)
        model.traits, model.ngrams = self.traits, self.language_model
        try:
            model.to(dtype).load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(
                f"the checkpoint's weights do not fit its model, whose encoder kind is {self.model.encoder_kind!r}; "
                f"if that is your own, use the code that trained it. {error}"
            ) from None
        return model.eval()

    @property
    def hypothesis_rules(self) -> TextNormalizer | None:
        """What its output passes through before it is scored."""
        return self.normalizer if self.traits.is_styled else None

    def scored_text(self, tokens: Sequence[int]) -> str:
        text = self.tokenizer.decode(list(tokens))
        return text if self.hypothesis_rules is None else self.hypothesis_rules(text)

    def dataset(self, corpus: Corpus, model: Transducer) -> BatchDataset:
        """The corpus as this model reads it."""
        return BatchDataset(corpus, self.normalizer, self.tokenizer, model.encoder.sample_rate)


def save_checkpoint(checkpoint: Checkpoint, path: Path, keep_old_as: Path | None = None) -> None:
    """Writes under a temporary name, then renames, so `path` is never incomplete."""
    contents = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": asdict(checkpoint.model),
        "heads": checkpoint.heads,
        "tokenizer": torch.frombuffer(bytearray(checkpoint.tokenizer.model), dtype=torch.uint8),
        "text": asdict(checkpoint.normalizer),
        "decoding": checkpoint.decoding,
        "test_set": checkpoint.test_set,
        "traits": asdict(checkpoint.traits),
        "weights": checkpoint.weights,
        "averaged_weights": checkpoint.averaged_weights,
        "training": checkpoint.training,
        "training_words": checkpoint.training_words,
        "adaptation": checkpoint.adaptation,
        "language_model": ngrams_as_tensors(checkpoint.language_model),
    }
    temporary = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            torch.save(contents, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # torch turns a failed write into a RuntimeError.
        temporary.unlink(missing_ok=True)
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise UserError(f"{path} could not be written ({cause}); the earlier checkpoints are intact") from error
    if keep_old_as is not None and path.exists():
        path.replace(keep_old_as)
    temporary.replace(path)


def load_checkpoint(path: Path) -> Checkpoint:
    """Reads a file, or a run folder's best checkpoint. If that is damaged or not written yet, its newest.

    A transformers transducer is read too, from its folder or as `hf://NAME`.
    """
    if is_transformers_model(path):
        return Checkpoint(**read_parakeet(as_written(path)))
    path = user_path(path)
    if not path.is_dir():
        return read_checkpoint(path)
    candidates = [path / name for name in (BEST, LAST, PREVIOUS) if (path / name).exists()]
    if not candidates:
        raise UserError(f"{path} holds no checkpoint; give a run folder or a .ckpt file")
    for candidate in candidates[:-1]:
        try:
            return read_checkpoint(candidate)
        except DamagedCheckpointError as error:
            log.warning("%s. Trying the run's next checkpoint.", error)
    return read_checkpoint(candidates[-1])


def read_checkpoint(path: Path) -> Checkpoint:
    contents = _read_contents(path)
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise UserError(f"{path} is not an asr_app checkpoint")
    if contents.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format version {contents.get('format_version')}, and this asr_app reads up to "
            f"{FORMAT_VERSION}; upgrade asr_app"
        )
    try:
        contents = migrate(contents)
        return Checkpoint(
            Architecture.from_dict(contents["model"]),
            contents["heads"],
            Tokenizer(contents["tokenizer"].numpy().tobytes()),
            stored_normalizer(contents["text"]),
            traits=ModelTraits.from_dict(contents["traits"]),
            training_words=contents.get("training_words"),
            adaptation=contents.get("adaptation"),
            language_model=ngrams_from_tensors(contents.get("language_model")),
            **{key: contents[key] for key in ("decoding", "test_set", "weights", "averaged_weights", "training")},
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} has fields that this asr_app does not know ({error}); upgrade asr_app") from None


def ngrams_as_tensors(ngrams: NGrams | None) -> dict[str, Tensor] | None:
    return None if ngrams is None else {name: torch.from_numpy(array) for name, array in vars(ngrams).items()}


def ngrams_from_tensors(stored: dict[str, Tensor] | None) -> NGrams | None:
    return None if stored is None else NGrams(**{name: tensor.numpy() for name, tensor in stored.items()})


def _read_contents(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path} does not exist; give a run folder or a .ckpt file")
    try:
        # torch.load does not notice a flipped byte, but the archive's checksums do.
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError, OSError) as error:
        if isinstance(error, PermissionError):
            raise
        raise DamagedCheckpointError(f"{path} is damaged, or is not an asr_app checkpoint ({error})") from None
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise UserError(
            f"{path} is not an asr_app checkpoint: it is not plain data, and nothing in it was run"
        ) from None
