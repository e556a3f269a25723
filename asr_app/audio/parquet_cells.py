"""Recordings in a Parquet column. pyarrow reads nothing less than a row group, so the column is unpacked once."""

import hashlib
import logging
import mmap
import os
import struct
import tempfile
from pathlib import Path
from typing import BinaryIO, NamedTuple

from asr_app.audio.members import Bytes, Window
from asr_app.errors import UserError
from asr_app.paths import cache_folder

log = logging.getLogger(__name__)

_PLACE = struct.Struct("<qq")  # A row's start and size.
_ROWS_AT_ONCE = 8


class ParquetCell(NamedTuple):
    name: str
    column: str
    row: int

    def open(self, shard: BinaryIO) -> Bytes:
        with unpacked(Path(shard.name), self.column).open("rb") as file:
            start, size = _PLACE.unpack(os.pread(file.fileno(), _PLACE.size, _PLACE.size * self.row))
            return Window(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), start, size)


def cell_sizes(shard: Path, column: str, rows: int) -> list[int]:
    with unpacked(shard, column).open("rb") as file:
        return [size for _, size in _PLACE.iter_unpack(file.read(_PLACE.size * rows))]


def unpacked(shard: Path, column: str) -> Path:
    """A file in the cache with each row's place, and then their bytes. It is made again if it is stale or gone."""
    status = shard.stat()
    name = hashlib.sha256(os.fsencode(f"{shard.resolve()} {column}")).hexdigest()[:16]
    path = cache_folder() / "parquet" / f"{name}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    if path.exists():
        return path
    log.info("Unpacking the audio of %s (%.0f MB) into %s.", shard, status.st_size / 1e6, path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for stale in set(path.parent.glob(f"{name}-*")) - {path}:
            stale.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            _unpack(shard, column, Path(scratch, name))
            Path(scratch, name).replace(path)
    except OSError as error:
        if error.errno is None:  # pyarrow's own, about the shard.
            raise
        raise UserError(
            f"{shard} cannot be unpacked into {path.parent} ({error.strerror}); set XDG_CACHE_HOME to a folder with "
            "room for its audio"
        ) from None
    return path


def _unpack(shard: Path, column: str, target: Path) -> None:
    from pyarrow import parquet

    places = bytearray()
    with parquet.ParquetFile(shard, buffer_size=1 << 20, pre_buffer=False) as table, target.open("wb") as file:
        file.seek(_PLACE.size * table.metadata.num_rows)
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False):
            for cell in batch.column(0).to_pylist():
                data = cell["bytes"] if isinstance(cell, dict) else cell
                places += _PLACE.pack(file.tell(), file.write(data or b""))
        file.seek(0)
        file.write(places)
        file.flush()
        os.fsync(file.fileno())
