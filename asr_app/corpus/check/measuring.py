"""Decodes each audio file once, in parallel, to learn its true length and whether it is sound."""

import hashlib
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from asr_app.audio.files import AudioFile
from asr_app.audio.members import Member
from asr_app.corpus.check.cache import ENTRY, Cache, file_key
from asr_app.corpus.check.problems import ProblemKind
from asr_app.errors import UserError
from asr_app.hardware.workers import in_parallel
from asr_app.progress import ShowProgress

log = logging.getLogger(__name__)

_FILES_AT_ONCE = 2048
_DIGEST_STEP = 7  # Every so many samples tell two recordings apart, and hashing all would cost a tenth of the time.
_SAVE_SECONDS = 60  # So much work is lost to `kill -9`.

Stored = str | tuple[str, Member]  # A file, or a shard and the file within it.


@dataclass(frozen=True)
class Fault:
    kind: ProblemKind
    detail: str
    start: float = 0.0  # Segments outside these seconds are still sound.
    end: float = float("inf")


def measure_files(
    paths: Sequence[Stored], limits: Sequence[float], cache: Cache, show: ShowProgress
) -> tuple[np.ndarray, dict[int, Fault]]:
    """An `ENTRY` for each file, and the faults by place. A file is decoded no further than its limit in seconds."""
    entries, faults = np.zeros(len(paths), ENTRY), {}
    for first in range(0, len(paths), _FILES_AT_ONCE):
        last = min(first + _FILES_AT_ONCE, len(paths))
        keys = [file_key(path) if isinstance(path, str) else file_key(*path) for path in paths[first:last]]
        entries["key"][first:last] = np.array(keys, dtype=np.uint64)
        show("Finding audio", last, len(paths))
    sound = cache.fill(entries)
    for place in np.flatnonzero(entries["key"] == 0).tolist():
        faults[place] = Fault(
            ProblemKind.NO_AUDIO, f"{_audio(paths[place]).path} does not exist, or is in a folder that is closed to you"
        )
    waiting = np.flatnonzero(~sound & (entries["key"] != 0))
    if len(waiting) == 0:
        return entries, faults
    log.info("Decoding %s of %s audio files to check them.", f"{len(waiting):,}", f"{len(paths):,}")
    results = in_parallel(lambda at: measure(_audio(paths[waiting[at]]), limits[waiting[at]]), len(waiting))
    saved_at = time.monotonic()
    with _unwinding_on_sigterm(), closing(results):
        try:
            for done, (place, (values, fault)) in enumerate(zip(waiting.tolist(), results, strict=True), 1):
                entries[place] = (entries["key"][place], *values)
                sound[place] = fault is None
                if fault is not None:
                    faults[place] = fault
                if time.monotonic() - saved_at > _SAVE_SECONDS:
                    cache.save(entries[sound])
                    saved_at = time.monotonic()
                show("Checking audio", done, len(waiting))
        finally:  # An interrupted pass keeps its work.
            cache.save(entries[sound])
    return entries, faults


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Left to itself, that signal ends the process at once. A handler of the caller's stays."""

    def leave(number: int, _frame: Any) -> None:
        raise SystemExit(128 + number)

    free = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if free:
        signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if free:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _audio(stored: Stored) -> AudioFile:
    return AudioFile(stored) if isinstance(stored, str) else AudioFile(stored[0], member=stored[1])


def measure(audio: AudioFile, limit: float) -> tuple[tuple[Any, ...], Fault | None]:
    """The fields of the file's `ENTRY`, after its key."""
    digest = hashlib.sha1(usedforsecurity=False)
    frames, spoilt = 0, []
    nothing = (0.0, 0, 0, False, False)
    try:
        with audio.open() as file, closing(file.blocks()) as blocks:
            for block in blocks:
                if not np.isfinite(block).all():
                    spoilt += (frames + np.flatnonzero(~np.isfinite(block).all(1))[[0, -1]]).tolist()
                digest.update(block[-frames % _DIGEST_STEP :: _DIGEST_STEP].tobytes())
                frames += len(block)
                if frames > limit * file.rate:
                    break
    except (UserError, OSError) as error:
        return nothing, Fault(ProblemKind.UNDECODABLE, str(error))
    if frames == 0:
        return nothing, Fault(ProblemKind.UNDECODABLE, f"{audio.name} holds no samples")
    seconds = frames / file.rate
    fault = None
    if seconds > limit:
        fault = Fault(
            ProblemKind.OVER_LIMIT, f"{audio.name} is over the limit of {limit:,} s; cut it into shorter pieces"
        )
    elif file.truncated:
        fault = Fault(ProblemKind.TRUNCATED, f"{audio.name} is cut short after {seconds:.2f} s; copy it again")
    elif spoilt:
        start, end = spoilt[0] / file.rate, (spoilt[-1] + 1) / file.rate
        fault = Fault(ProblemKind.NOT_FINITE, f"{audio.name} holds NaN or infinity at {start:.2f} s", start, end)
    return (seconds, file.channels, int.from_bytes(digest.digest()[:8]), file.regular, file.lossless), fault
