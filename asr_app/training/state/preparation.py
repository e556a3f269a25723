"""What is worked out once before training: the data, the settled recipe, and the model."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from asr_app.audio.levels import Levels
from asr_app.batching.acoustics import Acoustics, find_acoustics
from asr_app.batching.shares import describe_shares
from asr_app.checkpoint.borrowing import Loan, mark_of
from asr_app.checkpoint.file import Checkpoint
from asr_app.checkpoint.text_files import TARGETS, read_targets
from asr_app.checkpoint.training_state import StartingModel, TrainingState
from asr_app.corpus.config import as_list
from asr_app.corpus.splits import Splits
from asr_app.corpus.utterances import Corpus
from asr_app.decoding.config import STORED, TRAINING_TEXT, DecodingConfig
from asr_app.decoding.scorers.sources import listed_hotwords, writing_rules
from asr_app.errors import UserError
from asr_app.extras import import_extra
from asr_app.hardware.precision import Precision
from asr_app.model.encoders.lora import as_stored, is_factor
from asr_app.model.encoders.registry import encoder_class
from asr_app.model.transducer import Transducer
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.text.language_models import estimate_language_model, read_language_model
from asr_app.text.ngrams import NGrams
from asr_app.text.normalizer import report_tags
from asr_app.text.tokenizer import count_tokens
from asr_app.text.vocabulary import word_checksums
from asr_app.training.adaptation.freezing import choose_what_learns, fixed_weights, stored_model
from asr_app.training.adaptation.needs import announce_needs
from asr_app.training.adaptation.student import student_targets
from asr_app.training.adaptation.teacher import Targets, styled_targets
from asr_app.training.recipe import Recipe
from asr_app.training.state import resume
from asr_app.training.state.data_fingerprint import run_data
from asr_app.training.state.first_checkpoint import first_model
from asr_app.training.state.folder import RunFolder
from asr_app.training.state.progress import Progress
from asr_app.training.state.settling import Settled, settle
from asr_app.training.state.start import Start, require_source

log = logging.getLogger(__name__)

_LEVEL_UTTERANCES = 31


@dataclass(frozen=True)
class Run:
    """All that a rank needs in order to train."""

    recipe: Recipe  # Settled.
    checkpoint: Checkpoint  # What training goes on from.
    state: TrainingState
    progress: Progress
    splits: Splits
    targets: Targets
    loan: Loan  # Of the weights that never change.
    token_counts: np.ndarray  # Of the training set.
    acoustics: Acoustics | None
    model: Transducer | None  # The checkpoint's, on the rank that prepared the run.
    has_new_decoding: bool  # Whether it resumes with other `decoding` settings than it stored.

    def without_weights(self) -> "Run":
        """The start's are copied, as any view of its file would keep the whole of that in memory."""
        checkpoint, start = replace(self.checkpoint, weights={}, averaged_weights=None), self.state.start
        if start is not None:
            start = replace(start, weights={name: weight.clone() for name, weight in start.weights.items()})
        return replace(self, checkpoint=checkpoint, state=replace(self.state, optimizer={}, start=start), model=None)

    def begin_in(self, folder: RunFolder) -> None:
        folder.begin(self.settings(), self.checkpoint, self.state, self.targets.styled)
        folder.store_once(self.loan)

    def settings(self) -> dict[str, Any]:
        """The recipe's, with the model and the tokenizer that the start gave it."""
        settings = self.recipe.settings()
        if self.recipe.init_from is not None:
            settings["model"] = asdict(self.checkpoint.model)
            if self.recipe.init_tokenizer == "keep" and not self.checkpoint.model.has_new_layers:
                settings["tokenizer"] = {"kind": "kept", "vocab_size": len(self.checkpoint.tokenizer)}
        return settings


