"""SentencePiece, with id 0 kept for the blank."""

import functools
import importlib
import io
import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError

from asr_app.errors import UserError, require_choice, require_positive
from asr_app.paths import user_path
from asr_app.text.spacing import is_unspaced

log = logging.getLogger(__name__)

BLANK = 0
UNKNOWN = "\N{REPLACEMENT CHARACTER}"  # What <unk> writes. It is no punctuation, so it stays, and scores as an error.
WORD_MARKER = "\N{LOWER ONE EIGHTH BLOCK}"
_PIECE, _UNSPACED_PIECE = 16, 3  # The most characters.
_RARE = 2_000_000  # One character in so many. fp32 loses one in 2**25.


@dataclass(frozen=True)
class TokenizerConfig:
    kind: str
    vocab_size: int
    model: str | None
    styled: bool | None = None  # Whether it spells the labels' capitals and punctuation. None follows the data.

    def __post_init__(self) -> None:
        require_choice("tokenizer.kind", self.kind, ("unigram", "bpe", "char", "word"))
        require_positive("tokenizer", self, "vocab_size")


class Tokenizer:
    """Wraps a serialised SentencePiece model. If the model can produce its own id 0, all its ids move up by one."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        proto = model_proto(model)
        is_of_words = all(piece.piece[0] == WORD_MARKER for piece in proto.pieces if piece.type == piece.NORMAL)
        self._unknown = proto.trainer_spec.unk_surface = f" {UNKNOWN}" if is_of_words else UNKNOWN
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
        self._offset = 0 if self._processor.is_control(0) else 1
        self.unknown_id = self._processor.unk_id() + self._offset
        self._denormalizes = bool(proto.denormalizer_spec.precompiled_charsmap)
        self._rewrites = self._denormalizes or bool(proto.normalizer_spec.precompiled_charsmap)

    def __len__(self) -> int:
        """The vocabulary's size, with the blank."""
        return self._processor.get_piece_size() + self._offset

    def encode(self, text: str) -> list[int]:
        return [token + self._offset for token in self._processor.encode(text)]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._processor.decode([token - self._offset for token in tokens]).split())

    def rewritten(self, text: str) -> str:
        """What a perfect model would write. A user's SentencePiece model may have rules of its own, such as NFKC."""
        if not self._rewrites:
            return text
        # As pieces, and not as ids, what the model cannot spell stays itself.
        return " ".join(self._processor.decode_pieces(self._processor.encode_as_pieces(text)).split())

    def lacks_pieces_for(self, text: str) -> bool:
        return self.unknown_id in self.encode(text)

    def pieces(self) -> list[str]:
        """The name of each id."""
        return ["<blk>", *(self._processor.id_to_piece(token - self._offset) for token in range(1, len(self)))]

    def spellings(self) -> list[str | int] | None:
        """Each id's text or byte value; None if the model rewrites text while decoding, so that no table can tell."""
        return None if self._denormalizes else self._spellings()

    def piece_bytes(self) -> list[bytes]:
        """What each id adds to the text, in UTF-8, before any rewriting. A space marks a word's edge."""
        return [bytes([spelt]) if isinstance(spelt, int) else spelt.encode() for spelt in self._spellings()]

    def _spellings(self) -> list[str | int]:
        model = model_proto(self.model)
        kinds = model.SentencePiece
        fixed = {kinds.CONTROL: "", kinds.UNKNOWN: self._unknown}
        spellings: list[str | int] = [""] * self._offset
        for piece in model.pieces:
            if piece.type == kinds.BYTE:
                spellings.append(int(piece.piece[1:-1], 16))
            else:
                spellings.append(fixed.get(piece.type, piece.piece.replace(WORD_MARKER, " ")))
        return spellings


def model_proto(model: bytes = b"") -> Any:
    """A SentencePiece model, or an empty one, as its protocol buffer, whose classes are made at run time."""
    return importlib.import_module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(model)


