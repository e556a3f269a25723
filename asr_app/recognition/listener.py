"""The one way from audio to text: cut, encode, listen again to what was missed, and search."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from asr_app.audio.levels import loudness
from asr_app.batching.batch import pad_rows
from asr_app.checkpoint.file import Checkpoint
from asr_app.checkpoint.int8_cache import INT8, int8_precision
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.hypotheses import Hypotheses, on_host
from asr_app.decoding.search import Search
from asr_app.errors import UserError, require_choice
from asr_app.hardware.devices import recognition_seconds
from asr_app.hardware.memory import explaining_memory_errors
from asr_app.hardware.precision import PRECISIONS, Precision, choose_precision
from asr_app.model.transducer import Transducer
from asr_app.recognition.long_audio.pieces import Cutter, longest_pause
from asr_app.recognition.long_audio.voice import is_background, unheard
from asr_app.recognition.samples import lasts_longer
from asr_app.recognition.transcript import Detokenizer, Transcript, best_of
from asr_app.text.ngrams import NGrams

WHOLE_SECONDS = 60  # Of a streaming model's utterance. CTC's score of one takes time with the square of its length.
_CPU_BATCH_SECONDS = 120
_RETRIES = 3
_SURE = 0.6  # A letter's mean probability.
_SHORT_SECONDS, _SHORT_WORDS = 2, 3
_CERTAIN = 0.95  # A whole text's probability.
_IMAGINED_WORDS = 2  # At most so many are written for background. More are likelier to have been whispered.


@dataclass(frozen=True)
class Piece:
    recording: int  # The caller's number for it.
    first: int  # Of the recording's samples.
    samples: Tensor
    channel: int = 0

    def part(self, first: int, last: int) -> "Piece":
        return Piece(self.recording, self.first + first, self.samples[first:last], self.channel)


@dataclass(frozen=True)
class Heard:
    piece: Piece
    frames: Tensor  # (T, encoder width), on the model's device
    is_finite: bool  # A search would read NaN as silence.
    search: Search
    greedy: Transcript  # By that search's leading head.


def recognition_precision(name: str | None, device: torch.device) -> Precision:
    """None is fp32 on a CPU, where rounding to bf16 would let an input's neighbours in its batch change its text."""
    if name == INT8:
        return int8_precision(device)
    require_choice("precision", name or "auto", ("auto", *PRECISIONS, INT8))
    return choose_precision(name or ("32-true" if device.type == "cpu" else "auto"), device)


