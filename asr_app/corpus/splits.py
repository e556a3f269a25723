"""From the `data` settings to checked training, validation and test sets."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from asr_app.corpus.check.cache import Cache
from asr_app.corpus.check.checking import Checked, check_corpus
from asr_app.corpus.check.problems import Problem, ProblemKind
from asr_app.corpus.check.report import describe, require_enough, warn, write_report
from asr_app.corpus.config import DataConfig, as_list
from asr_app.corpus.copies import twins
from asr_app.corpus.demo import demo_corpus
from asr_app.corpus.discovery.detection import read_corpus
from asr_app.corpus.discovery.public_corpora import locate
from asr_app.corpus.holdout import held_rows
from asr_app.corpus.limits import MAX_TRAINING_SECONDS, MAX_UTTERANCE_SECONDS
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError
from asr_app.paths import user_path
from asr_app.progress import ShowProgress, quietly

_SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class Splits:
    train: Corpus
    valid: Corpus
    test: Corpus | None
    # The sounds of all that data.train gave, with any rows that were held out of it.
    training_audio: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), dtype=np.int64))


def load_splits(config: DataConfig, report: Path | None, show: ShowProgress = quietly) -> Splits:
    """The sets of a training run. Their problems, if there are any, are listed in the file `report`."""
    return divide(config, check_sets(config, report, show))


def check_sets(
    config: DataConfig, report: Path | None, show: ShowProgress, longest: int = MAX_TRAINING_SECONDS, apart: bool = True
) -> dict[str, Checked]:
    """Those that the settings give, by key.

    Args:
        longest: The most seconds of a training or validation utterance.
        apart: Rows are told apart by their audio, so validation rows that also train are left out. Runs of formats 1
            and 2 went by ids alone.
    """
    if config.train is None and config.corpus is None and config.root is None:
        raise UserError("there is no training set; give data.train=PATH")
    return _load(config, _SPLITS, report, show, longest, apart)


def divide(config: DataConfig, checked: dict[str, Checked], held: np.ndarray | None = None) -> Splits:
    """`held` marks the training rows that validate if there is no set for that, where a run has chosen them already."""
    sets = {split: found.corpus for split, found in checked.items()}
    whole = sets["train"]
    if "valid" not in sets:
        held = held_rows(whole, config.weights is not None) if held is None else held
        sets["train"] = whole.select(np.flatnonzero(~held))
        sets["valid"] = whole.select(np.flatnonzero(held))
    for source, path in enumerate(as_list(config.train or []) if config.weights else ()):
        if source not in sets["train"].sources:
            raise UserError(f"{path} has a weight, but none of its rows can train; mend them, or leave it out")
    return Splits(sets["train"], sets["valid"], sets.get("test"), whole.sounds[whole.sounds[:, 0] != 0])


def load_test_set(config: DataConfig, show: ShowProgress = quietly) -> Corpus | None:
    found = _load(config, ("test",), None, show, MAX_UTTERANCE_SECONDS, True).get("test")
    return None if found is None else found.corpus


def _load(
    config: DataConfig, splits: tuple[str, ...], report: Path | None, show: ShowProgress, longest: int, apart: bool
) -> dict[str, Checked]:
    if config.root is not None and config.corpus in (None, "demo"):
        raise UserError("data.root is the folder of a named corpus, as in experiment=an4; for yours, use data.train")
    # Every manifest is read first, so that a mistake in the last does not wait for hours of audio to be decoded.
    listed = {split: listing for split in splits if (listing := _list(config, split)) is not None}
    checked: dict[str, Checked] = {}
    for split, (corpus, unread, cache) in listed.items():
        limit = MAX_UTTERANCE_SECONDS if split == "test" else longest
        found = check_corpus(corpus, unread, split, cache, show, limit, apart)
        if "train" in checked and (apart or split == "test"):
            found = _apart_from(checked["train"].corpus, found, config)
        describe(split, found.corpus)
        warn(found, report)
        checked[split] = found
    if report is not None:
        write_report(list(checked.values()), report)
    for split, found in checked.items():
        key = "max_bad_test_share" if split == "test" else "max_bad_share"
        require_enough(found, key, getattr(config, key), report)
    demo = {split: demo_corpus(split) for split in splits if config.corpus == "demo" and split not in checked}
    return {split: Checked(split, corpus, [], 0) for split, corpus in demo.items()} | checked


def _apart_from(train: Corpus, found: Checked, config: DataConfig) -> Checked:
    """Rows that train do not count. A test set keeps them, marked as heard, so that its results can name them."""
    corpus, places = found.corpus, twins(found.corpus.sounds, train.sounds)
    shared = places >= 0
    if not shared.any():
        return found
    kind = ProblemKind.ALL_SHARED if shared.all() else ProblemKind.SHARED_AUDIO
    problems = [
        Problem(kind, corpus[row].origin, f"the same audio as {train[places[row]].origin}")
        for row in np.flatnonzero(shared).tolist()
    ]
    if found.split == "test":
        if shared.all() and config.test != config.train:
            raise UserError(f"every test row is a training row too; take them out of data.train. {problems[0]}")
        corpus.heard = shared
    elif not shared.all():
        corpus = corpus.select(np.flatnonzero(~shared))
    left_out = found.left_out + len(found.corpus) - len(corpus)
    return replace(found, corpus=corpus, problems=[*found.problems, *problems], left_out=left_out)


def _list(config: DataConfig, split: str) -> tuple[Corpus, list[Problem], Cache] | None:
    if (given := getattr(config, split)) is not None:
        paths, part = [user_path(path) for path in as_list(given)], slice(None)
    elif config.corpus is not None and config.corpus != "demo":
        paths, part = locate(config.corpus, config.root, split)
    else:
        return None
    name = repr((split, [str(path.absolute()) for path in paths], part.start, part.stop))
    return *read_corpus(paths, config, split, part), Cache(name)
