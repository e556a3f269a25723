"""The one audio loader."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import soundfile
import torch
from torch import Tensor
from torchaudio.transforms import Resample

from asr_app.errors import UserError


class Audio(Protocol):
    def read(self) -> tuple[Tensor, int]:
        """Mono fp32 samples at full scale 1, and their rate."""


@dataclass(frozen=True)
class AudioFile:
    """A file, or the `duration` seconds of it that start at `offset`."""

    path: Path
    offset: float = 0.0
    duration: float | None = None

    def seconds(self) -> float:
        """The length, by the file's header."""
        with self._open() as file:
            return self._extent(file)[1] / file.samplerate

    def read(self) -> tuple[Tensor, int]:
        with self._open() as file:
            start, frames = self._extent(file)
            file.seek(start)
            samples = torch.from_numpy(file.read(frames, dtype="float32", always_2d=True)).mean(1)
            if len(samples) == 0:
                raise UserError(f"{self.path} holds no samples")
            return samples, file.samplerate

    def _extent(self, file: soundfile.SoundFile) -> tuple[int, int]:
        start = round(self.offset * file.samplerate)
        if start >= file.frames:
            raise UserError(f"{self.path} has no audio after {self.offset:g} s")
        rest = file.frames - start
        return start, rest if self.duration is None else min(rest, round(self.duration * file.samplerate))

    @contextmanager
    def _open(self) -> Iterator[soundfile.SoundFile]:
        if not self.path.is_file():
            raise UserError(f"{self.path} does not exist")
        try:
            with soundfile.SoundFile(self.path) as file:
                yield file
        except soundfile.LibsndfileError as error:
            raise UserError(f"{self.path} cannot be decoded: {error.error_string}") from None


def load_audio(audio: Audio, sample_rate: int) -> Tensor:
    """Mono fp32 samples at `sample_rate`."""
    samples, rate = audio.read()
    return samples if rate == sample_rate else _resampler(rate, sample_rate)(samples)


@functools.lru_cache(maxsize=16)
def _resampler(source: int, target: int) -> Resample:
    return Resample(source, target)
