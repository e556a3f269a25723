"""Which encoding a text file has, by chardet."""

import re
from collections.abc import Iterable, Iterator
from typing import IO

import chardet

_SAMPLE_BYTES, _CHUNK = 200_000, 1 << 16
_LONGEST_SEARCH = 1 << 32  # Of an unpacked file.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le"),
    *(f"cp{page}" for page in (*range(1250, 1259), 866, 874, 932, 949)),
    *(f"iso8859-{part}" for part in (2, 5, 6, 7, 15)),
    *("big5hkscs", "euc_jis_2004", "gb18030", "koi8-r", "koi8-u", "mac-roman"),
)
# A few accents fit many code pages about as well. The commonest then wins, unless it fits far worse than the best.
_WESTERN, _WEAK, _FAR_WORSE = "cp1252", 0.1, 0.46
_WESTERN_UTF8 = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")


def telling_bytes(file: IO[bytes]) -> bytes:
    """The start of a file in wide characters or of a binary one. Of any other, the first lines that are not ASCII."""
    head = file.read(4096)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or head.count(0) > len(head) / 8:
        return head
    file.seek(0)
    sample = bytearray()
    for chunk in _chunks(file):
        if not chunk.isascii():
            sample += b"".join(line for line in chunk.splitlines(keepends=True) if not line.isascii())
        if len(sample) >= _SAMPLE_BYTES:
            break
    return bytes(sample)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Of whole lines, as far as they are not endless."""
    while (chunk := file.read(_CHUNK)) and file.tell() < _LONGEST_SEARCH:
        yield chunk + file.readline(_CHUNK)


def detect(sample: bytes) -> list[str]:
    """The likeliest, and any that are as likely and give other letters. None at all, if it is not text."""
    found = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_CANDIDATES, prefer_superset=True, compat_names=False
    )
    best = found[0]["confidence"]
    western = any(other["encoding"] == _WESTERN and other["confidence"] > _FAR_WORSE * best for other in found)
    if western and best < _WEAK:
        return [_WESTERN]
    tied = [name for other in found if other["confidence"] == best and (name := other["encoding"])]
    return list({sample.decode(name, "replace"): name for name in reversed(tied)}.values())[::-1]


def is_partly_utf8(sample: bytes, encoding: str) -> bool:
    """Western lines in UTF-8, which a code page would turn into other letters without a fault."""
    lines = (line for line in sample.splitlines() if _WESTERN_UTF8.search(line))
    return encoding.startswith(("cp125", "iso", "mac")) and any(map(is_utf8, lines))


def is_utf8(sample: bytes) -> bool:
    return sample.decode(errors="ignore").encode() == sample


def legacy_only(samples: Iterable[bytes]) -> bytes:
    return b"\n".join(sample for sample in samples if b"\0" not in sample and not is_utf8(sample))
