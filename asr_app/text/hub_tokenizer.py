"""A transducer's `tokenizer.json`, as the SentencePiece model that it was made from."""

import base64
import re
from typing import Any

from asr_app.text.tokenizer import WORD_MARKER, Tokenizer, model_proto


def from_tokenizer_json(described: dict[str, Any], size: int, blank: int) -> tuple[Tokenizer, list[int]]:
    """Also gives our ids' places among the `size` outputs: the blank's first, and -1 for an `<unk>` that it lacks.

    Special tokens other than `<unk>` write nothing.
    """
    source = described["model"]
    model = model_proto()
    kinds, trainer = model.SentencePiece, model.trainer_spec
    if source["type"] == "Unigram":
        names = dict(enumerate(name for name, _ in source["vocab"]))
        scores = dict(source["vocab"])
        unknown = names.get(source.get("unk_id"))
    else:  # SentencePiece merges the pair that makes the piece of the highest score.
        names = {token: name for name, token in source["vocab"].items()}
        unknown = source.get("unk_token")
        merges = ["".join(pair.split(" ") if isinstance(pair, str) else pair) for pair in source.get("merges", ())]
        scores = {name: -rank for rank, name in reversed(list(enumerate(merges)))}
        trainer.model_type = trainer.BPE if merges else trainer.UNIGRAM
    added = {token["id"]: token for token in described["added_tokens"]}
    names |= {token: entry["content"] for token, entry in added.items()}
    trainer.byte_fallback = bool(source.get("byte_fallback")) and "<0xFF>" in names.values()
    prefix = "" if described.get("decoder") else WORD_MARKER  # With no decoder, each token is a word.
    rows = [blank, *(token for token in range(size) if token != blank)]
    least = min(scores.values(), default=0) - 1
    for token in rows:
        name = names.get(token, f"<unused {token}>")
        if token != blank and name == unknown:
            model.pieces.add(piece=name, type=kinds.UNKNOWN)
        elif token == blank or token not in names or added.get(token, {}).get("special"):
            model.pieces.add(piece=name, type=kinds.CONTROL)
        elif trainer.byte_fallback and re.fullmatch(r"<0x[0-9A-F]{2}>", name):
            model.pieces.add(piece=name, type=kinds.BYTE)
        else:
            kind = kinds.USER_DEFINED if token in added else kinds.NORMAL
            model.pieces.add(piece=prefix + name, type=kind, score=scores.get(name, least))
    if all(piece.type != kinds.UNKNOWN for piece in model.pieces):
        model.pieces.add(piece="<unknown piece>", type=kinds.UNKNOWN)
        rows.append(-1)
    normalizer = described.get("normalizer") or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(step["precompiled_charsmap"])
    return Tokenizer(model.SerializeToString()), rows
