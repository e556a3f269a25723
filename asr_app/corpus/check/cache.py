"""Remembers, in the user's cache folder, the audio files that were found sound and what shards hold."""

import gzip
import hashlib
import json
import logging
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from asr_app.paths import cache_folder

log = logging.getLogger(__name__)

# `key` changes with the file. `digest` is of its samples. Raise the version when a file's entry would differ.
ENTRY = np.dtype(
    [("key", "<u8"), ("seconds", "<f8"), ("channels", "<u4"), ("digest", "<u8"), ("regular", "?"), ("lossless", "?")]
)
_VERSION = 4


def hash64(text: str) -> int:
    """The same in every process, unlike `hash`."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


def file_key(path: str, member: object = "") -> int:
    """0 if there is no such file. The change time catches a rewrite that kept the size and modification time."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path would double the cost of a cached pass)
    except (OSError, ValueError):
        return 0
    return hash64(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}{member}")


def _store(path: Path, write: Callable[[Path], object]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write(Path(folder) / path.name)
            (Path(folder) / path.name).replace(path)
    except OSError as error:
        log.warning("The audio will be checked again next time: %s. Set XDG_CACHE_HOME to a folder of yours.", error)


def shard_index(shard: Path, part: str, build: Callable[[], list[Any]]) -> list[Any]:
    """What `build` gives for that part of a shard, which must be plain data. It is built again if the shard changes."""
    name = str(shard.absolute())
    path, key = cache_folder() / f"shard-{_VERSION}-{hash64(f'{name} {part}'):016x}.json.gz", file_key(name)
    with suppress(OSError, EOFError, ValueError, zlib.error):
        stored_key, index = json.loads(gzip.decompress(path.read_bytes()))
        if stored_key == key:
            return index
    index = build()
    _store(path, lambda new: new.write_bytes(gzip.compress(json.dumps([key, index]).encode(), 1)))
    return index


class Cache:
    """One file for each set of sources. It is replaced whole, so runs need no lock to share it."""

    def __init__(self, name: str) -> None:
        self._path = cache_folder() / f"audio-{_VERSION}-{hash64(name):016x}.npz"

    def fill(self, entries: np.ndarray) -> np.ndarray:
        """Completes the entries whose keys it knows, and returns a mask of them."""
        stored = self._load()
        if len(stored) == 0:
            return np.zeros(len(entries), dtype=bool)
        nearest = stored[np.searchsorted(stored["key"], entries["key"]).clip(max=len(stored) - 1)]
        known = nearest["key"] == entries["key"]
        entries[known] = nearest[known]
        return known

    def save(self, entries: np.ndarray) -> None:
        _store(self._path, lambda new: np.savez(new, entries=entries[np.argsort(entries["key"])]))

    def _load(self) -> np.ndarray:
        try:
            with self._path.open("rb") as file, np.load(file) as archive:
                return archive["entries"].astype(ENTRY)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, EOFError, KeyError, TypeError, ValueError, NotImplementedError, zipfile.BadZipFile):
            log.warning("The cache %s is damaged, so the audio is checked again.", self._path)
        return np.zeros(0, ENTRY)
