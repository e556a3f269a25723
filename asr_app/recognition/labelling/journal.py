"""What has been labelled so far. Each rank appends to a file of its own, so ranks share nothing but a folder."""

import fcntl
import hashlib
import itertools
import json
import os
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from asr_app.errors import UserError
from asr_app.hardware.launchers import Rank
from asr_app.outputs import json_line
from asr_app.recognition.output.segments import Segment


@dataclass
class Entry:
    """One batch's work on one recording."""

    recording: str  # As `identity_of` gives it.
    segments: list[tuple[int, Segment]] = field(default_factory=list)  # Each with its channel.
    reached: tuple[int, int] = (0, 0)  # The channel, and the sample in it, before which all is done.
    is_last: bool = False
    error: str | None = None
    attempt: int = 0  # A job tries again what an earlier one could not read.
    channels: int = 1  # It is known by the last entry.

    @classmethod
    def from_line(cls, line: bytes) -> "Entry":
        entry = cls(**json.loads(line))
        entry.segments = [(channel, Segment(*fields)) for channel, fields in entry.segments]
        entry.reached = (entry.reached[0], entry.reached[1])
        return entry


def identity_of(audio: Path) -> str:
    """It changes with the file, which is then labelled again."""
    try:
        status = audio.stat()
    except OSError:
        return str(audio)
    return f"{audio} {status.st_size} {status.st_mtime_ns}"


class Journal(ExitStack):
    """All ranks' entries, as they stand when it is opened. It holds only their places, in 24 bytes each."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._files = [self.enter_context(path.open("rb")) for path in sorted(folder.glob("rank-*.log"))]
        places = array("q")
        for number, file in enumerate(self._files):
            offset = 0
            for line in _whole_lines(file):
                places.extend([_key(json.loads(line)["recording"]), number, offset])
                offset += len(line)
        table = np.frombuffer(places, dtype=np.int64).reshape(-1, 3)
        self._keys, self._numbers, self._offsets = np.ascontiguousarray(table[table[:, 0].argsort(kind="stable")].T)

    def entries(self, recording: str) -> list[Entry]:
        """In the order of the work, so that the last tells how it stands."""
        key, found = _key(recording), []
        for place in range(self._keys.searchsorted(key), self._keys.searchsorted(key, "right")):
            file = self._files[self._numbers[place]]
            file.seek(self._offsets[place])
            found.append(Entry.from_line(file.readline()))
        own = (entry for entry in found if entry.recording == recording)
        return sorted(own, key=lambda entry: (entry.attempt, entry.reached, entry.is_last))


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """A kill or a full disk may cut one short, and a machine that crashes may leave zeros."""
    return itertools.takewhile(lambda line: line.endswith(b"\n") and b"\0" not in line, file)


def _key(recording: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(recording), digest_size=8).digest(), signed=True)


@contextmanager
def appending(folder: Path, rank: int) -> Iterator[BinaryIO]:
    """The rank's own file, without any line that was cut short. The system drops its lock when the process dies."""
    with (folder / f"rank-{rank}.lock").open("a") as lock, (folder / f"rank-{rank}.log").open("a+b") as file:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(f"another process is labelling into {folder}; wait for it, or choose another out") from None
        os.utime(lock.fileno())
        file.seek(0)
        file.truncate(sum(map(len, _whole_lines(file))))
        yield file
        os.fsync(file.fileno())  # Other nodes must see it all.
    (folder / f"rank-{rank}.done").touch()


def is_last_rank(folder: Path, rank: Rank) -> bool:
    """Whether all are known to have finished since this one began, by the folder's own clock."""
    began = (folder / f"rank-{rank.number}.lock").stat().st_mtime_ns
    marks = [folder / f"rank-{number}.done" for number in range(rank.of)]
    return all(mark.exists() and mark.stat().st_mtime_ns >= began for mark in marks)


def append(file: BinaryIO, entries: list[Entry]) -> None:
    file.write("".join(json_line(asdict(entry)) for entry in entries).encode())
    file.flush()
