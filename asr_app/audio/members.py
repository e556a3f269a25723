"""Audio files that lie within a larger file: a tar or a Parquet shard."""

import mmap
import os
from typing import IO, BinaryIO, NamedTuple, Protocol


class Window:
    """Some of a file's bytes, as a file. It has no name, so a format is known only by content."""

    def __init__(self, file: "Bytes", start: int, size: int) -> None:
        self.size = size
        self._file, self._start = file, start
        self._place = 0

    def read_at(self, place: int, count: int) -> bytes:
        self._file.seek(self._start + place)
        return self._file.read(max(min(count, self.size - place), 0))

    def read(self, count: int) -> bytes:
        data = self.read_at(self._place, count)
        self._place += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        place = offset + (0, self._place, self.size)[whence] if whence <= os.SEEK_END else -1
        if place < 0:
            return -1  # FFmpeg tries places, and takes this for a refusal.
        self._place = place
        return place

    def tell(self) -> int:
        return self._place


Bytes = IO[bytes] | Window | mmap.mmap


def whole(file: Bytes) -> Window:
    file.seek(0, os.SEEK_END)
    return Window(file, 0, file.tell())


class Member(Protocol):
    @property
    def name(self) -> str: ...

    def open(self, shard: BinaryIO) -> Bytes: ...


class Stretch(NamedTuple):
    """Bytes that are stored as they are."""

    name: str
    start: int
    size: int

    def open(self, shard: BinaryIO) -> Bytes:
        return Window(shard, self.start, self.size)
