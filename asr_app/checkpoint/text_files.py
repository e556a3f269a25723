"""What a run knows of its training text. Much of that text could be read back from it, so no checkpoint holds it."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from asr_app.checkpoint.archive import DamagedCheckpointError, read_archive, write_archive
from asr_app.errors import UserError
from asr_app.outputs import write_whole
from asr_app.text.ngrams import NGrams

# Within a run folder.
TEXT_FOLDER = Path("training_text")
LANGUAGE_MODEL = TEXT_FOLDER / "language_model.pt"
STARTING_LANGUAGE_MODEL = TEXT_FOLDER / "starting_language_model.pt"
WORDS = TEXT_FOLDER / "words.pt"
ROWS = TEXT_FOLDER / "rows.pt"
TARGETS = TEXT_FOLDER / "targets.json"  # By label, in the starting model's style.


def write_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    write_archive(dict(tensors), path)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Empty if the file is not there, as its owner may have removed it."""
    try:
        return read_archive(path) if path.exists() else {}
    except DamagedCheckpointError:
        raise _damaged(path) from None


def write_targets(targets: Mapping[str, str], path: Path) -> None:
    if targets:
        write_whole({path: json.dumps(targets, ensure_ascii=False, indent=0)})


def read_targets(path: Path) -> dict[str, str]:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise _damaged(path) from None


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged; restore it, or remove it to go on without it")


def write_ngrams(ngrams: NGrams | None, path: Path) -> None:
    if ngrams is not None:
        write_tensors({name: torch.from_numpy(array) for name, array in vars(ngrams).items()}, path)


def read_ngrams(path: Path) -> NGrams | None:
    return ngrams_from(read_tensors(path))


def ngrams_from(tensors: Mapping[str, Tensor] | None) -> NGrams | None:
    return NGrams(**{name: tensor.numpy() for name, tensor in tensors.items()}) if tensors else None
