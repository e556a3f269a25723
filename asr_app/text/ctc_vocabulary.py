"""A pretrained CTC head's vocabulary, as one of our tokenizers."""

from collections.abc import Mapping
from dataclasses import dataclass

from asr_app.text.tokenizer import BLANK, WORD_MARKER, Tokenizer, model_proto


@dataclass(frozen=True)
class CtcVocabulary:
    spellings: list[str | None]  # Of each output: " " between words, and None for a special one.
    blank: int

    def pieces(self, counts: Mapping[str, int]) -> dict[str, int]:
        """The output that writes each piece, in the letter case that spells most of a text with these characters."""
        written = {
            text.replace(" ", WORD_MARKER): row for row, text in enumerate(self.spellings) if text and row != self.blank
        }
        # A letter such as the German sharp s has no other case of one character.
        readings = [written] + [
            {(recase(text) if len(recase(text)) == len(text) else text): row for text, row in written.items()}
            for recase in (str.lower, str.upper)
        ]
        whole = [reading for reading in readings if len(reading) == len(written)]
        return max(whole, key=lambda reading: sum(counts.get(piece, 0) for piece in reading))

    def tokenizer(self, counts: Mapping[str, int], closes_words: bool) -> tuple[Tokenizer, dict[int, int]]:
        """Also gives the head's row for each id. Characters in `counts` that it lacks get ids with no row.

        Args:
            closes_words: Whether the head writes a space after the last word too.
        """
        rows = self.pieces(counts)
        added = sorted({WORD_MARKER, *counts} - {" ", *rows})
        model = model_proto()
        model.pieces.add(piece="<blk>", type=model.SentencePiece.CONTROL)
        model.pieces.add(piece="<unk>", type=model.SentencePiece.UNKNOWN)
        for piece in [*rows, *added]:
            model.pieces.add(piece=piece, score=-1.0)  # Equal scores spell a text in the fewest pieces.
        model.trainer_spec.treat_whitespace_as_suffix = model.normalizer_spec.add_dummy_prefix = closes_words
        model.normalizer_spec.name = "identity"
        return Tokenizer(model.SerializeToString()), {BLANK: self.blank} | dict(enumerate(rows.values(), 2))
