"""Audio from a pipe, as soon as it arrives."""

import io
import math
import re
from collections import deque
from collections.abc import Iterator

import av
import numpy as np

from asr_app.audio.decoding import OPTIONS
from asr_app.errors import UserError

_HEADERS = (b"RIFF", b"RIFX", b"RF64", b"fLaC", b"OggS", b"ID3", b".snd", b"FORM", b"caff", b"NIST", b"\x1aE\xdf\xa3")
_TO_THE_END = {"ignore_length": "1"}  # A WAV's header was written before its sound was known.
_AT_ONCE = {"probesize": "32", "analyzeduration": "1", "max_size": "1024"}  # FFmpeg would first gather seconds of it.
_CHUNK = re.compile(rb"[A-Za-z_][\w ]{3}...\0", re.DOTALL)  # A name, and a size below 16 MB.
_READ_BYTES = 1 << 16


class _Arriving:
    """One file of the pipe. It gives what has come, where a file's `read` would wait for the whole count."""

    def __init__(self, pipe: io.BufferedIOBase, head: bytes) -> None:
        self._pipe, self._held = pipe, head
        self._parts = self._of_a_wav() if head.startswith(b"RIFF") else self._next()
        self.following = b""  # The head of the next file.

    def read(self, count: int) -> bytes:
        held = self._held or next(self._parts, b"")
        self._held = held[count:]
        return held[:count]

    def _next(self, count: float = math.inf) -> Iterator[bytes]:
        while count and (received := self._pipe.read1(int(min(count, _READ_BYTES)))):
            count -= len(received)
            yield received

    def _of_a_wav(self) -> Iterator[bytes]:
        """After the samples that its header counts there may be more of them, or tags, or another WAV."""
        yield from self._next(4)
        head = b""
        while not head.startswith(b"data") and (head := self._pipe.read(8)):
            yield head
            yield from self._next(_padded_size(head))
        while (head := self._pipe.read(8)) and not head.startswith(b"RIFF"):
            is_chunk = _CHUNK.match(head)
            rest = self._next(_padded_size(head) if is_chunk else math.inf)
            if is_chunk or head.startswith((b"ID3", b"TAG", b"APETAGEX")):
                deque(rest, maxlen=0)
            else:
                yield head
                yield from rest
        self.following = head


def _padded_size(chunk: bytes) -> int:
    return (int.from_bytes(chunk[4:], "little") + 1) // 2 * 2


def piped_blocks(pipe: io.BufferedIOBase, raw_rate: int | None) -> Iterator[tuple[np.ndarray, int]]:
    """(channels, frames) fp32, and the rate. With `raw_rate`, audio with no header is mono, 16-bit little-endian."""
    if not (head := pipe.read(8)):
        raise UserError("standard input is empty")
    if raw_rate is not None and not head.startswith(_HEADERS):
        source, odd = _Arriving(pipe, head), b""
        while received := source.read(_READ_BYTES):
            odd += received
            whole = len(odd) // 2 * 2
            yield np.frombuffer(odd[:whole], "<i2")[None] / np.float32(32768), raw_rate
            odd = odd[whole:]
        return
    while head:
        yield from _decoded(source := _Arriving(pipe, head))
        head = source.following


def _decoded(source: _Arriving) -> Iterator[tuple[np.ndarray, int]]:
    advice = ". For 16-bit mono samples with no header, give their rate, as in sample_rate=16000"
    try:
        with av.open(
            source, "r", container_options=OPTIONS | _AT_ONCE | _TO_THE_END, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise UserError("standard input holds no sound")
            converter = av.AudioResampler("fltp")
            for frame in container.decode(audio=0):
                advice = "; it is damaged, or cut short"
                yield from ((each.to_ndarray(), each.sample_rate) for each in converter.resample(frame))
    except (av.FFmpegError, ValueError) as error:
        raise UserError(f"standard input cannot be decoded ({getattr(error, 'strerror', error)}){advice}") from None
