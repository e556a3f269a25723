"""A language model from what `decoding.lm` names: an ARPA file, or plain text."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing

from asr_app.errors import UserError
from asr_app.paths import user_path
from asr_app.progress import LoggedProgress, ShowProgress
from asr_app.text.arpa import read_arpa
from asr_app.text.lines import TextFiles, unpacked_size
from asr_app.text.ngrams import NGrams, estimate
from asr_app.text.scoring_rules import Rules
from asr_app.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 128_000_000
_HEAD_LINES = 50  # Tools write a few lines of comment before \data\.
_CONTEXT_CHARACTERS = 7


def read_language_model(
    source: str, tokenizer: Tokenizer, normalizer: Rules, show: ShowProgress | None = None
) -> NGrams:
    """Either kind of file may be gzipped. Without `show`, progress goes to the log."""
    path, name, show = user_path(source), f"decoding.lm={source}", show or LoggedProgress()
    if path.suffix.lower() in (".bin", ".binary", ".klm", ".trie", ".probing", ".fst", ".nemo"):
        raise UserError(f"{name} is a binary model, which cannot be read; give the ARPA file or the text it came from")
    with closing(TextFiles(None).lines(path)) as lines:
        head = []
        for _, line in itertools.islice(lines, _HEAD_LINES):
            if line.strip() == "\\data\\":
                return read_arpa(lines, name, tokenizer, show)
            head.append(line)
        if re.search(r"(?i)\.arpa(\.gz)?$", path.name) or any(re.match(r"\\\d+-grams:", line) for line in head):
            raise UserError(f"{name} is damaged: an ARPA file begins with \\data\\")
        if head and head[0].lstrip().startswith(('{"', '[{"')):
            raise UserError(f"{name} is JSON; give plain text, with one sentence on each line")
        size = unpacked_size(path, MAX_TEXT_BYTES)
        if size > MAX_TEXT_BYTES:
            raise UserError(
                f"{name} is over the limit of {MAX_TEXT_BYTES // 10**6} MB of text; give the part that is most like "
                "your speech, or a pruned ARPA file"
            )
        texts = itertools.chain(head, (line for _, line in lines))
        return estimate_language_model(_counted(texts, size, show), name, tokenizer, normalizer, show)


def _counted(texts: Iterable[str], size: int, show: ShowProgress) -> Iterator[str]:
    done = 0
    for number, text in enumerate(texts):
        done += len(text.encode()) + 1
        if number % 1000 == 0:
            show("Reading the language model's text", min(done, size), size)
        yield text


def estimate_language_model(
    texts: Iterable[str], name: str, tokenizer: Tokenizer, normalizer: Rules, show: ShowProgress | None = None
) -> NGrams:
    """Its order gives a context of about seven characters, and of at least two tokens."""
    kept = left_out = 0

    def spellable() -> Iterator[tuple[str, list[int]]]:
        nonlocal kept, left_out
        for text in filter(None, map(normalizer, texts)):
            tokens = tokenizer.encode(text)
            if tokenizer.unknown_id in tokens:
                left_out += 1
            else:
                kept += 1
                yield text, tokens

    sentences = spellable()
    sample = list(itertools.islice(sentences, 1000))
    if not sample:
        raise UserError(f"{name} has no sentence that this model's tokenizer can spell")
    characters = sum(len(text) + 1 for text, _ in sample) / sum(len(tokens) for _, tokens in sample)
    order = 1 + max(min(round(_CONTEXT_CHARACTERS / characters), _CONTEXT_CHARACTERS), 2)
    encoded = (tokens for _, tokens in itertools.chain(sample, sentences))
    ngrams = estimate(encoded, len(tokenizer), order, show=show or LoggedProgress())
    if left_out:
        log.warning("%s: left out %d sentences that the tokenizer cannot spell.", name, left_out)
    log.info("Built a language model of order %d from %d sentences: %d n-grams.", order, kept, len(ngrams.units))
    return ngrams