class Listener:
    """`model` is the checkpoint's, if that is built already: on the device, and in evaluation mode."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device,
        precision: Precision,
        batch_seconds: float | None = None,
        model: Transducer | None = None,
    ) -> None:
        self.model = model or checkpoint.build_model(precision.weights).to(device, non_blocking=True)
        self.device, self.precision = device, precision
        self.rate = self.model.encoder.sample_rate
        self.batch_seconds = batch_seconds or recognition_seconds(device, _CPU_BATCH_SECONDS)
        self.detokenizer = Detokenizer(checkpoint.tokenizer, self.model.frame_rate)
        self.cutter = Cutter(self.model.traits, self.rate)
        self._normalizer = checkpoint.normalizer

    def search(self, config: DecodingConfig, ngrams: NGrams | None = None) -> Search:
        return Search(self.model, self.detokenizer.tokenizer, self._normalizer, config, ngrams)

    def pieces(self, recording: int, blocks: Iterable[Tensor], search: Search) -> Iterator[Piece]:
        """A streaming model hears a recording as it is, so that a file gives the text of its stream.

        Over minutes, a beam would fill with variants of old words. So for it, a long one is cut all the same.
        """
        if self.model.encoder.streaming:
            is_long, blocks = lasts_longer(blocks, WHOLE_SECONDS * self.rate)
            if search.is_greedy or not is_long:
                samples = torch.cat(list(blocks))
                return iter([Piece(recording, 0, samples)] if len(samples) else [])
        return (Piece(recording, *piece) for piece in self.cutter(blocks))

    def hear(self, pieces: Iterable[Piece], search: Search, retries: bool = True) -> Iterator[list[Heard]]:
        """Encodes them in order, and holds one batch at a time."""
        for batch in self._encoded(pieces, search):
            if search.lead_in is not None:
                batch = self._in_language(batch, search)
            if not self.model.encoder.streaming:
                batch = [part for heard in batch for part in self._checked(heard, _RETRIES * retries)]
            if batch:
                yield batch

    @torch.no_grad()
    def read(self, batch: Sequence[Heard], search: Search, alternatives: bool = True) -> list[Transcript]:
        """Each piece's transcript, by any search."""
        if search.is_greedy and batch[0].search is search:
            return [heard.greedy for heard in batch]
        pieces, greedy = [heard.piece for heard in batch], [heard.greedy for heard in batch]
        encoded, lengths = pad_rows([heard.frames for heard in batch])
        with explaining_memory_errors("a batch of audio", self._remedy(search)), self.precision.context(self.device):
            if batch[0].search is not search:
                (greedy,) = self._transcripts([search.greedy(encoded, lengths)], pieces)
            if search.is_greedy:
                return greedy
            ranked = self._transcripts(search(encoded, lengths)[: None if alternatives else 1], pieces)
        # Training text is seldom empty, so a beam finds some word in any noise. Greedy search waits to hear one.
        return [
            best_of([best, *(other for other in others if other.score > -math.inf)]) if plain.text else plain
            for plain, best, *others in zip(greedy, *ranked, strict=True)
        ]

    def overflow(self, name: object) -> UserError:
        problem = f"is not finite in {self.precision.name}; check that audio, or use precision=32-true"
        return UserError(f"the encoder's output for {name} {problem}")

    def _encoded(self, pieces: Iterable[Piece], search: Search, lead_in: Tensor | None = None) -> Iterator[list[Heard]]:
        batch: list[Piece] = []
        longest, added = 0, 0 if lead_in is None else len(lead_in)
        for piece in pieces:
            longest = max(longest, len(piece.samples))
            if batch and (len(batch) + 1) * (longest + added) > self.batch_seconds * self.rate:
                yield self._encode(batch, search, lead_in)
                batch, longest = [], len(piece.samples)
            batch.append(piece)
        if batch:
            yield self._encode(batch, search, lead_in)

    @torch.no_grad()
    def _encode(self, pieces: list[Piece], search: Search, lead_in: Tensor | None) -> list[Heard]:
        waveforms, skipped = [piece.samples for piece in pieces], 0
        if lead_in is not None:  # The encoder hears it, and the search does not.
            waveforms = [torch.cat([lead_in * loudness(samples, self.rate), samples]) for samples in waveforms]
            skipped = round(len(lead_in) / self.rate * self.model.frame_rate)
        padded, lengths = pad_rows(waveforms)
        with explaining_memory_errors("a batch of audio", self._remedy(search)), self.precision.context(self.device):
            encoded, lengths = self.model.encode(padded.to(self.device, non_blocking=True), lengths)
            if skipped:  # A piece of a few samples may add no frame of its own.
                encoded, lengths = encoded[:, min(skipped, encoded.shape[1] - 1) :], (lengths - skipped).clamp(min=1)
            (greedy,) = self._transcripts([search.greedy(encoded, lengths)], pieces)
        rows = zip(pieces, encoded, lengths.tolist(), are_finite(encoded), greedy, strict=True)
        return [Heard(piece, frames[:count], finite, search, text) for piece, frames, count, finite, text in rows]

    def _in_language(self, batch: list[Heard], search: Search) -> list[Heard]:
        """Short pieces in doubt are heard again after the language's lead-in, which counts unless it loses text.

        Longer ones tell their language themselves, and after a lead-in the model may pass over their first words.
        """
        doubtful = [
            place
            for place, heard in enumerate(batch)
            if (len(heard.piece.samples) <= _SHORT_SECONDS * self.rate or len(heard.greedy.words) <= _SHORT_WORDS)
            and _confidence(heard.greedy) < _CERTAIN
        ]
        again = self._encoded((batch[place].piece for place in doubtful), search, search.lead_in)
        for place, heard in zip(doubtful, itertools.chain.from_iterable(again), strict=True):
            if len(heard.greedy.text) > len(batch[place].greedy.text) / 2:
                batch[place] = heard
        return batch

    def _checked(self, heard: Heard, retries: int) -> list[Heard]:
        """Nothing, if its words were imagined. Its parts, if speech that gave no text gives some by itself."""
        piece, words = heard.piece, heard.greedy.words
        if not heard.is_finite:
            return [heard]
        if 0 < len(words) <= _IMAGINED_WORDS and is_background(piece.samples, self.rate):
            return []
        # Only a model that writes whole sentences passes over one, and times its words well enough to show where.
        if not (retries and self.model.traits.is_styled):
            return [heard]
        start, length = piece.first / self.rate, len(piece.samples)
        spans = list(unheard(piece.samples, self.rate, [(word.start - start, word.end - start) for word in words]))
        if not words and spans and spans[0][1] - spans[0][0] > 0.95 * length:  # It has been heard by itself already.
            cut = longest_pause(piece.samples, self.rate)
            spans = [(0, cut), (cut, length)] if length > 2 * self.rate else []
        alone = itertools.chain(*self._encoded(itertools.starmap(piece.part, spans), heard.search))
        found = {span: part for span, part in zip(spans, alone, strict=True) if _is_sure(part.greedy)}
        if not found:
            return [heard]
        edges = [0, *itertools.chain(*found), length]
        marks = [round((word.start - start) * self.rate) for word in words]
        rest = [
            piece.part(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if any(a <= m < b for m in marks)
        ]
        parts = sorted(itertools.chain(found.values(), *self._encoded(rest, heard.search)), key=lambda p: p.piece.first)
        parts = [each for part in parts for each in self._checked(part, retries - 1)]
        return parts if sum(len(part.greedy.words) for part in parts) > len(words) else [heard]

    def _transcripts(self, ranked: list[Hypotheses], pieces: list[Piece]) -> list[list[Transcript]]:
        spans = [(piece.first / self.rate, len(piece.samples) / self.rate) for piece in pieces]
        return [self.detokenizer.transcripts(found, spans) for found in on_host(ranked)]

    def _remedy(self, search: Search) -> str:
        beam = "" if search.is_greedy else f" or decoding.beam_size (now {search.config.beam_size})"
        return f"Lower batch.max_seconds, which is batch_seconds to Recognizer.load (now {self.batch_seconds:g}){beam}"


def _confidence(found: Transcript) -> float:
    return math.prod(word.confidence for word in found.words)


def _is_sure(found: Transcript) -> bool:
    """Whether it has words, and is no guess. A model writes something for most sounds, if it hears them alone."""
    return bool(found.words) and _confidence(found) ** (1 / len(found.text)) > _SURE


def are_finite(encoded: Tensor) -> list[bool]:
    return encoded.isfinite().flatten(1).all(1).tolist()
