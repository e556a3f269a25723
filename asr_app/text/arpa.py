"""Reads an ARPA file whose units are a tokenizer's pieces."""

import logging
import math
import re
from array import array
from collections.abc import Callable

import numpy as np

from asr_app.errors import UserError
from asr_app.progress import ShowProgress, quietly
from asr_app.text.lines import Lines
from asr_app.text.ngrams import END, NEVER, NGrams
from asr_app.text.tokenizer import WORD_MARKER, Tokenizer

log = logging.getLogger(__name__)

MAX_NGRAMS = 50_000_000
_NEMO_OFFSET = 100  # NeMo writes a token as the character of its id plus this.
_SPACES = ("|", "<space>", "<sp>", "_")  # What other toolkits call a lone word marker.
_UNKNOWN_LOG10 = -100.0  # KenLM's, for a file with no <unk>.
_COUNT, _SECTION = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)"), re.compile(r"\\(\d+)-grams:")
_REMEDY = "Give decoding.lm the plain text, one sentence a line, and a model of the right pieces is built from that"
_FIELDS = re.compile(r"[^ \t]+")  # Other white space, such as the ideographic one, may be a unit.


def read_arpa(lines: Lines, name: str, tokenizer: Tokenizer, show: ShowProgress = quietly) -> NGrams:
    """`lines` are numbered, and start after `\\data\\`. Units that the tokenizer lacks are left out."""
    counts = []
    number, line = _next(lines, name)
    while match := _COUNT.fullmatch(line.strip()):
        counts.append(int(match[2]))
        number, line = _next(lines, name)
    if not counts or not counts[0]:
        raise _damaged(name, number, "its header counts no n-grams")
    if sum(counts) > MAX_NGRAMS:
        raise UserError(f"{name} has {sum(counts):,} n-grams, which is over the limit of {MAX_NGRAMS:,}; prune it")
    words: dict[str, int] = {}
    keys: list[np.ndarray] = []
    columns: list[tuple[np.ndarray, np.ndarray]] = []
    for order, count in enumerate(counts, 1):
        if not ((match := _SECTION.fullmatch(line.strip())) and int(match[1]) == order):
            raise _damaged(name, number, f"\\{order}-grams: should come here, by the header's counts")
        grams, values = _section(lines, name, order, count, words, show)
        if order == 1:
            units, token_units, values = _unigrams(list(words), values, name, tokenizer)
            width = len(values)
            grams = np.arange(width)[:, None]
        else:
            grams = units[grams]
            usable = (grams >= 0).all(1)
            grams, values = grams[usable], values[usable]
        found = _keys(grams, keys, width, name)
        ranks = np.argsort(found)
        keys.append(found[ranks])
        if (np.diff(keys[-1]) == 0).any():
            raise _damaged(name, number, f"one of its {order}-grams is listed twice")
        columns.append(tuple(np.maximum(values[ranks] * math.log(10), 2 * NEVER).astype(np.float32).T))
        number, line = _next(lines, name)
    if line.strip() != "\\end\\":
        raise _damaged(name, number, "\\end\\ should come here, by the header's counts")
    whole = np.concatenate(keys)
    log_probs, backoffs = map(np.concatenate, zip(*columns, strict=True))
    return NGrams((whole // width).astype(np.int32), (whole % width).astype(np.int32), log_probs, backoffs, token_units)


def _section(
    lines: Lines, name: str, order: int, count: int, words: dict[str, int], show: ShowProgress
) -> tuple[np.ndarray, np.ndarray]:
    """Its (count, order) word numbers, and (count, 2) log-probabilities and back-offs. Unigrams fill `words`."""
    grams, values = array("i"), array("f")
    for done in range(count):
        if done % 10_000 == 0:
            show(f"Reading {order}-grams", done, count)
        number, line = _next(lines, name)
        fields = _FIELDS.findall(line)
        try:
            log_prob = float(fields[0])
            backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
            if not (order < len(fields) <= order + 2 and log_prob <= 0 and backoff < math.inf):
                raise ValueError
            if order == 1 and words.setdefault(fields[1], len(grams)) != len(grams):
                raise _damaged(name, number, f"the unigram {fields[1]!r} is listed twice")
            grams.extend([words[word] for word in fields[1 : order + 1]])
        except KeyError as word:
            raise _damaged(name, number, f"{word} is not among its unigrams") from None
        except ValueError as error:
            if isinstance(error, UserError):
                raise
            expected = f"one of the header's {count:,} {order}-grams, after a log-probability of at most 0"
            raise _damaged(name, number, f"{line[:60]!r} is not {expected}") from None
        values.extend((log_prob, backoff))
    return np.frombuffer(grams, np.int32).reshape(-1, order), np.frombuffer(values, np.float32).reshape(-1, 2)


def _unigrams(
    words: list[str], values: np.ndarray, name: str, tokenizer: Tokenizer
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each word's unit or -1, each token's unit, and each unit's values."""
    size = len(tokenizer)
    marks = {"</s>": END, "<s>": size, "<unk>": size + 1, "<UNK>": size + 1}
    if not {"<s>", "</s>"} <= {*words}:
        raise UserError(f"{name} is damaged: its unigrams lack <s> or </s>")
    pieces = {piece: token for token, piece in enumerate(tokenizer.pieces()) if token != END and piece not in marks}
    if WORD_MARKER in pieces and WORD_MARKER not in words:
        pieces = dict.fromkeys([word for word in words if word.lower() in _SPACES][:1], pieces[WORD_MARKER]) | pieces
    # A tokenizer of whole words marks each. A file all in capitals, as LibriSpeech's are, suits one that has none.
    prefix = WORD_MARKER if all(piece.startswith(WORD_MARKER) for piece in pieces) else ""
    plain = [word for word in words if word not in marks and word.lower() not in _SPACES]
    if all(len(word) == 1 and 0 <= ord(word) - _NEMO_OFFSET < size for word in plain):
        raise UserError(f"{name} is over token ids, as NeMo writes them, of an unknown tokenizer. {_REMEDY}")
    has_one_case = "".join(plain).isupper() or "".join(plain).islower()
    spellings: list[Callable[[str], str]] = [str, str.swapcase] if has_one_case else [str]
    readings = (
        [
            marks.get(word, pieces.get(word, pieces.get(spelt(word), pieces.get(prefix + spelt(word), -1))))
            for word in words
        ]
        for spelt in spellings
    )
    units = np.array(min(readings, key=lambda reading: reading.count(-1)), dtype=np.int32)
    strangers = [word for word, unit in zip(words, units, strict=True) if unit < 0]
    longer = [word for word in strangers if len(word) > 1 and not re.fullmatch(r"<.*>|\[.*\]", word)]
    if len(strangers) >= len(plain) or (not prefix and len(longer) > len(plain) / 10):
        raise UserError(
            f"{name} is a model of words, or of another tokenizer's pieces: {len(strangers):,} of its {len(words):,} "
            f"units, such as {', '.join((longer or strangers)[:3])}, are no pieces of this model. {_REMEDY}"
        )
    if strangers:
        log.info("%d units of %s, such as %s, are no pieces of this model.", len(strangers), name, strangers[0])
    known = {*units.tolist()}
    lacking = [piece for piece, token in pieces.items() if token not in known]
    if all(piece in lacking for piece in pieces if WORD_MARKER in piece):
        raise UserError(f"{name} has no unit for the space between words, such as {WORD_MARKER} or |. {_REMEDY}")
    if not prefix and all(len(word) == 1 for word in plain) and 2 * sum(len(piece) > 1 for piece in pieces) > size:
        raise UserError(f"{name} is a model of single characters, and this model writes longer pieces. {_REMEDY}")
    if lacking:
        effect = "score as its <unk>" if size + 1 in known else "will never be written, as it has no <unk>"
        log.warning("%s lacks %d pieces, such as %s, which %s.", name, len(lacking), " ".join(lacking[:8]), effect)
    table = np.array([[_UNKNOWN_LOG10, 0.0]] * (size + 2), dtype=np.float32)
    table[units[units >= 0]] = values[units >= 0]
    return units, np.where(np.isin(np.arange(size), units), np.arange(size), size + 1).astype(np.int32), table


def _keys(grams: np.ndarray, shorter: list[np.ndarray], width: int, name: str) -> np.ndarray:
    """context * width + last unit, where a context is found among the sorted keys of each shorter order."""
    keys, first = grams[:, 0].astype(np.int64), 1
    for column, known in enumerate(shorter, 1):
        places = np.searchsorted(known, keys)
        if (np.append(known, -1)[places] != keys).any():
            raise UserError(
                f"{name} is damaged: a {grams.shape[1]}-gram begins with a {column}-gram that is not listed"
            )
        keys, first = (places + first) * width + grams[:, column], first + len(known)
    return keys


def _next(lines: Lines, name: str) -> tuple[int, str]:
    if (numbered := next(lines, None)) is None:
        raise UserError(f"{name} is cut short: it ends before \\end\\. Copy or write the file again")
    return numbered


def _damaged(name: str, number: int, cause: str) -> UserError:
    return UserError(f"{name} is damaged at line {number}: {cause}")
