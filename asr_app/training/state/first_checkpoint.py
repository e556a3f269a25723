"""The model of a new run: from nothing, from another model, or around a pretrained encoder. It is built once."""

import logging

import numpy as np
import torch

from asr_app.audio.files import load_audio
from asr_app.checkpoint.file import Checkpoint
from asr_app.checkpoint.weights import fill
from asr_app.corpus.utterances import Corpus
from asr_app.model.encoders.lora import merged
from asr_app.model.encoders.pretrained import PRETRAINED_PART
from asr_app.model.transducer import Transducer
from asr_app.pretrained.reading import HubEncoder
from asr_app.text.tokenizer import Tokenizer, build_tokenizer
from asr_app.training.adaptation.ctc_head import KeptHead
from asr_app.training.adaptation.new_pieces import new_rows_of, with_missing_characters
from asr_app.training.adaptation.teacher import Targets
from asr_app.training.callbacks.hints import size_advice
from asr_app.training.recipe import Recipe
from asr_app.training.state.settling import Settled
from asr_app.training.state.start import Start

log = logging.getLogger(__name__)

_STATISTICS_UTTERANCES = 500


def first_model(
    settled: Settled, start: Start, train: Corpus, targets: Targets, dtype: torch.dtype
) -> tuple[Transducer, Tokenizer]:
    """What the start does not give is drawn from torch's own generator."""
    if start.checkpoint is not None:
        return _from_another_model(settled, start.checkpoint, train, targets, dtype)
    if start.encoder is not None:
        return _around_encoder(settled, start.encoder, train, targets, dtype)
    return _from_nothing(settled, train, targets, dtype)


def _drawn(settled: Settled, tokenizer: Tokenizer) -> Transducer:
    """With random weights, but none yet in a pretrained encoder."""
    return Transducer(settled.architecture, len(tokenizer), settled.recipe.loss.heads())


def _new_tokenizer(recipe: Recipe, train: Corpus, targets: Targets) -> Tokenizer:
    tokenizer = build_tokenizer(recipe.tokenizer, map(targets, train.texts()))
    if recipe.tokenizer.model is not None:
        _check_spelling(tokenizer, targets, train, "check that text.case and text.punctuation suit tokenizer.model")
    return tokenizer


def _check_spelling(tokenizer: Tokenizer, targets: Targets, train: Corpus, remedy: str) -> None:
    if unknown := sum(tokenizer.lacks_pieces_for(targets(text)) for text in train.texts()):
        log.warning("The tokenizer cannot spell %d training transcripts; %s.", unknown, remedy)


def _from_nothing(
    settled: Settled, train: Corpus, targets: Targets, dtype: torch.dtype
) -> tuple[Transducer, Tokenizer]:
    if advice := size_advice(train.durations.sum() / 3600):
        log.info("%s", advice)
    tokenizer = _new_tokenizer(settled.recipe, train, targets)
    model = _drawn(settled, tokenizer)
    sample = np.unique(np.linspace(0, len(train) - 1, _STATISTICS_UTTERANCES).astype(int)).tolist()
    model.encoder.fit_front_end(load_audio(train[index].audio, model.encoder.sample_rate) for index in sample)
    return model.to(dtype), tokenizer


def _from_another_model(
    settled: Settled, source: Checkpoint, train: Corpus, targets: Targets, dtype: torch.dtype
) -> tuple[Transducer, Tokenizer]:
    """Keeps the source's weights and feature statistics. A new tokenizer keeps those of the pieces that it shares."""
    recipe = settled.recipe
    extends = recipe.init_tokenizer == "keep" and source.model.is_pretrained and not source.model.has_new_layers
    if extends:
        tokenizer = with_missing_characters(source.tokenizer, recipe.text, train, recipe.adaptation.keep_style)
    elif recipe.init_tokenizer == "keep":
        tokenizer = source.tokenizer
        _check_spelling(tokenizer, targets, train, "consider init_tokenizer=new")
    else:
        tokenizer = _new_tokenizer(recipe, train, targets)
    model = _drawn(settled, tokenizer).to(dtype)
    old_ids = {piece: token for token, piece in enumerate(source.tokenizer.pieces())}
    shared = [(new, old_ids[piece]) for new, piece in enumerate(tokenizer.pieces()) if piece in old_ids]
    durations = [
        (len(tokenizer) + new, len(source.tokenizer) + source.model.durations.index(frames))
        for new, frames in enumerate(settled.architecture.durations)
        if frames in source.model.durations
    ]
    known = merged(source.averaged_weights or source.weights)
    weights = {}
    for name, drawn in model.state_dict().items():
        if name in known and Transducer.is_indexed_by_token(name):
            new_rows, old_rows = torch.tensor(shared + durations * name.startswith("joiner.")).T
            if extends:
                drawn[len(source.tokenizer) : len(tokenizer)] = new_rows_of(
                    name, known[name], source.tokenizer, tokenizer
                )
            weights[name] = drawn.index_copy(0, new_rows, known[name][old_rows].to(dtype))
        elif name in known:
            weights[name] = known[name]
        elif name.startswith("heads."):  # One that the source's loss did not need.
            weights[name] = drawn
    fill(model, weights)
    log.info(
        "Starting from the model in %s, which knows %d of the %d pieces.", recipe.init_from, len(shared), len(tokenizer)
    )
    return model, tokenizer


def _around_encoder(
    settled: Settled, source: HubEncoder, train: Corpus, targets: Targets, dtype: torch.dtype
) -> tuple[Transducer, Tokenizer]:
    """Keeps a CTC head and its tokenizer. Without one, a few new layers go on top."""
    recipe = settled.recipe
    head = None if source.head is None else KeptHead(source.head, recipe.text, train)
    tokenizer = _new_tokenizer(recipe, train, targets) if head is None else head.first_tokenizer()
    model = _drawn(settled, tokenizer).to(dtype)
    fill(model, model.state_dict() | {f"{PRETRAINED_PART}.{name}": weight for name, weight in source.weights.items()})
    if head is not None:
        tokenizer = head.put_into(model)
    kept = "under new layers and a new tokenizer" if head is None else "with its CTC head and tokenizer"
    log.info("Starting from the encoder of %s, %s.", recipe.init_from, kept)
    return model, tokenizer
