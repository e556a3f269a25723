"""Which encoding a text file has, by chardet."""

import re
from typing import IO

import chardet

_SAMPLE_BYTES, _CHUNK = 200_000, 1 << 16
_LONGEST_SEARCH = 1 << 30  # Of an unpacked file.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le"),
    *(f"cp{page}" for page in (*range(1250, 1259), 866, 874, 932, 949)),
    *("iso8859-2", "iso8859-5", "big5hkscs", "euc_jis_2004", "gb18030", "koi8-r", "koi8-u", "mac-roman"),
)


def telling_bytes(file: IO[bytes]) -> bytes:
    """The start of a file in wide characters or of a binary one. Of any other, the first cells that are not ASCII."""
    head = file.read(4096)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or head.count(0) > len(head) / 8:
        return head
    file.seek(0)
    sample = bytearray()
    while len(sample) < _SAMPLE_BYTES and file.tell() < _LONGEST_SEARCH and (chunk := file.read(_CHUNK)):
        chunk += file.readline(_CHUNK)
        if not chunk.isascii():
            sample += b"".join(cell + b"\n" for cell in re.split(rb'[\0\t\n\r",;]', chunk) if not cell.isascii())
    return bytes(sample)


def likeliest(sample: bytes) -> list[str]:
    """One encoding, or several that are about as likely and give other letters. None at all, if it is not text."""
    found = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_CANDIDATES, prefer_superset=True, compat_names=False
    )
    # The fewer letters there are to tell by, the further the likeliest must lead.
    margin = 1 + 1.1 / min(max(len(re.findall(rb"[\0\x80-\xff]", sample)), 1), 11)
    by_text: dict[str, str] = {}
    for guess in found:
        if guess["encoding"] and guess["confidence"] * margin >= found[0]["confidence"]:
            by_text.setdefault(sample.decode(guess["encoding"], "replace"), guess["encoding"])
    return list(by_text.values())


def is_utf8(sample: bytes) -> bool:
    return b"\0" not in sample and sample.decode(errors="ignore").encode() == sample
