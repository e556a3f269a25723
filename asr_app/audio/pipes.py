"""Audio from a pipe, as soon as it arrives."""

import io
from collections.abc import Iterator

import av
import numpy as np

from asr_app.audio.decoding import OPTIONS
from asr_app.errors import UserError

_HEADERS = (b"RIFF", b"RF64", b"fLaC", b"OggS")
_AT_ONCE = {"probesize": "32", "analyzeduration": "1", "max_size": "1024"}  # FFmpeg would first gather seconds of it.


class _Arriving:
    """Gives what has come, where a file's `read` would wait for the whole count. It cannot be sought."""

    def __init__(self, pipe: io.BufferedIOBase) -> None:
        self._pipe, self.head = pipe, pipe.read(4)

    def read(self, count: int) -> bytes:
        given, self.head = self.head[:count], self.head[count:]
        return given or self._pipe.read1(count)


def piped_blocks(pipe: io.BufferedIOBase, raw_rate: int | None) -> Iterator[tuple[np.ndarray, int]]:
    """(channels, frames) fp32, and the rate. With `raw_rate`, audio with no header is mono, 16-bit little-endian."""
    source = _Arriving(pipe)
    if not source.head:
        raise UserError("standard input is empty")
    if raw_rate is not None and source.head not in _HEADERS:
        odd = b""
        while received := source.read(1 << 16):
            odd += received
            whole = len(odd) // 2 * 2
            yield np.frombuffer(odd[:whole], "<i2")[None] / np.float32(32768), raw_rate
            odd = odd[whole:]
        return
    try:
        with av.open(source, "r", container_options=OPTIONS | _AT_ONCE, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise UserError("standard input holds no sound")
            converter = av.AudioResampler("fltp")
            for frame in container.decode(audio=0):
                yield from ((each.to_ndarray(), each.sample_rate) for each in converter.resample(frame))
    except (av.FFmpegError, ValueError) as error:
        raise UserError(
            f"standard input cannot be decoded ({getattr(error, 'strerror', error)}). For 16-bit mono samples with no "
            "header, give their rate, as in sample_rate=16000"
        ) from None
