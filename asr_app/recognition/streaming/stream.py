"""Recognition of audio as it arrives."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace

import torch

from asr_app.audio.channels import Downmix
from asr_app.audio.resampling import Resampler
from asr_app.decoding.search import Search
from asr_app.decoding.searches.live import advance
from asr_app.errors import UserError
from asr_app.hardware.precision import Precision
from asr_app.model.transducer import Transducer
from asr_app.recognition.overflow import overflows
from asr_app.recognition.samples import Samples, checked_rate, to_mono
from asr_app.recognition.streaming.utterances import Endpoints, Utterances
from asr_app.recognition.transcript import Detokenizer, Transcript


class Stream:
    """Made by `Recognizer.stream`. It works in whole chunks, so how the audio is cut into pieces changes nothing."""

    def __init__(
        self,
        model: Transducer,
        detokenizer: Detokenizer,
        search: Search,
        precision: Precision,
        silence_seconds: float | None = None,
        max_seconds: float | None = None,
    ) -> None:
        limits = {"silence_seconds": silence_seconds, "max_seconds": max_seconds}
        endpoints = Endpoints(*(_frames(name, seconds, model.frame_rate) for name, seconds in limits.items()))
        self._model, self._precision, self._device = model, precision, model.joiner.output.weight.device
        self._encoder, self._rate = model.encoder.open_stream(), model.encoder.sample_rate
        with torch.no_grad(), precision.context(self._device):
            self._utterances = Utterances(search, detokenizer, endpoints)
        self._resampler: Resampler | None = None
        self._downmix, self._samples = Downmix(), 0
        self._transcript: Transcript | None = Transcript("", 0.0)  # None once it is out of date.
        self._error: UserError | None = None

    def accept(self, samples: Samples, sample_rate: int) -> Transcript:
        """Takes the next samples, of any length, and gives the current utterance so far."""
        self._push(samples, sample_rate)
        return self._advance_alone()

    def finish(self) -> Transcript:
        """Decodes what is left, and gives the last utterance. With no endpoints, that is the whole transcript."""
        self._push_end()
        return self._advance_alone()

    def _advance_alone(self) -> Transcript:
        if isinstance(result := advance_streams([self])[0], UserError):
            raise result
        return result

    def _push(self, samples: Samples, sample_rate: int) -> None:
        """A piece that is refused changes nothing."""
        if self._error is not None:
            raise self._error
        if self._encoder.finished:
            raise UserError("this stream has finished; start another with recognizer.stream()")
        rate, samples = checked_rate(sample_rate), to_mono(samples, self._downmix)
        self._resampler = self._resampler or Resampler(rate, self._rate)
        if rate != self._resampler.source:
            raise UserError(f"this stream began at {self._resampler.source} Hz, and cannot go on at {rate} Hz")
        samples = samples if rate == self._rate else self._resampler.accept(samples)
        self._samples += len(samples)
        self._encoder.push(samples, finished=False)

    def _push_end(self) -> None:
        if not self._encoder.finished:
            samples = self._resampler.finish() if self._resampler else torch.zeros(0, dtype=torch.float32)
            self._samples += len(samples)
            self._encoder.push(samples, finished=True)

    def _result(self) -> Transcript | UserError:
        if self._error is not None:
            return self._error
        utterances = self._utterances
        if self._transcript is None:
            seconds = self._samples / self._rate
            self._transcript = utterances.whole(seconds) if self._encoder.finished else utterances.so_far(seconds)
        ended, utterances.ended = tuple(utterances.ended), []
        return replace(self._transcript, ended=ended) if ended else self._transcript


@torch.no_grad()
def advance_streams(streams: Sequence[Stream]) -> list[Transcript | UserError]:
    """Decodes every chunk that is complete. The streams share a model, and each round takes one chunk of each."""
    if not streams:
        return []
    model, precision = streams[0]._model, streams[0]._precision
    with precision.context(streams[0]._device):
        while ready := [stream for stream in streams if stream._encoder.is_ready and stream._error is None]:
            encoded, lengths = model.encoder.advance_streams([stream._encoder for stream in ready])
            errors = overflows(encoded, ["the stream"] * len(ready), precision)
            for stream, frames, length, error in zip(ready, encoded, lengths.tolist(), errors, strict=True):
                stream._transcript, stream._error = None, error
                if error is None:
                    stream._utterances.add(frames[:length], stream._encoder.finished and not stream._encoder.is_ready)
            while moving := [(stream, moves) for stream in ready if (moves := stream._utterances.moves())]:
                advance([move for _, moves in moving for move in moves])
                for stream, _ in moving:
                    stream._utterances.take_stock()
        return [stream._result() for stream in streams]


def _frames(name: str, seconds: float | None, frame_rate: float) -> float:
    if seconds is None or seconds == math.inf:
        return math.inf
    if isinstance(seconds, bool) or not (isinstance(seconds, numbers.Real) and seconds > 0):
        raise UserError(f"{name} must be a positive number of seconds, or None, not {seconds!r}")
    return max(round(seconds * frame_rate), 1)
