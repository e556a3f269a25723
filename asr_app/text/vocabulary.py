"""Which words a training set has, as checksums, for the error report."""

import zlib
from collections.abc import Iterable

import numpy as np

from asr_app.text.normalizer import TextNormalizer
from asr_app.text.spacing import units


def _checksum(word: str) -> int:
    return zlib.crc32(word.encode(errors="surrogatepass"))


def word_checksums(texts: Iterable[str]) -> np.ndarray:
    """Sorted int64, of normalised texts. In a script without spaces, a word is a character."""
    words: set[str] = set()
    for text in texts:
        words.update(units(text))
    return np.unique(np.fromiter(map(_checksum, words), dtype=np.int64))


def unseen_words(texts: Iterable[str], checksums: np.ndarray, normalizer: TextNormalizer) -> frozenset[str]:
    """The words of `texts` that are new even when written as in training. So a capital makes no word new."""
    seen = set(checksums.tolist())
    words = {word for text in texts for word in units(text)}
    return frozenset(word for word in words if not seen.issuperset(map(_checksum, units(normalizer(word)))))
