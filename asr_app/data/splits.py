"""From the `data` settings to training, validation and test sets."""

import logging
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asr_app.data.corpus import Corpus
from asr_app.data.demo import demo_corpus
from asr_app.data.manifest import read_manifest
from asr_app.data.sphinx import read_sphinx
from asr_app.errors import UserError, require_choice, require_range

log = logging.getLogger(__name__)

_AN4_VALIDATION = 100


@dataclass(frozen=True)
class DataConfig:
    corpus: str | None = None
    root: str | None = None
    train: str | None = None
    valid: str | None = None
    test: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        require_choice("data.corpus", self.corpus, (None, "an4", "demo"))
        require_range("data", self, "workers")

    def test_source(self) -> dict[str, Any]:
        """The fields that find the test set again from any folder, as plain data for a checkpoint."""
        paths = {
            name: path and str(Path(path).expanduser().resolve())
            for name, path in vars(self).items()
            if name in ("root", "test")
        }
        return {"corpus": self.corpus, **paths}


@dataclass(frozen=True)
class Splits:
    train: Corpus
    valid: Corpus
    test: Corpus | None


def load_splits(config: DataConfig, run_dir: Path) -> Splits:
    """The sets of a training run. Reports about them go in `run_dir`."""
    train, valid = _load(config, "train"), _load(config, "valid")
    if train is None:
        raise UserError("there is no training set; give data.train=PATH")
    if valid is None:
        train, valid = _hold_out(train)
    return Splits(train, valid, load_test_set(config))


def load_test_set(config: DataConfig) -> Corpus | None:
    return _load(config, "test")


def _load(config: DataConfig, split: str) -> Corpus | None:
    if config.root is not None and config.corpus != "an4":
        raise UserError("data.root is the folder of a named corpus, as in experiment=an4; for yours, use data.train")
    if (path := getattr(config, split)) is not None:
        return read_manifest(Path(path).expanduser())
    if config.corpus == "demo":
        return demo_corpus(split)
    if config.corpus == "an4":
        if config.root is None:
            raise UserError("give data.root=DIR, a clone of github.com/cmusphinx/an4")
        root = Path(config.root).expanduser()
        if split == "test":
            return read_sphinx(root, "an4_test")
        corpus = read_sphinx(root, "an4_train")
        indices = range(len(corpus))
        return corpus.select(indices[:_AN4_VALIDATION] if split == "valid" else indices[_AN4_VALIDATION:])
    return None


def _hold_out(corpus: Corpus) -> tuple[Corpus, Corpus]:
    if len(corpus) < 2:
        raise UserError("one utterance cannot be split into training and validation; give data.valid=PATH")
    order = sorted(range(len(corpus)), key=lambda index: zlib.crc32(corpus[index].id.encode()))
    count = max(1, min(len(corpus) // 20, 2000))
    log.info("No data.valid was given, so %d training utterances are held out for validation.", count)
    return corpus.select(sorted(order[count:])), corpus.select(sorted(order[:count]))
