"""Reads what the `decoding` settings name: hotwords with their weights, and a language model."""

import itertools
import logging
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import closing

from asr_app.errors import UserError
from asr_app.paths import user_path
from asr_app.text.arpa import read_arpa
from asr_app.text.lines import TextFiles
from asr_app.text.ngrams import NGrams, estimate
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# Between two digits, as in 10:30 or 1,000, a colon or a comma is text. A decimal comma needs another separator.
_WEIGHTED = re.compile(r"(.*?)\s*(?:[\t;]|(?<!\d)[:,])\s*\"?([-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d+)?)[\s,;\"]*")
_HEADER = re.compile(
    r'"?[\w ]+"?\s*[\t;,:]\s*"?(?:weights?|boost|bonus|score)"?\s*|"?(?:hot ?words?|phrases?)"?\s*', re.I
)
_SEVERAL = re.compile(r"^\s*[\[{]|(?:[\t;]|(?<!\d),)\s*[^\s,;]")
_HEAD_LINES = 50  # Tools write a few lines of comment before \data\.
_CONTEXT_CHARACTERS = 7


def listed_hotwords(hotwords: Iterable[str] | str) -> list[str]:
    """The list itself, or the lines of the file that a string names."""
    if not isinstance(hotwords, str):
        return list(hotwords)
    if not (path := user_path(hotwords)).exists():
        raise UserError(f"hotwords must be a list of strings, as in [{hotwords}], or a file; {path} does not exist")
    lines = [line.strip() for _, line in TextFiles(None).lines(path) if line.strip(" \t,;")[:1] not in ("", "#")]
    if not (phrases := lines[1:] if lines and _HEADER.fullmatch(lines[0]) else lines):
        raise UserError(f"{path} holds no hotwords; write one on each line")
    for line in phrases:
        if _SEVERAL.search(re.sub(r'"[^"]*"', "_", match[1] if (match := _WEIGHTED.fullmatch(line)) else line)):
            raise UserError(
                f"{path} has the line {line[:60]!r}, which may be one hotword or several; write one on each line, "
                "and put one that has a comma in double quotes"
            )
    return phrases


def weighted_phrases(hotwords: Iterable[str], tokenizer: Tokenizer, normalizer: TextNormalizer) -> dict[str, float]:
    """Normalised. Of a phrase that is listed twice, the later weight counts."""
    weights, unspellable = {}, []
    for hotword in hotwords:
        match = _WEIGHTED.fullmatch(hotword)
        text, weight = (match[1], float(match[2].replace(",", "."))) if match else (hotword, 1.0)
        if not 0 < weight < math.inf:
            raise UserError(f"the hotword {hotword!r} must have a positive weight")
        if not (phrase := normalizer(text)):
            raise UserError(f"the hotword {hotword!r} is empty once it is normalised")
        if tokenizer.lacks_pieces_for(phrase):
            unspellable.append(hotword)
        weights[phrase] = weight
    if unspellable:
        others = f", nor can {len(unspellable) - 1} more ({', '.join(map(repr, unspellable[1:5]))})"
        raise UserError(
            f"the hotword {unspellable[0]!r} cannot be spelt by this model's tokenizer"
            f"{others * (len(unspellable) > 1)}; leave it out. A weight comes after a colon, as in 'new york :2'"
        )
    return weights


def read_language_model(source: str, tokenizer: Tokenizer, normalizer: TextNormalizer) -> NGrams:
    """From an ARPA file or from plain text, either of which may be gzipped."""
    path, name = user_path(source), f"decoding.lm={source}"
    if path.suffix.lower() in (".bin", ".binary", ".klm", ".trie", ".probing", ".fst"):
        raise UserError(f"{name} is a binary model, which cannot be read; give the ARPA file or the text it came from")
    with closing(TextFiles(None).lines(path)) as lines:
        head = []
        for _, line in itertools.islice(lines, _HEAD_LINES):
            if line.strip() == "\\data\\":
                return read_arpa(lines, name, tokenizer)
            head.append(line)
        if ".arpa" in path.name.lower().removesuffix(".gz")[-5:] or any(
            re.match(r"\\\d+-grams:", line) for line in head
        ):
            raise UserError(f"{name} is damaged: an ARPA file begins with \\data\\")
        if head and head[0].lstrip().startswith(('{"', '[{"')):
            raise UserError(f"{name} is JSON; give plain text, with one sentence on each line")
        return estimate_language_model(itertools.chain(head, (line for _, line in lines)), name, tokenizer, normalizer)


def estimate_language_model(
    texts: Iterable[str], name: str, tokenizer: Tokenizer, normalizer: TextNormalizer
) -> NGrams:
    """Its order gives a context of about seven characters, and of at least two tokens."""
    kept = left_out = 0

    def spellable() -> Iterator[tuple[str, list[int]]]:
        nonlocal kept, left_out
        for text in filter(None, map(normalizer, texts)):
            if tokenizer.lacks_pieces_for(text):
                left_out += 1
            else:
                kept += 1
                yield text, tokenizer.encode(text)

    sentences = spellable()
    if not (sample := list(itertools.islice(sentences, 1000))):
        raise UserError(f"{name} has no sentence that this model's tokenizer can spell")
    characters = sum(len(text) + 1 for text, _ in sample) / sum(len(tokens) for _, tokens in sample)
    order = 1 + max(min(round(_CONTEXT_CHARACTERS / characters), _CONTEXT_CHARACTERS), 2)
    ngrams = estimate((tokens for _, tokens in itertools.chain(sample, sentences)), len(tokenizer), order)
    if left_out:
        log.warning("%s: left out %d sentences that the tokenizer cannot spell.", name, left_out)
    log.info("Built a language model of order %d from %d sentences: %d n-grams.", order, kept, len(ngrams.units))
    return ngrams