def prepare(asked: Recipe, folder: RunFolder | None, precision: Precision, show: ShowProgress) -> Run:
    """Claims the folder, and resumes its run if it has one. A Trainer of the caller's has no folder.

    The weights are at least fp32, whatever the `precision`.
    """
    dtype = torch.promote_types(precision.weights, torch.float32)
    if folder is None or not folder.has_run():
        _require_sources(asked)
    encoder_class(asked.model.encoder.kind)  # An unknown one must not wait for the data's check.
    stored = None if folder is None else folder.claim(asked)
    before = None if stored is None else stored.training
    identity = resume.identity_of(asked)
    if before is not None:
        resume.refuse_another_run(resume.changed_keys(before.identity, identity), user_path(asked.run_dir))
    acoustics = find_acoustics(asked.augmentation, show)
    data = run_data(asked.data, before, None if folder is None else folder.problems_file(), show)
    train = data.splits.train

    torch.manual_seed(asked.seed)
    start = Start.of(asked) if stored is None else Start(stored, resumes=before)
    settled = settle(asked, start, float(train.durations.sum()) / 3600, bool(train.styled.any()))
    recipe = settled.recipe
    targets = student_targets(recipe.text, data.splits) if recipe.tokenizer.styled else Targets(recipe.text, {})
    shape = resume.identity_of_adaptation(recipe.adaptation)
    identity |= shape | data.fingerprints
    if folder is not None and stored is not None and before is not None:
        changes = resume.changed_keys(before.identity, shape) + resume.changed_heads(stored.heads, recipe.loss.heads())
        resume.refuse_another_run(changes + data.changes, folder.path)
        folder.adopt_problems_file()
        progress = resume.resumed_progress(before, recipe, identity, len(data.splits.valid))
        checkpoint, model = replace(stored, training=None), stored_model(stored, recipe, before.added_pieces, dtype)
        rival = before.start
        if rival is not None:  # A part that was frozen until now is still as it started.
            rival = replace(rival, weights=_changing(checkpoint, model) | rival.weights)
        state = replace(before, identity=identity, batch=asdict(recipe.batch), data=data.record, start=rival)
    else:
        progress = Progress()
        checkpoint, model, added = _new_model(settled, start, train, targets, dtype)
        rival = _as_a_rival(recipe, start, checkpoint, _changing(checkpoint, model))
        batch = asdict(recipe.batch)
        state = TrainingState(asdict(progress), identity, batch, data.record, settled.defaults, rival, added)

    if checkpoint.model.is_pretrained and not recipe.trainer.is_finished(progress):
        announce_needs(model, recipe, data.splits, precision, None if folder is None else folder.path)
    if recipe.adaptation.keep_style:
        known = read_targets(folder.path / TARGETS) if folder is not None and stored is not None else {}
        styled = styled_targets(model, checkpoint, recipe, data.splits, known, precision, show)
        targets = Targets(recipe.text, styled)
    checkpoint = _knowing_its_data(checkpoint, recipe, start, data.splits, targets)
    model.traits, model.ngrams = checkpoint.traits, checkpoint.language_model
    _describe(recipe, data.splits)
    counts = np.fromiter(count_tokens(checkpoint.tokenizer, map(targets, train.texts())), np.int64, len(train))
    has_new_decoding = stored is not None and DecodingConfig(**stored.decoding) != DecodingConfig(**checkpoint.decoding)
    unchanged = _fixed(model).keys() - ({} if rival is None else rival.weights).keys()
    loan = Loan({name: mark_of(checkpoint.weights[name]) for name in sorted(unchanged)}, recipe.init_from)
    return Run(
        recipe, checkpoint, state, progress, data.splits, targets, loan, counts, acoustics, model, has_new_decoding
    )


def _require_sources(recipe: Recipe) -> None:
    """What is missing must not wait for the check of the data."""
    require_source(recipe.init_from)
    if recipe.adaptation.method == "lora":
        import_extra("peft", "pretrained", "adaptation.method=lora")
    lm = recipe.decoding.lm
    if lm is not None and lm not in (TRAINING_TEXT, STORED) and not user_path(lm).exists():
        raise UserError(f"decoding.lm={lm} does not exist; give a text or ARPA file, or {TRAINING_TEXT}")
    listed_hotwords(recipe.decoding.hotwords)