def count_tokens(tokenizer: Tokenizer, texts: Iterable[str]) -> Iterator[int]:
    """The length of each normalised text's encoding. Where no piece spans words, each word is encoded only once."""
    rules = model_proto(tokenizer.model).normalizer_spec
    by_word = rules.add_dummy_prefix and not any(WORD_MARKER in piece[1:] for piece in tokenizer.pieces())

    @functools.lru_cache(maxsize=100_000)
    def count(word: str) -> float:
        """Infinite for a word with an unknown piece, which would merge with an unknown neighbour."""
        tokens = tokenizer.encode(word)
        return math.inf if tokenizer.unknown_id in tokens else len(tokens)

    for text in texts:
        total = sum(map(count, text.split())) if by_word else math.inf
        yield int(total) if total < math.inf else len(tokenizer.encode(text))


def _rare_characters(sentences: list[str]) -> str:
    """SentencePiece sums its coverage in fp32, which reaches 1 before these, unless they are required."""
    if (total := sum(map(len, sentences))) < _RARE:
        return ""
    import numpy as np  # The settings import this module.

    counts = np.zeros(sys.maxunicode + 1, dtype=np.int64)
    for first in range(0, len(sentences), 20_000):
        codes = np.frombuffer("".join(sentences[first : first + 20_000]).encode("utf-32-le"), np.uint32)
        counts += np.bincount(codes, minlength=len(counts))
    return "".join(map(chr, np.flatnonzero((counts > 0) & (counts < total / _RARE)))).replace(" ", "")


def build_tokenizer(config: TokenizerConfig, texts: Iterable[str]) -> Tokenizer:
    """Loads the user's model, or trains one on normalised `texts`."""
    if config.model is not None:
        try:
            if serialised := user_path(config.model).read_bytes():
                return Tokenizer(serialised)
            raise OSError("it is empty")
        except (OSError, RuntimeError, DecodeError) as error:
            raise UserError(f"tokenizer.model: {config.model} is not a SentencePiece model ({error})") from None
    sentences = [text for text in texts if text]
    if not sentences:
        raise UserError("every training transcript is empty")
    # Without spaces, a whole sentence could become one piece, and be handed on with the model.
    lacks_spaces = config.kind != "char" and 10 * sum(map(is_unspaced, sentences)) > len(sentences)
    if lacks_spaces and config.kind == "word":
        raise UserError("tokenizer.kind=word needs spaces between words, which this script lacks; use char or bpe")
    # Neither kind can spell what it leaves out, so a vocabulary that is too small would silently lose words.
    units = (
        {word for text in sentences for word in text.split()} if config.kind == "word" else set(" ").union(*sentences)
    )
    if len(units) + 2 > config.vocab_size:
        what = "words" if config.kind == "word" else "characters"
        raise UserError(
            f"the training text has {len(units)} different {what}; set tokenizer.vocab_size to {len(units) + 2} or more"
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type=config.kind,
        vocab_size=config.vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        required_chars=_rare_characters(sentences),
        normalization_rule_name="identity",  # TextNormalizer has done that, and references must match it.
        max_sentencepiece_length=_UNSPACED_PIECE if lacks_spaces else _PIECE,
        max_sentence_length=1 << 20,
        pad_id=BLANK,
        pad_piece="\x01",  # The trainer cuts these two names out of the text, and transcripts often hold <unk>.
        unk_id=1,
        unk_piece="\x02",
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    trained = model_proto(model.getvalue())
    trained.pieces[BLANK].piece = trained.trainer_spec.pad_piece = "<blk>"
    trained.pieces[1].piece = trained.trainer_spec.unk_piece = "<unk>"
    tokenizer = Tokenizer(trained.SerializeToString())
    log.info("Trained a %s tokenizer of %d pieces (at most %d).", config.kind, len(tokenizer), config.vocab_size)
    return tokenizer
