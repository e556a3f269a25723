"""A recording's known text, as words that keep the user's spelling, and the tokens that a model has for them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import regex

from asr_app.errors import UserError
from asr_app.recognition.output.phrases import ends_sentence
from asr_app.text.lines import TextFiles
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.punctuation import TAG
from asr_app.text.spacing import joined, units
from asr_app.text.tokenizer import Tokenizer

_CHUNK = regex.compile(rf"(?:{TAG.pattern}|\S)+")  # A tag may have spaces in it.
_NOT_PLAIN = regex.compile(r'\s*(?:WEBVTT|\[?\{\s*"|\{\\rtf|[\d:.,]+ --> )')


@dataclass(frozen=True)
class ScriptWord:
    begin: int  # In the script's text.
    end: int
    tokens: list[int]
    line: int


@dataclass(frozen=True)
class Script:
    text: str
    words: list[ScriptWord]  # Without what is not said, such as a dash or a tag.

    def spelling(self, place: int) -> str:
        return self.text[self.words[place].begin : self.words[place].end]

    def passage(self, places: range) -> str:
        """These words, with what is not said among and after them."""
        end = self.words[places.stop].begin if places.stop < len(self.words) else None
        return self.text[self.words[places.start].begin if places.start else 0 : end].rstrip(" ")

    def breaks(self) -> list[bool]:
        """Whether a line or a sentence ends before each word, and after the last."""
        inner = (
            before.line != word.line or ends_sentence(self.text[before.begin : word.begin])
            for before, word in itertools.pairwise(self.words)
        )
        return [True, *inner, True]


def read_script(path: Path, tokenizer: Tokenizer, normalizer: TextNormalizer) -> Script:
    lines = [(number, " ".join(line.split())) for number, line in TextFiles(None).lines(path)]
    if any(_NOT_PLAIN.match(line) for _, line in lines[:2]):
        raise UserError(f"{path} holds subtitles, JSON or formatted text; give the words alone, as plain text")
    text, pieces = joined(line for _, line in lines), tokenizer.piece_bytes()
    words: list[ScriptWord] = []
    unspellable: dict[str, int] = {}
    place = 0
    for number, line in lines:
        for chunk, spoken in _chunks(line, normalizer):
            begin = text.index(chunk, place)
            place = begin + len(chunk)
            tokens = tokenizer.encode(spoken)
            if tokenizer.lacks_pieces_for(spoken):
                unspellable.setdefault(chunk, number)
            elif any(pieces[token].strip() for token in tokens):
                # A tokenizer that marks neither end of a text still has a space between two words.
                junction = pieces[words[-1].tokens[-1]][-1:] + pieces[tokens[0]][:1] if words else b" "
                if b" " not in junction and b" " in pieces and text[begin - 1] == " ":
                    tokens.insert(0, pieces.index(b" "))
                for length, own in _by_unit(chunk, tokens, pieces, normalizer):
                    words.append(ScriptWord(begin, begin + length, own, number))
                    begin += length
    if unspellable:
        named = ", ".join(f"{word[:40]!r} (line {line})" for word, line in itertools.islice(unspellable.items(), 8))
        more = f" and {len(unspellable) - 8} more" if len(unspellable) > 8 else ""
        raise UserError(
            f"{path}: this model cannot spell {named}{more}. Write numbers and signs as they are said, in the "
            "model's letters"
        )
    if not words:
        raise UserError(f"{path} holds no words")
    return Script(text, words)


def _chunks(line: str, normalizer: TextNormalizer) -> Iterator[tuple[str, str]]:
    """What lies between spaces, as written and as normalised."""
    for chunk in _CHUNK.findall(line):
        if " " not in chunk or not normalizer(chunk):
            yield chunk, normalizer(chunk)
        else:  # The tag touches a word, or this model's rules make words of it.
            said = TAG.sub(" ", chunk) if normalizer.removes_tags else chunk
            yield from ((part, normalizer(part)) for part in said.split())


def _by_unit(
    chunk: str, tokens: list[int], pieces: list[bytes], normalizer: TextNormalizer
) -> Iterator[tuple[int, list[int]]]:
    """The length and the tokens of each character, in a script without spaces. Those that share a token stay one."""
    ends = itertools.accumulate(len(b"".join(pieces[token].split())) for token in tokens)
    counts = {written: count for count, written in reversed(list(enumerate(ends, 1)))}  # Of tokens, by bytes written.
    counts.pop(max(counts))
    length = written = used = taken = 0
    for unit in units(chunk)[:-1]:
        length, written = length + len(unit), written + len(normalizer(unit).replace(" ", "").encode())
        if written and counts.get(written, 0) > used:
            yield length - taken, tokens[used : counts[written]]
            used, taken = counts[written], length
    yield len(chunk) - taken, tokens[used:]