def _new_model(
    settled: Settled, start: Start, train: Corpus, targets: Targets, dtype: torch.dtype
) -> tuple[Checkpoint, Transducer, int]:
    """Also gives the number of pieces that were added to the start's."""
    recipe = settled.recipe
    model, tokenizer = first_model(settled, start, train, targets, dtype)
    weights = dict(model.state_dict())
    parts = settled.architecture, recipe.loss.heads(), tokenizer, recipe.text
    checkpoint = Checkpoint(*parts, {}, {}, weights, traits=settled.traits)
    added = 0
    if start.checkpoint is not None and recipe.init_tokenizer == "keep":
        added = len(tokenizer) - len(start.checkpoint.tokenizer)
    choose_what_learns(model, recipe, added)
    return checkpoint, model, added


def _changing(checkpoint: Checkpoint, model: Transducer) -> dict[str, torch.Tensor]:
    fixed = _fixed(model)
    return {name: weight for name, weight in checkpoint.weights.items() if not (name in fixed or is_factor(name))}


def _fixed(model: Transducer) -> dict[str, torch.Tensor]:
    return as_stored({name: model.get_parameter(name).detach() for name in fixed_weights(model)})


def _as_a_rival(
    recipe: Recipe, start: Start, first: Checkpoint, weights: dict[str, torch.Tensor]
) -> StartingModel | None:
    """A pretrained start that can write the run's text as it is."""
    if start.encoder is not None and start.encoder.head is not None:
        return StartingModel(first.traits, {"kind": "greedy", "ctc_weight": 1.0}, weights)
    source = start.checkpoint
    if source is None or not source.model.is_pretrained:
        return None
    keeps_its_heads = "ctc" in first.heads or "ctc" not in source.heads
    if recipe.init_tokenizer == "keep" and first.model == source.model and keeps_its_heads:
        ngrams = source.language_model if first.tokenizer is source.tokenizer else None
        return StartingModel(source.traits, source.decoding, weights, ngrams)
    return None


def _knowing_its_data(
    checkpoint: Checkpoint, recipe: Recipe, start: Start, splits: Splits, targets: Targets
) -> Checkpoint:
    """Its `decoding` then names no file, so that it needs none."""
    train, traits = splits.train, checkpoint.traits
    audio = splits.training_audio
    if start.checkpoint is not None and start.checkpoint.training_audio is not None:
        audio = np.concatenate([audio, start.checkpoint.training_audio.numpy()])
    if traits.levels is not None:
        sample = np.unique(np.linspace(0, len(train) - 1, _LEVEL_UTTERANCES).astype(int)).tolist()
        levels = Levels.of(train[index].audio.read() for index in sample)
        traits = replace(traits, levels=levels, longest_seconds=float(train.durations.max()))
    return replace(
        checkpoint,
        traits=traits,
        decoding=asdict(replace(recipe.decoding, lm=recipe.decoding.lm and STORED)),
        test_set=recipe.data.test_source(),
        language_model=_language_model(recipe.decoding.lm, checkpoint, start, train, targets),
        training_audio=torch.from_numpy(np.unique(audio, axis=0)),
        training_words=torch.from_numpy(word_checksums(map(recipe.text, train.texts()))),
    )


def _language_model(
    source: str | None, checkpoint: Checkpoint, start: Start, train: Corpus, targets: Targets
) -> NGrams | None:
    if source is None:
        return None
    if source == STORED:
        shares_pieces = start.checkpoint is not None and start.checkpoint.tokenizer is checkpoint.tokenizer
        return start.checkpoint.language_model if start.checkpoint and shares_pieces else None
    if source == TRAINING_TEXT:
        return estimate_language_model(train.texts(), "the training text", checkpoint.tokenizer, targets)
    rules = writing_rules(checkpoint.traits, checkpoint.tokenizer, checkpoint.normalizer)
    return read_language_model(source, checkpoint.tokenizer, rules)


def _describe(recipe: Recipe, splits: Splits) -> None:
    for name, corpus in (("training", splits.train), ("validation", splits.valid), ("test", splits.test)):
        report_tags(recipe.text, corpus.texts() if corpus else (), name)
    if recipe.data.weights is not None:
        describe_shares(splits.train, recipe.data.weights, as_list(recipe.data.train or []))
