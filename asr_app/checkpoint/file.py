"""The checkpoint file: self-contained, plain data, so loading one runs no code and moving a class breaks no file."""

import logging
from contextlib import suppress
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr_app.batching.dataset import BatchDataset
from asr_app.checkpoint.archive import DamagedCheckpointError, read_archive, write_archive
from asr_app.checkpoint.borrowing import Loan
from asr_app.checkpoint.migrations import FORMAT_VERSION, migrate
from asr_app.checkpoint.text_files import LANGUAGE_MODEL, WORDS, ngrams_from, read_ngrams, read_tensors
from asr_app.checkpoint.training_state import TrainingState
from asr_app.checkpoint.weights import fill
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError
from asr_app.model.config import Architecture
from asr_app.model.encoders.lora import merged
from asr_app.model.encoders.pretrained import PRETRAINED_PART
from asr_app.model.encoders.registry import is_built_in
from asr_app.model.int8 import install_int8
from asr_app.model.traits import ModelTraits
from asr_app.model.transducer import Transducer
from asr_app.paths import user_path
from asr_app.pretrained.families import is_transducer, read_encoder, read_transducer
from asr_app.pretrained.hub import as_written, is_transformers_model
from asr_app.text.ngrams import NGrams
from asr_app.text.normalizer import TextNormalizer, stored_normalizer
from asr_app.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

FORMAT = "asr_app"
# Within a run folder.
BEST, TRAINED, LAST, PREVIOUS = (
    Path("checkpoints") / f"{name}.ckpt" for name in ("best", "trained", "last", "previous")
)
# The fields that are plain data already.
_STORED_AS_THEY_ARE = (
    "heads",
    "decoding",
    "decoding_alone",
    "test_set",
    "weights",
    "averaged_weights",
    "training_audio",
    "is_final",
)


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
    training: TrainingState | None = None
    _: KW_ONLY
    traits: ModelTraits = field(default_factory=ModelTraits)
    decoding_alone: dict[str, Any] | None = None  # The best settings without the language model, if it has one.
    training_audio: Tensor | None = None  # Digests of what it trained on, so that none of that is scored as a test.
    is_final: bool = False  # Whether validation chose it, and its `decoding`, at the end of its run.
    # These two are never written into the file. A run folder has them beside it.
    language_model: NGrams | None = None
    training_words: Tensor | None = None  # Their checksums, for the error report.

    def build_model(self, dtype: torch.dtype, averaged: bool = True) -> Transducer:
        """The model in evaluation mode, with the averaged weights if they are wanted and there are any."""
        return self.model_with(merged((self.averaged_weights if averaged else None) or self.weights), dtype)

    def model_with(self, weights: dict[str, Tensor], dtype: torch.dtype) -> Transducer:
        # Another's encoder may compute tables that it does not store, and so needs real tensors.
        with torch.device("meta" if is_built_in(self.model.encoder_kind) else "cpu"):
            model = Transducer(self.model, len(self.tokenizer), self.heads)
        fill(model.to(dtype), install_int8(model, weights))
        model.traits, model.ngrams = self.traits, self.language_model
        return model.eval()

    @property
    def hypothesis_rules(self) -> TextNormalizer | None:
        """What its output passes through before it is scored."""
        return self.normalizer if self.traits.is_styled else None

    def dataset(self, corpus: Corpus, model: Transducer) -> BatchDataset:
        """The corpus as this model reads it."""
        return BatchDataset(corpus, self.normalizer, self.tokenizer, model.encoder.sample_rate)


def save_checkpoint(
    checkpoint: Checkpoint, path: Path, keep_old_as: Path | None = None, loan: Loan | None = None
) -> None:
    """With a `loan`, the file opens only beside its run's best.ckpt, or where the run's `init_from` is found."""
    if loan is not None:
        weights, averaged = map(loan.left_out, (checkpoint.weights, checkpoint.averaged_weights))
        checkpoint = replace(checkpoint, weights=weights or {}, averaged_weights=averaged)
    contents = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": asdict(checkpoint.model),
        "traits": asdict(checkpoint.traits),
        "tokenizer": torch.frombuffer(bytearray(checkpoint.tokenizer.model), dtype=torch.uint8),
        "text": asdict(checkpoint.normalizer),
        "training": checkpoint.training and checkpoint.training.as_plain(),
        "loan": loan and asdict(loan),
    }
    write_archive(contents | {key: getattr(checkpoint, key) for key in _STORED_AS_THEY_ARE}, path, keep_old_as)


