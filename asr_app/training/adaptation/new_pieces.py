"""Gives a pretrained model the characters that its tokenizer lacks, as pieces after its own."""

import logging
import unicodedata
from collections import Counter

from torch import Tensor

from asr_app.corpus.utterances import Corpus
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import UNKNOWN, WORD_MARKER, Tokenizer, model_proto

log = logging.getLogger(__name__)

_HANDICAP = 2.0  # A new output starts this far below the rows that it is made from, so it is never the likeliest.
_LISTED = 50


def with_missing_characters(
    tokenizer: Tokenizer, normalizer: TextNormalizer, train: Corpus, with_capitals: bool | None
) -> Tokenizer:
    """Every old id stays, and so does the encoding of any text that it could spell."""
    counts: Counter[str] = Counter()
    for text in filter(tokenizer.lacks_pieces_for, map(normalizer, train.texts())):
        counts.update(tokenizer.rewritten(text).replace(" ", WORD_MARKER))  # Its own rules may replace a character.
    pieces = set(tokenizer.pieces())
    missing = [character for character, _ in counts.most_common() if character not in pieces]
    if not missing:
        return tokenizer
    listed = ", ".join(f"{character!r} ({counts[character]})" for character in missing[:_LISTED])
    more = ", ..." if len(missing) > _LISTED else ""
    log.info(
        "The tokenizer lacks %d characters of the training text, which are added: %s%s.", len(missing), listed, more
    )
    capitals = [character.upper() for character in missing] if with_capitals else []
    model = model_proto(tokenizer.model)
    least = min(piece.score for piece in model.pieces)
    for character in dict.fromkeys(missing + capitals):
        if len(character) == 1 and character not in pieces:
            model.pieces.add(piece=character, type=model.SentencePiece.NORMAL, score=least)
    return Tokenizer(model.SerializeToString())


def new_rows_of(name: str, weight: Tensor, old: Tokenizer, new: Tokenizer) -> Tensor:
    """A letter with an accent starts as the plain one, and any other character as the mean of the pieces that write."""
    ids = {piece: token for token, piece in enumerate(old.pieces())}
    writing = [token for token, spelt in enumerate(old.piece_bytes()) if spelt and UNKNOWN.encode() not in spelt]
    rows = weight[writing].mean(0, keepdim=True).repeat_interleave(len(new) - len(old), 0)
    for row, character in enumerate(new.pieces()[len(old) :]):
        if (plain := unicodedata.normalize("NFD", character)[0]) in ids:
            rows[row] = weight[ids[plain]]
    return rows - _HANDICAP if name.endswith("bias") else rows
