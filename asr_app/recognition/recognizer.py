"""A trained model, ready to transcribe."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr_app.audio.folders import audio_files
from asr_app.checkpoint.file import Checkpoint, load_checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.hypotheses import on_host
from asr_app.decoding.search import GivenHotwords, Search
from asr_app.errors import UserError
from asr_app.hardware.devices import choose_device, recognition_seconds
from asr_app.hardware.memory import explaining_memory_errors
from asr_app.hardware.precision import Precision, choose_precision
from asr_app.paths import user_path
from asr_app.recognition.long_audio.pieces import Cutter
from asr_app.recognition.overflow import overflows
from asr_app.recognition.samples import Samples, Source, blocks_of, is_source
from asr_app.recognition.streaming.stream import Stream, advance_streams
from asr_app.recognition.streaming.utterances import RERANKED_SECONDS
from asr_app.recognition.transcript import Detokenizer, Draft, Transcript, best_of, join

_CPU_BATCH_SECONDS = 120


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
    parts: list[Transcript] = field(default_factory=list)
    error: UserError | None = None

    def result(self) -> Transcript | UserError:
        return self.error or replace(join(self.parts or [Transcript("", 0.0)]), audio=self.audio)


@dataclass(frozen=True)
class _Piece:
    job: _Job
    start: float
    samples: Tensor


class Recognizer:
    """Make one with `Recognizer.load`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device,
        precision: Precision,
        decoding: DecodingConfig,
        batch_seconds: float | None = None,
    ) -> None:
        self._model = checkpoint.build_model(precision.weights).to(device, non_blocking=True)
        self._device, self._precision = device, precision
        self._rate = self._model.encoder.sample_rate
        self._batch_seconds = batch_seconds or recognition_seconds(device, _CPU_BATCH_SECONDS)
        self._search = Search(self._model, checkpoint.tokenizer, checkpoint.normalizer, decoding)
        self._detokenizer = Detokenizer(checkpoint.tokenizer, self._model.frame_rate)
        self._cutter = Cutter(checkpoint, self._rate)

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
            precision: A name of the `precision` group. None is "32-true" on a CPU, and "auto" elsewhere.
            decoding: "greedy" or "beam", or `decoding` keys to change. None keeps what the checkpoint stores.
            batch_seconds: Padded seconds that are decoded at once. None follows the device's memory.
        """
        if batch_seconds is not None and not 0 < batch_seconds < math.inf:
            raise UserError(f"batch_seconds must be positive, not {batch_seconds}")
        chosen = choose_device("device", "auto" if device is None else str(device))
        if precision is None:  # Rounding to bf16 would let an input's neighbours in its batch change its text.
            precision = "32-true" if chosen.type == "cpu" else "auto"
        stored = load_checkpoint(Path(checkpoint))
        changes = {"kind": decoding} if isinstance(decoding, str) else decoding or {}
        search = DecodingConfig.changed(stored.decoding, changes, stored.traits.ctc_leads)
        return cls(stored, chosen, choose_precision(precision, chosen), search, batch_seconds)

    def transcribe(
        self, paths_or_arrays: Source | Iterable[Source], sample_rate: int | None = None, hotwords: GivenHotwords = ()
    ) -> list[Transcript]:
        """One transcript for each file or array. A folder stands for the audio files below it, in order of name.

        A file may also be given as its bytes, or open for binary reading.

        Args:
            sample_rate: Of the arrays, which hold floats at full scale 1, or int16.
            hotwords: Words or phrases for beam search to favour, a mapping of them to weights, or a file's `Path`.

        Raises:
            TranscriptionError: After all the other inputs are done, if any could not be read.
        """
        given: Any = [paths_or_arrays] if is_source(paths_or_arrays) else paths_or_arrays
        sources = (found for source in given for found in _expanded(source))
        return _unless_failed(list(self._transcribe_each(sources, sample_rate, hotwords)))

    def stream(
        self, hotwords: GivenHotwords = (), *, silence_seconds: float | None = None, max_seconds: float | None = None
    ) -> Stream:
        """Starts a recording that arrives in pieces.

        Args:
            silence_seconds: So long with no token ends an utterance, which the stream then gives and forgets.
            max_seconds: So does this length, between two words.
        """
        if not self._model.encoder.streaming:
            raise UserError("this model cannot stream, as it looks ahead; train one with model.streaming=true")
        if weight := self._search.config.ctc_weight:
            raise UserError(
                f"a stream cannot search with decoding.ctc_weight={weight}, which needs the whole utterance; use 0"
            )
        search = self._search.with_hotwords(hotwords)
        return Stream(self._model, self._detokenizer, search, self._precision, silence_seconds, max_seconds)

    def accept(self, pieces: Mapping[Stream, Samples | None], sample_rate: int) -> list[Transcript]:
        """Advances these streams in one batch, each by its own samples. None finishes a stream.

        Raises:
            TranscriptionError: After all the other streams have advanced, if any could not.
        """
        if not (isinstance(pieces, Mapping) and all(getattr(each, "_model", None) is self._model for each in pieces)):
            raise UserError("accept takes a mapping from this recognizer's own streams to their next samples")
        results: dict[Stream, Transcript | UserError] = {}
        for stream, samples in pieces.items():
            try:
                stream._push_end() if samples is None else stream._push(samples, sample_rate)
            except UserError as error:
                results[stream] = error
        going = [stream for stream in pieces if stream not in results]
        results |= zip(going, advance_streams(going), strict=True)
        return _unless_failed([results[stream] for stream in pieces])

    def _transcribe_each(
        self, sources: Iterable[Source], sample_rate: int | None = None, hotwords: GivenHotwords = ()
    ) -> Iterator[Transcript | UserError]:
        """Yields results in order, as they are ready. At most one batch of audio is held."""
        search = self._search.with_hotwords(hotwords)
        jobs: list[_Job] = []
        batch: list[_Piece] = []
        longest = 0
        for source in sources:
            jobs.append(_Job(Path(source) if isinstance(source, str | os.PathLike) else None))
            for piece in self._pieces(jobs[-1], source, sample_rate, search):
                longest = max(longest, len(piece.samples))
                if (len(batch) + 1) * longest > self._batch_seconds * self._rate:
                    self._decode(batch, search)
                    yield from (job.result() for job in jobs[:-1])
                    jobs, batch, longest = jobs[-1:], [], len(piece.samples)
                batch.append(piece)
            if not batch:
                yield jobs.pop().result()
        self._decode(batch, search)
        yield from (job.result() for job in jobs)

    def _pieces(self, job: _Job, source: Source, sample_rate: int | None, search: Search) -> Iterator[_Piece]:
        """What is to be decoded in batches. What a stream could decode is left whole, and gets a stream's text.

        Over minutes, a beam would fill with variants of old words. So for it, a long recording is cut all the same.
        """
        try:
            blocks = blocks_of(source, sample_rate, self._rate)
            head: list[Tensor] = []
            if self._model.encoder.streaming and not search.config.ctc_weight:
                limit = (self._cutter.seconds if search.is_greedy else RERANKED_SECONDS) * self._rate
                while sum(map(len, head)) <= limit and (block := next(blocks, None)) is not None:
                    head.append(block)
                if (length := sum(map(len, head))) <= limit:
                    yield from [_Piece(job, 0.0, torch.cat(head))] if length else []
                    return
                if search.is_greedy:
                    stream = Stream(self._model, self._detokenizer, search, self._precision)
                    for samples in itertools.chain(head, blocks):
                        stream.accept(samples, self._rate)
                    job.parts.append(stream.finish())
                    return
            yield from (_Piece(job, *piece) for piece in self._cutter(itertools.chain(head, blocks)))
        except UserError as error:
            job.error = error

    @torch.no_grad()
    def _decode(self, batch: list[_Piece], search: Search) -> None:
        if not batch:
            return
        waveforms = pad_sequence([piece.samples for piece in batch], batch_first=True)
        lengths = torch.tensor([len(piece.samples) for piece in batch])
        remedy = search.memory_remedy(
            "batch.max_seconds, which is batch_seconds to Recognizer.load", self._batch_seconds
        )
        with explaining_memory_errors("a batch of audio", remedy), self._precision.context(self._device):
            encoded, lengths = self._model.encode(waveforms.to(self._device, non_blocking=True), lengths)
            ranked = search(encoded, lengths)
            greedy = ranked[0] if search.is_greedy else search.greedy(encoded, lengths)
            greedy, *ranked = on_host([greedy, *ranked])
            errors = overflows(encoded, [str(piece.job.audio or "the audio") for piece in batch], self._precision)
        for item, piece in enumerate(batch):
            if errors[item] is not None:
                piece.job.error = errors[item]
                continue
            drafts = [Draft(self._detokenizer, piece.start).add(found, item) for found in (greedy, *ranked)]
            plain, best, *others = (draft.transcript(len(piece.samples) / self._rate) for draft in drafts)
            # Training text is seldom empty, so a beam finds some word in any noise. Greedy search waits to hear one.
            piece.job.parts.append(
                best_of([best, *(c for c in others if c.score > -math.inf)]) if plain.text else plain
            )


def _unless_failed(results: list[Transcript | UserError]) -> list[Transcript]:
    if any(isinstance(result, UserError) for result in results):
        raise TranscriptionError(results)
    return [result for result in results if isinstance(result, Transcript)]


def _expanded(source: Source) -> Iterable[Source]:
    if isinstance(source, str | os.PathLike) and (path := user_path(source)).is_dir():
        return audio_files(path) or [path]
    return [source]