def load_checkpoint(path: Path) -> Checkpoint:
    """Reads a file, a run folder, or a transformers transducer from its folder or as `hf://NAME`."""
    if is_transformers_model(path):
        source = read_transducer(as_written(path))
        return Checkpoint(
            model=source.architecture,
            heads=[],
            tokenizer=source.tokenizer,
            normalizer=source.normalizer,
            decoding=asdict(source.decoding),
            test_set={},
            weights=source.weights,
            traits=source.traits,
        )
    path = user_path(path)
    checkpoint = with_text_files(best_of(path), path) if path.is_dir() else read_checkpoint(path)
    if checkpoint.decoding.get("lm") is None or checkpoint.language_model is not None:
        return checkpoint
    log.info(
        "%s has no language model with it, so it uses the best settings found without one. That model holds the "
        "training text, and stays in the run folder, as %s; give the folder to use it.",
        path,
        LANGUAGE_MODEL,
    )
    return replace(checkpoint, decoding=checkpoint.decoding_alone or checkpoint.decoding | {"lm": None})


def with_text_files(checkpoint: Checkpoint, run: Path) -> Checkpoint:
    """Adds what the run folder holds beside it. A file of format 2 has its own."""
    ngrams, words = checkpoint.language_model, checkpoint.training_words
    if ngrams is None and checkpoint.decoding.get("lm") is not None:
        ngrams = read_ngrams(run / LANGUAGE_MODEL)
    if words is None:
        words = read_tensors(run / WORDS).get("checksums")
    return replace(checkpoint, language_model=ngrams, training_words=words)


def best_of(run: Path) -> Checkpoint:
    """If that is damaged or not written yet, the run's newest."""
    candidates = [run / name for name in (BEST, TRAINED, LAST, PREVIOUS) if (run / name).exists()]
    if not candidates:
        raise UserError(f"{run} holds no checkpoint; give a run folder or a .ckpt file")
    for candidate in candidates[:-1]:
        try:
            return read_checkpoint(candidate)
        except DamagedCheckpointError as error:
            log.warning("%s. Trying the run's next checkpoint.", error)
    return read_checkpoint(candidates[-1])


def read_checkpoint(path: Path) -> Checkpoint:
    """The file as it is, in any format."""
    if not path.is_file():
        raise UserError(f"{path} does not exist; give a run folder or a .ckpt file")
    contents = read_archive(path)
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise UserError(f"{path} is not an asr_app checkpoint")
    if contents.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format version {contents.get('format_version')}, and this asr_app reads up to "
            f"{FORMAT_VERSION}; upgrade asr_app"
        )
    try:
        contents = migrate(contents)
        if contents.get("loan") is not None:
            lent = _borrowed(Loan(**contents["loan"]), path, contents["text"].get("language"))
            contents |= {key: contents[key] and lent | contents[key] for key in ("weights", "averaged_weights")}
        return Checkpoint(
            model=Architecture.from_dict(contents["model"]),
            traits=ModelTraits.from_dict(contents["traits"]),
            tokenizer=Tokenizer(contents["tokenizer"].numpy().tobytes()),
            normalizer=stored_normalizer(contents["text"]),
            training=contents["training"] and TrainingState.from_plain(contents["training"]),
            language_model=ngrams_from(contents.get("language_model")),
            training_words=contents.get("training_words"),
            **{key: contents[key] for key in _STORED_AS_THEY_ARE},
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} has fields that this asr_app does not know ({error}); upgrade asr_app") from None


def _borrowed(loan: Loan, path: Path, language: str | None) -> dict[str, Tensor]:
    """From the best checkpoint beside it. If that has been moved or damaged, from where the run started."""
    lender = path.with_name(BEST.name)
    with suppress(DamagedCheckpointError):
        if lender.exists() and lender != path and (weights := loan.taken_from(read_archive(lender)["weights"])):
            return weights
    log.info("%s lacks the weights that %s shares with it, so they are read from %s.", lender, path.name, loan.origin)
    try:
        weights = loan.taken_from({} if loan.origin is None else _weights_of_origin(loan.origin, language))
        cause = "its weights have changed"
    except UserError as error:
        weights, cause = None, str(error)
    if weights is None:
        raise UserError(
            f"{path} holds only the weights that its run has changed. The rest are in the run's {BEST.name}; put that "
            f"beside it. They could not be read from {loan.origin} either: {cause}"
        )
    return weights


def _weights_of_origin(origin: str, language: str | None) -> dict[str, Tensor]:
    if is_transformers_model(origin) and not is_transducer(origin):
        weights = read_encoder(origin, False, language).weights
        return {f"{PRETRAINED_PART}.{name}": weight for name, weight in weights.items()}
    source = load_checkpoint(Path(origin))
    return merged(source.averaged_weights or source.weights)
