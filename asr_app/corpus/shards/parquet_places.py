"""Where the values of a Parquet column lie in the file, so that one can be read without its whole row group.

A page holds its values one after another, and often a hundred recordings. A place is trusted only if it gives what
pyarrow gave.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from asr_app.corpus.shards.parquet_pages import Block, blocks_of

_BETWEEN_VALUES = 1 << 17  # The most that may lie before a value: levels and lengths.

Place = tuple[int, ...]  # The fields of a `Stretch` or a `SnappyStretch`, after the name.


def find_places(file: BinaryIO, chunk: Any, values: Iterable[bytes | None]) -> Iterator[Place | None]:
    """Of each value of a column chunk, whose metadata is `chunk`. None where it has no place, and () for no value."""
    blocks, held = blocks_of(file, chunk), deque[Block]()
    window, searched, lost = bytearray(), 0, False
    known: dict[bytes, Place | None] = {}  # A dictionary page holds a repeated value once.
    for value in values:
        if not value or lost:
            yield None if value else ()
            continue
        with suppress(OSError, LookupError):  # What is in the window still counts.
            while len(window) < searched + len(value) + _BETWEEN_VALUES and (block := next(blocks, None)):
                held.append(block)
                window += block.unpacked
        digest = hashlib.sha1(value, usedforsecurity=False).digest()
        if (at := searched + 4 if window.startswith(value, searched + 4) else window.find(value, searched)) >= 0:
            while at >= len(held[0].unpacked):
                passed = len(held.popleft().unpacked)
                del window[:passed]
                at -= passed
            known[digest], searched = _place(held, at, len(value)), at + len(value)
        lost = digest not in known
        yield known.get(digest)


def _place(blocks: deque[Block], skip: int, length: int) -> Place | None:
    start, end, unpacked = blocks[0].start, blocks[0].start, 0
    for block in blocks:
        if block.start != end:  # No value spans two pages, so this is a likeness by chance.
            return None
        end, unpacked = end + block.size, unpacked + len(block.unpacked)
        if unpacked >= skip + length:
            break
    return (start, end - start, unpacked, skip, length) if blocks[0].is_packed else (start + skip, length)
