"""A trained model, ready to transcribe."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from asr_app.audio.folders import audio_files
from asr_app.checkpoint.int8_cache import load_in
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.search import GivenHotwords, Search
from asr_app.errors import UserError, require_choice
from asr_app.hardware.devices import choose_device
from asr_app.paths import user_path
from asr_app.recognition.channels import merged
from asr_app.recognition.listener import WHOLE_SECONDS, Listener, Piece, recognition_precision
from asr_app.recognition.samples import Samples, Source, channels_of, is_source, lasts_longer
from asr_app.recognition.streaming.stream import Stream, advance_streams
from asr_app.recognition.transcript import Transcript, join


class TranscriptionError(UserError):
    """Some inputs could not be transcribed. `results` has a `Transcript` or the error for each input."""

    def __init__(self, results: list[Transcript | UserError]) -> None:
        failed = [f"input {place}: {result}" for place, result in enumerate(results) if isinstance(result, UserError)]
        super().__init__("; ".join(failed[:5]) + (f"; and {len(failed) - 5} more" if len(failed) > 5 else ""))
        self.results = results

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.results,)


@dataclass
class _Job:
    """One input, whose pieces share batches with those of its neighbours."""

    audio: Path | None
    is_separate: bool
    parts: list[list[Transcript]] = field(default_factory=list)  # Of each channel, or of their mix.
    error: UserError | None = None

    def result(self) -> Transcript | UserError:
        if self.error is not None:
            return self.error
        channels = [replace(join(parts), audio=self.audio) for parts in self.parts]
        return replace(merged(channels), audio=self.audio) if self.is_separate else channels[0]


class Recognizer:
    """Make one with `Recognizer.load`."""

    def __init__(self, listener: Listener, decoding: DecodingConfig) -> None:
        self.listener = listener
        self.search = listener.search(decoding)
        self.decoding = self.search.config

    @classmethod
    def load(
        cls,
        checkpoint: str | os.PathLike[str],
        device: str | torch.device | None = None,
        precision: str | None = None,
        decoding: str | Mapping[str, Any] | None = None,
        *,
        batch_seconds: float | None = None,
    ) -> "Recognizer":
        """Reads a run folder or a checkpoint file.

        Args:
            device: None takes a GPU if there is one.
            precision: A name of the `precision` group, such as "int8". None is "32-true" on a CPU, or else "auto".
            decoding: "greedy" or "beam", or `decoding` keys to change. None keeps what the checkpoint stores.
            batch_seconds: Padded seconds that are decoded at once. None follows the device's memory.
        """
        if batch_seconds is not None and not 0 < batch_seconds < math.inf:
            raise UserError(f"batch_seconds must be positive, not {batch_seconds}")
        chosen = choose_device("device", "auto" if device is None else str(device))
        arithmetic = recognition_precision(precision, chosen)
        stored = load_in(arithmetic, Path(checkpoint))
        changes = {"kind": decoding} if isinstance(decoding, str) else decoding or {}
        search = DecodingConfig.changed(stored.decoding, changes, stored.traits.ctc_leads)
        search.require_effect({**changes, "hotword_bonus": None})  # Each call may bring hotwords of its own.
        return cls(Listener(stored, chosen, arithmetic, batch_seconds), search)

    def transcribe(
        self,
        paths_or_arrays: Source | Iterable[Source],
        sample_rate: int | None = None,
        hotwords: GivenHotwords = (),
        *,
        channels: str = "mix",
    ) -> list[Transcript]:
        """One transcript for each file or array. A folder stands for the audio files below it, in order of name.

        A file may also be given as its bytes, or open for binary reading.

        Args:
            sample_rate: Of the arrays, which hold floats at full scale 1, or int16.
            hotwords: Words or phrases for beam search to favour, a mapping of them to weights, or a file's `Path`.
            channels: "separate" hears each channel by itself, and merges their words by time.

        Raises:
            TranscriptionError: After all the other inputs are done, if any could not be read.
        """
        given: Any = [paths_or_arrays] if is_source(paths_or_arrays) else paths_or_arrays
        sources = (found for source in given for found in _expanded(source))
        return _unless_failed(list(self.transcribe_each(sources, sample_rate, hotwords, channels=channels)))

    def stream(
        self, hotwords: GivenHotwords = (), *, silence_seconds: float | None = None, max_seconds: float | None = None
    ) -> Stream:
        """Starts a recording that arrives in pieces.

        Args:
            silence_seconds: So long with no token ends an utterance, which the stream then gives and forgets.
            max_seconds: So does this length, between two words.
        """
        return Stream(self.listener, self.search.with_hotwords(hotwords), silence_seconds, max_seconds)

    def accept(self, pieces: Mapping[Stream, Samples | None], sample_rate: int) -> list[Transcript]:
        """Advances these streams in one batch, each by its own samples. None finishes a stream.

        Raises:
            TranscriptionError: After all the other streams have advanced, if any could not.
        """
        if not isinstance(pieces, Mapping) or any(getattr(s, "listener", None) is not self.listener for s in pieces):
            raise UserError("accept takes a mapping from this recognizer's own streams to their next samples")
        return _unless_failed(advance_streams(pieces, sample_rate))

    def transcribe_each(
        self,
        sources: Iterable[Source],
        sample_rate: int | None = None,
        hotwords: GivenHotwords = (),
        *,
        channels: str = "mix",
    ) -> Iterator[Transcript | UserError]:
        """Yields results in order, as they are ready. At most one batch of audio is held."""
        require_choice("channels", channels, ("mix", "separate"))
        listener, search = self.listener, self.search.with_hotwords(hotwords)
        jobs: dict[int, _Job] = {}

        def pieces() -> Iterator[Piece]:
            for number, source in enumerate(sources):
                path = Path(source) if isinstance(source, str | os.PathLike) else None
                job = jobs[number] = _Job(path, channels == "separate")
                try:
                    for channel, blocks in enumerate(channels_of(source, sample_rate, listener.rate, job.is_separate)):
                        job.parts.append([])
                        yield from (replace(p, channel=channel) for p in self._pieces(job, number, blocks, search))
                except UserError as error:
                    job.error = error

        for batch in listener.hear(pieces(), search):
            for heard, transcript in zip(batch, listener.read(batch, search), strict=True):
                job = jobs[heard.piece.recording]
                job.parts[heard.piece.channel].append(transcript)
                if not heard.is_finite:
                    job.error = listener.overflow(job.audio or "the audio")
            yield from (jobs.pop(number).result() for number in list(jobs) if number < batch[-1].piece.recording)
        yield from (job.result() for job in jobs.values())

    def _pieces(self, job: _Job, number: int, blocks: Iterator[torch.Tensor], search: Search) -> Iterable[Piece]:
        """A long recording that would be heard whole goes through a stream, for the same text in bounded memory."""
        listener = self.listener
        if listener.model.architecture.is_causal and search.is_greedy and not search.config.ctc_weight:
            is_long, blocks = lasts_longer(blocks, WHOLE_SECONDS * listener.rate)
            if is_long:
                stream = Stream(listener, search)
                for samples in blocks:
                    stream.accept(samples, listener.rate)
                job.parts[-1].append(stream.finish())
                return []
        return listener.pieces(number, blocks, search)


def _unless_failed(results: list[Transcript | UserError]) -> list[Transcript]:
    if any(isinstance(result, UserError) for result in results):
        raise TranscriptionError(results)
    return [result for result in results if isinstance(result, Transcript)]


def _expanded(source: Source) -> Iterable[Source]:
    if isinstance(source, str | os.PathLike) and (path := user_path(source)).is_dir():
        return list(audio_files(path)) or [path]
    return [source]
