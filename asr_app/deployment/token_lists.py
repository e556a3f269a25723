"""A tokenizer as the text files that sherpa-onnx and onnx-asr read."""

import re

from asr_app.errors import UserError
from asr_app.text.tokenizer import Tokenizer, model_proto


def token_list(tokenizer: Tokenizer, blank_last: bool) -> str:
    blank, *pieces = (re.sub(r"^<(unused|unknown) (\w+)>$", r"<\1_\2>", piece) for piece in tokenizer.pieces())
    for piece in pieces:
        if re.search(r"\s", piece, re.ASCII):
            raise UserError(f"this tokenizer cannot be exported, as a list of tokens cannot hold its piece {piece!r}")
    ordered = [*pieces, blank] if blank_last else [blank, *pieces]
    return "".join(f"{piece} {token}\n" for token, piece in enumerate(ordered))


def hotword_vocabulary(tokenizer: Tokenizer) -> str:
    """sherpa-onnx spells a hotword in the pieces whose scores have the highest sum, as a unigram model does.

    BPE's scores are ranks, whose sum means nothing. Its own spelling is mostly that of the fewest pieces, and among
    those, of the earliest merges.
    """
    model = model_proto(tokenizer.model)
    scores = {p.piece: p.score for p in model.pieces if p.type in (p.NORMAL, p.USER_DEFINED)}
    if model.trainer_spec.model_type == model.trainer_spec.BPE:
        scores = {piece: score * (len(piece) > 1) / (2 * len(scores)) - 1 for piece, score in scores.items()}
    return "".join(f"{piece}\t{score:.7g}\n" for piece, score in scores.items())
