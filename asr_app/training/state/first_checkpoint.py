"""The model of a new run: from scratch, from another run, or around a pretrained encoder."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.checkpoint.file import Checkpoint, load_checkpoint
from asr_app.corpus.utterances import Corpus
from asr_app.model.encoders.lora import merged
from asr_app.model.traits import ModelTraits
from asr_app.model.transducer import Transducer
from asr_app.pretrained.hub import is_transformers_model
from asr_app.pretrained.reading import TRANSDUCERS, read_pretrained, supported_config
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer, build_tokenizer
from asr_app.training.adaptation.ctc_head import kept_head
from asr_app.training.adaptation.defaults import (
    NEW_PARTS,
    loss_defaults,
    refuse_idle_keys,
    refuse_keys_of_a_whole_model,
    with_defaults,
)
from asr_app.training.callbacks.hints import size_advice
from asr_app.training.recipe import Recipe

log = logging.getLogger(__name__)

_STATISTICS_UTTERANCES = 500


def first_checkpoint(recipe: Recipe, train: Corpus) -> Checkpoint:
    torch.manual_seed(recipe.seed)
    if recipe.init_from is None:
        return _from_scratch(recipe, train)
    if is_transformers_model(recipe.init_from) and supported_config(recipe.init_from)["model_type"] not in TRANSDUCERS:
        return _around_pretrained(recipe, train)
    return _from_another_run(recipe, train)


def _new_tokenizer(recipe: Recipe, train: Corpus) -> Tokenizer:
    tokenizer = build_tokenizer(recipe.tokenizer, map(recipe.text, train.texts()))
    if recipe.tokenizer.model is not None:
        _check_spelling(tokenizer, recipe.text, train, "check that text.case and text.punctuation suit tokenizer.model")
    return tokenizer


def _check_spelling(tokenizer: Tokenizer, normalizer: TextNormalizer, train: Corpus, remedy: str) -> None:
    if unknown := sum(tokenizer.lacks_pieces_for(normalizer(text)) for text in train.texts()):
        log.warning("The tokenizer cannot spell %d training transcripts; %s.", unknown, remedy)


def _from_scratch(recipe: Recipe, train: Corpus) -> Checkpoint:
    if advice := size_advice(train.durations.sum() / 3600):
        log.info("%s", advice)
    tokenizer, heads, architecture = _new_tokenizer(recipe, train), recipe.loss.heads(), recipe.model.architecture()
    model = Transducer(architecture, len(tokenizer), heads)
    checkpoint = Checkpoint(architecture, heads, tokenizer, recipe.text, {}, {}, {}, traits=model.traits)
    dataset = checkpoint.dataset(train, model)
    sample = np.unique(np.linspace(0, len(train) - 1, _STATISTICS_UTTERANCES).astype(int))
    model.encoder.fit_front_end(unwrap(dataset[BatchRequest(index)]).waveforms[0] for index in sample[:, None])
    return replace(checkpoint, weights=dict(model.state_dict()))


def _rules_after(source: TextNormalizer, recipe: Recipe) -> TextNormalizer:
    """Today's, with the case and punctuation that the source's tokenizer can spell."""
    tags, language = (
        getattr(recipe.text if recipe.chose(f"text.{key}") else source, key) for key in ("tags", "language")
    )
    return TextNormalizer(source.case, source.punctuation, tags, language)


def _from_another_run(recipe: Recipe, train: Corpus) -> Checkpoint:
    """Keeps the source's model and feature statistics. A new tokenizer keeps the weights of the pieces it shares."""
    source, keep = load_checkpoint(Path(str(recipe.init_from))), recipe.init_tokenizer == "keep"
    tokenizer, normalizer = (
        (source.tokenizer, _rules_after(source.normalizer, recipe))
        if keep
        else (_new_tokenizer(recipe, train), recipe.text)
    )
    if is_transformers_model(str(recipe.init_from)):
        refuse_keys_of_a_whole_model(recipe)
        normalizer = recipe.text if recipe.chose("text") else normalizer
    if keep:
        _check_spelling(tokenizer, normalizer, train, "consider init_tokenizer=new")
    heads = with_defaults(recipe, loss_defaults(source.model, source.heads)).loss.heads()
    model = replace(source.model, durations=recipe.model.durations) if recipe.chose("model.durations") else source.model
    weights: dict[str, Tensor] = dict(Transducer(model, len(tokenizer), heads).state_dict())
    old_ids = {piece: token for token, piece in enumerate(source.tokenizer.pieces())}
    shared = [(new, old_ids[piece]) for new, piece in enumerate(tokenizer.pieces()) if piece in old_ids]
    durations = [
        (len(tokenizer) + new, len(source.tokenizer) + source.model.durations.index(frames))
        for new, frames in enumerate(model.durations)
        if frames in source.model.durations
    ]
    for name, old in merged(source.averaged_weights or source.weights).items():
        if name in weights and Transducer.is_indexed_by_token(name):
            rows = torch.tensor(shared + durations * name.startswith("joiner."))
            weights[name][rows[:, 0]] = old[rows[:, 1]].to(weights[name].dtype)
        elif name in weights:
            weights[name] = old
    log.info(
        "Starting from the model in %s, which knows %d of the %d pieces.", recipe.init_from, len(shared), len(tokenizer)
    )
    checkpoint = Checkpoint(model, heads, tokenizer, normalizer, {}, {}, weights, traits=source.traits)
    if not keep:
        return checkpoint
    is_rival = model.is_pretrained and model == source.model and {*source.heads} & {"ctc"} <= {*heads}
    start = {"start": {"decoding": source.decoding}} if is_rival else None
    return replace(checkpoint, language_model=source.language_model, adaptation=start)


def _around_pretrained(recipe: Recipe, train: Corpus) -> Checkpoint:
    """Keeps a CTC head and its tokenizer. Without one, a few new layers go on top."""
    source = read_pretrained(str(recipe.init_from), with_head=recipe.init_tokenizer == "keep")
    refuse_idle_keys(recipe, source.head is not None)
    recipe, heads = with_defaults(recipe, NEW_PARTS), recipe.loss.heads()
    settings = source.encoder_settings | {"new_layers": None if source.head else recipe.model.encoder.sizes()}
    architecture = replace(recipe.model.architecture(), encoder_kind=source.encoder_kind, encoder_settings=settings)
    weights = {f"encoder.pretrained.{name}": weight for name, weight in source.weights.items()}
    if source.head is None:
        tokenizer, start = _new_tokenizer(recipe, train), None
    else:
        tokenizer, head = kept_head(source, recipe.text, train)
        weights, start = weights | head, {"start": {"decoding": {"kind": "greedy", "ctc_weight": 1.0}}}
    weights = dict(Transducer(architecture, len(tokenizer), heads).state_dict()) | weights
    kept = "with its CTC head and tokenizer" if source.head else "under new layers and a new tokenizer"
    log.info("Starting from the encoder of %s, %s.", recipe.init_from, kept)
    traits = ModelTraits(ctc_leads=source.head is not None)
    return Checkpoint(architecture, heads, tokenizer, recipe.text, {}, {}, weights, adaptation=start, traits=traits)
