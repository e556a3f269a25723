"""Recognition of audio as it arrives."""

import math
import numbers
from collections.abc import Mapping

import torch

from asr_app.audio.channels import Downmix
from asr_app.audio.resampling import Resampler
from asr_app.decoding.search import Search
from asr_app.errors import UserError
from asr_app.recognition.listener import Listener
from asr_app.recognition.samples import Samples, checked_rate, to_mono
from asr_app.recognition.streaming.chunks import Chunks, Endpoints, decode_chunks
from asr_app.recognition.streaming.passes import Passes
from asr_app.recognition.transcript import Transcript


class Stream:
    """Made by `Recognizer.stream`."""

    def __init__(
        self, listener: Listener, search: Search, silence_seconds: float | None = None, max_seconds: float | None = None
    ) -> None:
        endpoints = Endpoints(_seconds("silence_seconds", silence_seconds), _seconds("max_seconds", max_seconds))
        self.listener = listener
        # A CTC weight within the search needs the whole utterance.
        keeps_caches = listener.model.encoder.streaming and not search.config.ctc_weight
        self.utterances = (Chunks if keeps_caches else Passes)(listener, search, endpoints)
        self._resampler: Resampler | None = None
        self._downmix = Downmix()
        self._is_finished = False

    def accept(self, samples: Samples, sample_rate: int) -> Transcript:
        """Takes the next samples, of any length, and gives the current utterance so far."""
        if samples is None:
            raise UserError("samples must be a NumPy array or a tensor; finish() ends a stream")
        return _unless_failed(advance_streams({self: samples}, sample_rate)[0])

    def finish(self) -> Transcript:
        """Decodes what is left, and gives the last utterance. With no endpoints, that is the whole transcript."""
        return _unless_failed(advance_streams({self: None}, self.listener.rate)[0])

    def push(self, samples: Samples | None, sample_rate: int) -> None:
        """None ends the input. A piece that is refused changes nothing."""
        if samples is None:
            if not self._is_finished:
                rest = self._resampler.finish() if self._resampler else torch.zeros(0, dtype=torch.float32)
                self.utterances.push(rest, are_last=True)
            self._is_finished = True
            return
        if self._is_finished:
            raise UserError("this stream has finished; start another with recognizer.stream()")
        rate = checked_rate(sample_rate)
        mono = to_mono(samples, self._downmix)
        self._resampler = self._resampler or Resampler(rate, self.listener.rate)
        if rate != self._resampler.source:
            raise UserError(f"this stream began at {self._resampler.source} Hz, and cannot go on at {rate} Hz")
        self.utterances.push(mono if rate == self.listener.rate else self._resampler.accept(mono), are_last=False)


def advance_streams(pieces: Mapping[Stream, Samples | None], sample_rate: int) -> list[Transcript | UserError]:
    """Of one model. Those that work in chunks share a batch."""
    refused: dict[Stream, UserError] = {}
    for stream, samples in pieces.items():
        try:
            stream.push(samples, sample_rate)
        except UserError as error:
            refused[stream] = error
    if chunked := [stream.utterances for stream in pieces if isinstance(stream.utterances, Chunks)]:
        decode_chunks(next(iter(pieces)).listener, chunked)
    return [refused.get(stream) or stream.utterances.result() for stream in pieces]


def _unless_failed(result: Transcript | UserError) -> Transcript:
    if isinstance(result, UserError):
        raise result
    return result


def _seconds(name: str, seconds: float | None) -> float:
    if seconds is None:
        return math.inf
    if isinstance(seconds, bool) or not (isinstance(seconds, numbers.Real) and seconds > 0):
        raise UserError(f"{name} must be a positive number of seconds, or None, not {seconds!r}")
    return seconds
