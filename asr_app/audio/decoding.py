"""From an audio file's bytes to samples, by FFmpeg."""

import logging
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from typing import Any

import av
import numpy as np

from asr_app.audio.joins import another_kind_after, parts_of
from asr_app.audio.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from asr_app.audio.members import Bytes, Window, whole
from asr_app.audio.truncation import Decoded, has_further_samples, is_truncated
from asr_app.errors import UserError

log = logging.getLogger(__name__)

OPTIONS = {
    # Containers that hold their own sound. Playlists are not among them, and no protocol could open what one names.
    "format_whitelist": "wav,w64,aiff,au,caf,nistsphere,ircam,voc,sox,flac,shn,wv,ape,tta,mp3,aac,ogg,amr,gsm,ac3,eac3,"
    "dss,mov,matroska,asf,avi,flv,mpeg,mpegts",
    "protocol_whitelist": "none",
    "max_probe_packets": "1",  # Or else a WAV file's samples are searched for other formats, which takes 6 ms.
    "max_size": "16384",  # Of a WAV file's packets.
}
# Of each sample format: its type, its value in silence, and its full scale.
_SAMPLES = {
    "u8": (np.uint8, 128, 2**7),
    "s16": (np.int16, 0, 2**15),
    "s32": (np.int32, 0, 2**31),
    "s64": (np.int64, 0, 2**63),
    "flt": (np.float32, 0, 1),
    "dbl": (np.float64, 0, 1),
}
_BLOCK_SAMPLES = 1 << 19
_FURTHER_BYTES = 1 << 14
_RUN_UP_SECONDS = 1.0  # A lossy frame depends on those before it.
_CLOCK_SECONDS = 0.05  # How far a frame's timestamp may lie from its true place, in a file that can be sought.
_TAGS_BETWEEN_FRAMES = ("mp3", "aac")  # So what cannot be decoded there need not be lost sound.


class Decoder:
    """Reads a file once. Errors become `UserError`s that name it.

    A file is `regular` if it is not joined from others, and its timestamps count its samples. Only decoding all of it
    can tell. Give `regular` where that is known: its start can then be skipped.
    """

    rate: int  # These two are the first frame's, to which any others are converted.
    channels: int

    def __init__(self, file: Bytes, name: object, regular: bool = False) -> None:
        self.name = name
        self._file = whole(file)
        self._seeks = regular
        self.regular = self.lossless = True
        self.truncated = False

    def blocks(self, offset: float = 0.0) -> Generator[np.ndarray, None, None]:
        """(frames, channels) fp32 from `offset` seconds on. The header's length may be wrong, so it sizes nothing."""
        self._skip = 0
        try:
            frames = self._joined_frames(offset)
            for index, (shape, run) in enumerate(groupby(frames, _shape)):
                if index == 0:
                    layout = self._begin(*shape[1:], offset)
                if shape[1:] != (self.rate, self.channels):
                    self.regular = False
                    shape = ("fltp", self.rate, self.channels)
                    run = self._converted(run, layout)
                for block in _blocks(run, shape[0], self.channels):
                    skipped = min(max(self._skip, 0), len(block))
                    self._skip -= skipped
                    if skipped < len(block):
                        yield block[skipped:]
        except (av.FFmpegError, OSError) as error:
            raise UserError(f"{self.name} {_diagnosis(self._file.read_at(0, 1024), error)}") from None

    def _begin(self, rate: int, channels: int, offset: float) -> str:
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
            raise UserError(f"{self.name} claims {rate} samples a second, so its header is damaged")
        self.rate, self.channels = rate, channels
        self._skip += round(offset * rate)
        return {1: "mono", 2: "stereo"}.get(channels, f"{channels}c")

    def _converted(self, frames: Iterable[av.AudioFrame], layout: str) -> Iterator[av.AudioFrame]:
        resampler = av.AudioResampler("fltp", layout, self.rate)
        for frame in frames:
            frame.pts = None
            yield from resampler.resample(frame)
        yield from resampler.resample(None)

    @contextmanager
    def _opened(self, part: Window) -> Iterator[tuple[Any, Any]]:
        with av.open(part, "r", container_options=OPTIONS, metadata_errors="ignore") as container:
            if not (tracks := [track for track in container.streams.audio if track.codec_context is not None]):
                raise UserError(f"{self.name} cannot be decoded: it holds no sound in a known codec")
            if len(tracks) > 1 and not self._seeks:
                log.warning("%s has %d sound tracks, and only the first is read.", self.name, len(tracks))
            tracks[0].codec_context.thread_count = 1
            yield container, tracks[0]

    def _joined_frames(self, offset: float) -> Iterator[av.AudioFrame]:
        parts = [self._file] if self._seeks else parts_of(self._file)
        self.regular = len(parts) == 1
        while parts:
            part = parts.pop(0)
            rest = yield from self._frames(part, offset)
            if rest is not None:
                self.regular = False
                parts = [*parts_of(rest), *parts]

    def _frames(self, part: Window, offset: float) -> Generator[av.AudioFrame, None, Window | None]:
        """Returns any file of another kind that follows."""
        with self._opened(part) as (container, track):
            self.lossless &= track.codec_context.name.startswith(("pcm_", "flac"))
            stated = _stated_seconds(container, track)
            found = Decoded(container.format.name.partition(",")[0], stated, track.codec_context.channels)
            frames = self._decoded(container, track, found)
            if self._seeks and offset > 2 * _RUN_UP_SECONDS and (first := next(frames, None)) is not None:
                origin = first.time or 0.0
                container.seek(int((origin + offset - _RUN_UP_SECONDS) / track.time_base), stream=track)
                frames = self._placed(self._decoded(container, track, found), origin, offset)
            yield from frames
            if self._seeks:
                return None
            self.truncated |= is_truncated(part, found)
            rest = another_kind_after(part, found.last_byte, found.format == "mp3")
            if rest is not None and _holds_sound(rest):
                return rest
            if has_further_samples(part, found):
                if not track.codec_context.name.startswith("pcm_"):
                    raise UserError(
                        f"{self.name} goes on past the length in its header; mend it with sox --ignore-length"
                    )
                self.regular = False
                yield from _further_frames(part, found.end_byte, track.codec_context)
        return None

    def _placed(self, frames: Iterator[av.AudioFrame], origin: float, offset: float) -> Iterator[av.AudioFrame]:
        """Works out where a seek has landed. Vorbis stamps some frames late, so the earliest estimate counts."""
        run_up, estimates, count = [], [], 0
        for frame in frames:
            run_up.append(frame)
            estimates.append(round(((frame.time or 0.0) - origin) * frame.sample_rate) - count)
            count += frame.samples
            if estimates[0] + count >= offset * frame.sample_rate:
                break
        self._skip -= min(estimates, default=0)
        return chain(run_up, frames)

    def _decoded(self, container: Any, track: Any, found: Decoded) -> Iterator[av.AudioFrame]:
        origin, full, unbroken = None, 0, True
        for packet in container.demux(track):
            if unbroken and (place := packet.pos or 0) > 0:
                found.first_byte, found.last_byte = found.first_byte or place, place
                found.end_byte = place + packet.size
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                found.ends_badly, unbroken = True, False
                continue
            for frame in frames:
                if found.ends_badly and found.format not in _TAGS_BETWEEN_FRAMES:
                    raise UserError(f"{self.name} is damaged after {found.seconds:.2f} s; copy it again")
                time, samples = frame.time, frame.samples
                if origin is None:
                    origin, full = time or 0.0, samples
                self.regular &= time is not None and abs(time - origin - found.seconds) < _CLOCK_SECONDS
                self.regular &= not found.ends_badly
                found.frames += 1
                found.seconds += samples / frame.sample_rate
                found.ends_in_a_full_frame = found.frames > 1 and samples == full
                yield frame


