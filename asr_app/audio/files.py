"""The one audio loader."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from asr_app.audio.channels import Downmix
from asr_app.audio.decoding import Decoder
from asr_app.audio.members import Member
from asr_app.audio.resampling import resample
from asr_app.errors import UserError


class Audio(Protocol):
    def read(self) -> tuple[Tensor, int]:
        """Mono fp32 samples at full scale 1, and their rate."""


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A file, or the `duration` seconds of it that start at `offset`."""

    path: str | Path  # Readers give a str: making a Path costs more than parsing a row.
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None  # From 0. None is all of them together.
    member: Member | None = None  # If `path` is a shard, the file within it.
    regular: bool = field(default=False, compare=False)  # As `Decoder` means it. The check of a corpus finds out.

    @property
    def name(self) -> str:
        return str(self.path) if self.member is None else f"{self.member.name} in {self.path}"

    @contextmanager
    def open(self) -> Iterator[Decoder]:
        """Of the whole file. Errors become `UserError`s that name it."""
        path = Path(self.path)
        try:
            if not path.is_file():
                raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        except OSError as error:  # As within a closed folder.
            raise UserError(f"{path} cannot be read: {error.strerror}") from None
        if self.member is None and path.suffix.lower() == ".raw":
            raise UserError(f"{path} has no header to give its sample rate; convert it to WAV or FLAC")
        with ExitStack() as stack:
            try:
                file = stack.enter_context(path.open("rb"))
                decoder = Decoder(file if self.member is None else self.member.open(file), self.name, self.regular)
            except OSError as error:
                raise UserError(f"{self.name} cannot be read: {error.strerror or error}") from None
            yield decoder

    def read(self) -> tuple[Tensor, int]:
        parts, count, wanted = [], 0, None
        with self.open() as decoder, closing(decoder.blocks(self.offset)) as blocks:
            for block in blocks:
                if self.channel is not None and self.channel >= decoder.channels:
                    raise UserError(f"{self.name} has no channel {self.channel + 1}")
                parts.append(block if self.channel is None else block[:, self.channel, None])
                count += len(block)
                if self.duration is not None and count >= (wanted := max(round(self.duration * decoder.rate), 1)):
                    break
        if not parts:
            raise UserError(f"{self.name} has no audio after {self.offset:g} s")
        return torch.from_numpy(Downmix()(np.concatenate(parts)[:wanted])), decoder.rate


def load_audio(audio: Audio, sample_rate: int) -> Tensor:
    """Mono fp32 samples at `sample_rate`."""
    return resample(*audio.read(), sample_rate)
