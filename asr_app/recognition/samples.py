"""A caller's files and arrays, as blocks of checked samples."""

import inspect
import io
import itertools
import numbers
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import IO, cast

import numpy as np
import torch
from torch import Tensor

from asr_app.audio.channels import Downmix
from asr_app.audio.decoding import Decoder
from asr_app.audio.files import AudioFile
from asr_app.audio.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from asr_app.audio.resampling import Resampler
from asr_app.errors import UserError
from asr_app.paths import user_path

Samples = np.ndarray | Tensor
Encoded = bytes | bytearray | memoryview
Source = str | os.PathLike[str] | Encoded | IO[bytes] | Samples
Mix = Callable[[np.ndarray], np.ndarray]  # (frames, channels) -> (frames,)

_BLOCK = 1 << 20
_MOST_BYTES_HELD = 1 << 26  # A longer upload waits on the disk.
_MOST_CHANNELS = 2  # More rows are likelier to be a batch.
_HIGHEST_PEAK = 100  # Louder floats are integers that were never scaled.


def is_source(given: object) -> bool:
    """One recording, and not several. An open file can be iterated over too."""
    return isinstance(given, str | os.PathLike | Encoded | Samples) or hasattr(given, "read")


def channels_of(source: Source, rate: int | None, model_rate: int, is_separate: bool) -> Iterator[Iterator[Tensor]]:
    """The blocks of each channel, or of their mix. Each must be read before the next is asked for."""
    if not is_separate:
        yield blocks_of(source, rate, model_rate)
        return
    if hasattr(source, "read"):  # It is read once for each channel.
        contents = io.BytesIO()
        _copy(cast(IO[bytes], source), contents)
        source = contents.getbuffer()
    channel, count = 0, 1

    def pick(block: np.ndarray) -> np.ndarray:
        nonlocal count
        count = block.shape[1]
        return np.ascontiguousarray(block[:, channel])

    while channel < count:
        yield blocks_of(source, rate, model_rate, pick)
        channel += 1


def blocks_of(source: Source, rate: int | None, model_rate: int, mix: Mix | None = None) -> Iterator[Tensor]:
    """Mono fp32 at the model's rate. `rate` is that of an array."""
    mix = mix or Downmix()
    if isinstance(source, str | os.PathLike):
        # Any other folder has been replaced by its files.
        if os.path.isdir(path := user_path(source)):  # noqa: PTH112 (a closed folder's file must not raise here)
            is_open = os.access(path, os.R_OK)
            raise UserError(f"{path} {'holds no audio files' if is_open else 'is a folder that you may not read'}")
        with AudioFile(path).open() as decoder:
            yield from _decoded_blocks(decoder, model_rate, mix)
    elif isinstance(source, Encoded):
        yield from _decoded_blocks(Decoder(io.BytesIO(source), "the audio in bytes"), model_rate, mix)
    elif isinstance(source, Samples) or not hasattr(source, "read"):
        samples = to_mono(cast(Samples, source), mix)
        resampler = Resampler(checked_rate(rate), model_rate)
        yield from map(resampler.accept, samples.split(_BLOCK))
        yield resampler.finish()
    else:  # It is copied, since it may not seek, and MP4 often has its index last.
        with tempfile.SpooledTemporaryFile(_MOST_BYTES_HELD) as copy:
            name = _copy(source, copy)
            yield from _decoded_blocks(Decoder(copy, name), model_rate, mix)


def lasts_longer(blocks: Iterable[Tensor], count: int) -> tuple[bool, Iterator[Tensor]]:
    """Whether they have more than so many samples; and the same blocks, of which it has read no more than it must."""
    head, rest = [], iter(blocks)
    for block in rest:
        head.append(block)
        count -= len(block)
        if count < 0:
            break
    return count < 0, itertools.chain(head, rest)


def checked_rate(rate: object) -> int:
    if rate is None:
        raise UserError("an array does not tell its rate; give sample_rate")
    if not (isinstance(rate, numbers.Real) and MIN_SAMPLE_RATE <= float(rate) <= MAX_SAMPLE_RATE and rate % 1 == 0):
        raise UserError(f"sample_rate must be a whole number from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}, not {rate!r}")
    return int(float(rate))


def to_mono(samples: Samples, mix: Mix) -> Tensor:
    """Takes floats at full scale 1, or int16. Of two axes, the shorter is the channels."""
    if isinstance(samples, Tensor):
        samples = samples.detach().cpu()
        samples = (samples.float() if samples.is_floating_point() else samples).numpy()
    if not isinstance(samples, np.ndarray):
        raise UserError(f"samples must be a NumPy array or a tensor, not {type(samples).__name__}")
    if samples.dtype.kind != "f" and samples.dtype != np.int16:
        raise UserError(f"samples must be floats at full scale 1, or int16, not {samples.dtype}")
    if not (samples.ndim == 1 or (samples.ndim == 2 and min(samples.shape) <= _MOST_CHANNELS)):
        raise UserError(f"samples must be one mono or stereo recording, not {samples.shape}; give a batch as a list")
    if not samples.size:
        return torch.zeros(0, dtype=torch.float32)
    values = samples.astype(np.float32, order="C") / np.float32(32768 if samples.dtype == np.int16 else 1)
    if values.ndim == 2:
        values = mix(values if values.shape[1] <= values.shape[0] else values.T)
    checked = _finite(values, "the array")
    if (peak := max(values.max(), -values.min())) > _HIGHEST_PEAK:
        raise UserError(f"floats must have a full scale of 1, but these reach {peak:.0f}; divide 16-bit ones by 32768")
    return checked


def _finite(values: np.ndarray, name: object) -> Tensor:
    if not np.isfinite(values).all():
        raise UserError(f"{name} has samples that are not finite")
    return torch.from_numpy(values)


def _copy(file: IO[bytes], copy: IO[bytes]) -> str:
    """From its position to its end. Gives its name."""
    name = file.name if isinstance(getattr(file, "name", None), str) else "the open file"
    if inspect.iscoroutinefunction(file.read):
        raise UserError(f"{name} is read asynchronously; give the bytes of `await file.read()`")
    try:
        shutil.copyfileobj(file, copy)
    except (TypeError, UnicodeError):
        raise UserError(f"{name} is open as text; open it with 'rb'") from None
    except (OSError, ValueError) as error:
        raise UserError(f"{name} cannot be read: {error}") from None
    if not copy.tell():
        raise UserError(f"{name} is empty, or was read to its end already; if so, seek(0) first")
    return name


def _decoded_blocks(decoder: Decoder, model_rate: int, mix: Mix) -> Iterator[Tensor]:
    resampler, frames = None, 0
    with closing(decoder.blocks()) as blocks:
        for block in blocks:
            resampler = resampler or Resampler(decoder.rate, model_rate)
            frames += len(block)
            yield resampler.accept(_finite(mix(block), decoder.name))
    if resampler is None:
        raise UserError(f"{decoder.name} has no audio")
    if decoder.truncated:
        raise UserError(f"{decoder.name} is cut short, after {frames / decoder.rate:.1f} s")
    yield resampler.finish()