def _further_frames(file: Window, start: int, codec: Any) -> Iterator[av.AudioFrame]:
    """Decodes the bytes that the container did not count as samples."""
    codec.flush_buffers()
    bits = re.search(r"\d+", codec.name)  # As in pcm_s24le. A-law and mu-law have 8.
    block = codec.channels * (int(bits[0]) // 8 if bits else 1)
    size = block * max(_FURTHER_BYTES // block, 1)
    for place in range(start, file.size - block + 1, size):
        data = file.read_at(place, size)
        yield from codec.decode(av.Packet(data[: len(data) - len(data) % block]))


def _holds_sound(file: Window) -> bool:
    try:
        return next(Decoder(file, "", regular=True).blocks(), None) is not None
    except UserError:
        return False


def _stated_seconds(container: Any, track: Any) -> float | None:
    if track.duration:
        return float(track.duration * track.time_base)
    return container.duration / av.time_base if container.duration and len(container.streams) == 1 else None


def _shape(frame: av.AudioFrame) -> tuple[str, int, int]:
    return frame.format.name, frame.sample_rate, frame.layout.nb_channels


def _blocks(frames: Iterable[av.AudioFrame], format: str, channels: int) -> Iterator[np.ndarray]:
    """Converting many frames at once costs far less than each frame's `to_ndarray`."""
    kind, silence, scale = _SAMPLES[format.removesuffix("p")]
    width = 1 if format.endswith("p") else channels  # Of a plane.

    def converted(held: list[list[np.ndarray]]) -> np.ndarray:
        planes = [np.concatenate(plane, dtype=np.float32) for plane in zip(*held, strict=True)]
        block = planes[0].reshape(-1, channels) if len(planes) == 1 else np.stack(planes, 1)
        if silence:
            block -= silence
        return block if scale == 1 else np.multiply(block, 1 / scale, out=block)

    held, count, size = [], 0, _BLOCK_SAMPLES // 16  # A short segment needs only the first few blocks, so they grow.
    for frame in frames:
        held.append([np.frombuffer(plane, kind, frame.samples * width) for plane in frame.planes])  # type: ignore[call-overload]
        count += frame.samples * channels
        if count >= size:
            yield converted(held)
            held, count, size = [], 0, min(size + size // 2, _BLOCK_SAMPLES)
    if held:
        yield converted(held)


def _diagnosis(head: bytes, error: av.FFmpegError | OSError) -> str:
    if not head:
        return "is empty"
    if head.startswith(b"NIST_1A") and b"shorten" in head:
        return "is compressed with a kind of shorten that is not read; unpack it with `sph2pipe -f wav`"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; run `git lfs pull`"
    if head.lstrip(b"\xef\xbb\xbf \r\n").lower().startswith((b"#extm3u", b"ffconcat", b"[playlist]", b"<?xml", b"v=0")):
        return "is a playlist or a list of other files, and those are never opened; give the recordings themselves"
    return f"cannot be decoded: it is damaged, or not in a known audio format ({error.strerror or error})"
