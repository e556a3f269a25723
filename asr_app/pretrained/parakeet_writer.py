"""Writes a Parakeet transducer, tuned or not, as the folder that transformers reads."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr_app.errors import UserError
from asr_app.extras import import_extra
from asr_app.model.config import Architecture
from asr_app.pretrained.parakeet import NEVER, OUR_NAMES
from asr_app.text.tokenizer import BLANK, WORD_MARKER, Tokenizer, model_proto

_BLANK_NAME = "<blank>"


def in_nemos_order(model: Architecture, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
    """Every client of Parakeet wants the blank last among the tokens, and takes a duration's place for its frames."""
    size = len(weights["predictor.embedding.weight"])
    tokens = [*range(BLANK + 1, size), BLANK]
    durations = list(range(max(model.durations, default=-1) + 1))
    places = {frames: size + place for place, frames in enumerate(model.durations)}
    outputs = tokens + [places.get(frames, -1) for frames in durations]
    ordered = dict(weights)
    ordered["predictor.embedding.weight"] = weights["predictor.embedding.weight"][tokens]
    for name, absent in (("joiner.output.weight", 0.0), ("joiner.output.bias", NEVER)):
        ordered[name] = torch.cat([weights[name], torch.full_like(weights[name][:1], absent)])[outputs]
    return replace(model, durations=durations), ordered


def write_weights(weights: Mapping[str, Tensor], path: Path, mark: str) -> None:
    """`weights` are in NeMo's order. `mark` goes into the file's header."""
    safetensors = import_extra("safetensors.torch", "pretrained", "target=transformers")
    renamed = {}
    for name, weight in weights.items():
        theirs, ours = next(prefixes for prefixes in OUR_NAMES.items() if name.startswith(prefixes[1]))
        renamed[theirs + name.removeprefix(ours)] = weight.contiguous()
    try:
        safetensors.save_file(renamed, path, {"format": "pt", "made_by": mark})
    except import_extra("safetensors", "pretrained", "target=transformers").SafetensorError as error:
        raise OSError(str(error)) from None


def settings_files(model: Architecture, tokenizer: Tokenizer, max_symbols: int) -> dict[str, str]:
    """The text of each of the folder's other files. `model` is in NeMo's order."""
    size, kind = len(tokenizer), "TDT" if model.durations else "RNNT"
    if model.joiner.width != model.predictor.width:
        raise UserError("transformers cannot take a Parakeet whose joiner and predictor differ in width")
    pieces = [*tokenizer.pieces()[BLANK + 1 :], _BLANK_NAME]
    padding = "<pad>" if "<pad>" in pieces else _BLANK_NAME
    config = {
        "architectures": [f"ParakeetFor{kind}"],
        "model_type": f"parakeet_{kind.lower()}",
        "encoder_config": model.encoder_settings["config"],
        "vocab_size": size,
        "blank_token_id": size - 1,
        "pad_token_id": pieces.index(padding),
        "decoder_hidden_size": model.predictor.width,
        "num_decoder_layers": model.predictor.layers,
        "hidden_act": model.joiner.activation,
        "max_symbols_per_step": max_symbols,
    }
    generation: dict[str, Any] = {
        "decoder_start_token_id": size - 1,
        "pad_token_id": pieces.index(padding),
        # No token ends a text. But without an id here, a batch's shorter clips would go on writing past their ends.
        "eos_token_id": size + len(model.durations),
    }
    if model.durations:
        config["durations"] = model.durations
        generation["suppress_tokens"] = [size + frames for frames in model.durations]
    features = model.encoder_settings["features"] | {"feature_extractor_type": "ParakeetFeatureExtractor"}
    processor = {"processor_class": "ParakeetProcessor", "blank_token": _BLANK_NAME, "decoder_type": kind.lower()}
    special = {"unk_token": pieces[tokenizer.unknown_id - 1], "pad_token": padding}
    files = {
        "tokenizer_config.json": {"tokenizer_class": "ParakeetTokenizer", **special},
        "processor_config.json": processor | {"feature_extractor": features},
        "generation_config.json": generation,
        "config.json": config,
    }
    texts = {name: json.dumps(settings, indent=2) + "\n" for name, settings in files.items()}
    return {"tokenizer.json": _tokenizer_json(tokenizer, pieces)} | texts


def _tokenizer_json(tokenizer: Tokenizer, pieces: list[str]) -> str:
    """The way back from `from_tokenizer_json`."""
    tokenizers = import_extra("tokenizers", "pretrained", "target=transformers")
    source, unknown = model_proto(tokenizer.model), tokenizer.unknown_id - 1
    kinds, rules = source.SentencePiece, source.normalizer_spec
    scores = {piece.piece: piece.score for piece in source.pieces if piece.type == kinds.NORMAL}
    spells_bytes = source.trainer_spec.byte_fallback
    if source.trainer_spec.model_type == source.trainer_spec.BPE:
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        halves = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
        merges = [(left, right) for left, right in halves if left in scores and right in scores]
        ids = {piece: token for token, piece in enumerate(pieces)}
        model = tokenizers.models.BPE(ids, merges, unk_token=pieces[unknown], fuse_unk=True, byte_fallback=spells_bytes)
    else:
        model = tokenizers.models.Unigram([(piece, scores.get(piece, 0.0)) for piece in pieces], unknown, spells_bytes)
    theirs = tokenizers.Tokenizer(model)
    steps = [tokenizers.normalizers.Precompiled(rules.precompiled_charsmap)] if rules.precompiled_charsmap else []
    steps += [tokenizers.normalizers.Strip(left=False), tokenizers.normalizers.Replace(tokenizers.Regex(" +"), " ")]
    theirs.normalizer = tokenizers.normalizers.Sequence(steps)
    spacing = WORD_MARKER, "always" if rules.add_dummy_prefix else "never"
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(*spacing)
    decoders = tokenizers.decoders
    theirs.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(*spacing)])
    whole = [piece.piece for piece in source.pieces if piece.type == kinds.USER_DEFINED]
    theirs.add_tokens([tokenizers.AddedToken(piece, normalized=False) for piece in whole])
    silent = [piece.piece for piece in source.pieces if piece.type in (kinds.CONTROL, kinds.UNKNOWN)]
    theirs.add_special_tokens([piece for piece in pieces if piece in (*silent, _BLANK_NAME)])
    return theirs.to_str()
