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
from asr_app.decoding.doubts import Row, Weigher
from asr_app.decoding.hypotheses import Hypotheses, Token, on_host
from asr_app.decoding.search import Search
from asr_app.errors import UserError, require_choice
from asr_app.hardware.devices import recognition_seconds
from asr_app.hardware.memory import explaining_memory_errors
from asr_app.hardware.precision import PRECISIONS, Precision, choose_precision
from asr_app.model.transducer import Transducer
from asr_app.recognition.long_audio.pieces import Cutter, longest_pause
from asr_app.recognition.long_audio.voice import is_background, unheard
from asr_app.recognition.samples import lasts_longer
from asr_app.recognition.transcript import Detokenizer, Draft, Transcript, best_of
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
    sureness: float  # Of that whole text, among the labels. No calibration changes it, so none changes a text.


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
        self.detokenizer = Detokenizer(checkpoint.tokenizer, self.model.frame_rate, self.model.traits.calibration)
        self.weigher = Weigher(self.model, self.detokenizer.pieces, checkpoint.normalizer)
        self.cutter = Cutter(self.model.traits, self.rate)
        self._normalizer = checkpoint.normalizer

    def search(self, config: DecodingConfig, ngrams: NGrams | None = None) -> Search:
        return Search(self.model, self.detokenizer.tokenizer, self._normalizer, config, ngrams)

    def pieces(
        self, recording: int, blocks: Iterable[Tensor], search: Search, always_cuts_long: bool = False
    ) -> Iterator[Piece]:
        """A causal model hears a recording as it is, so that a file gives the text of its stream.

        Over minutes, a beam would fill with variants of old words. So for it, a long one is cut all the same.
        """
        if self.model.architecture.is_causal:
            is_long, blocks = lasts_longer(blocks, WHOLE_SECONDS * self.rate)
            if not is_long or (search.is_greedy and not always_cuts_long):
                samples = torch.cat(list(blocks))
                return iter([Piece(recording, 0, samples)] if len(samples) else [])
        return (Piece(recording, *piece) for piece in self.cutter(blocks))

    def hear(self, pieces: Iterable[Piece], search: Search, retries: bool = True) -> Iterator[list[Heard]]:
        """Encodes them in order, and holds one batch at a time."""
        for batch in self._encoded(pieces, search):
            if search.lead_in is not None:
                batch = self._in_language(batch, search)
            if not self.model.architecture.is_causal:
                batch = [part for heard in batch for part in self._checked(heard, _RETRIES * retries)]
            if batch:
                yield batch

    @torch.no_grad()
    def read(self, batch: Sequence[Heard], search: Search, alternatives: bool = True) -> list[Transcript]:
        """Each piece's transcript, by any search."""
        if search.is_greedy and batch[0].search is search:
            return [heard.greedy for heard in batch]
        pieces, frames = [heard.piece for heard in batch], [heard.frames for heard in batch]
        greedy, (encoded, lengths) = [heard.greedy for heard in batch], pad_rows(frames)
        with explaining_memory_errors("a batch of audio", self._remedy(search)), self.precision.context(self.device):
            if batch[0].search is not search:
                greedy = [
                    plain for ((plain, _),) in self._spelt([search.greedy(encoded, lengths)], pieces, frames, search)
                ]
            if search.is_greedy:
                return greedy
            ranked = self._spelt(search(encoded, lengths)[: None if alternatives else 1], pieces, frames, search)
        # Training text is seldom empty, so a beam finds some word in any noise. Greedy search waits to hear one.
        return [
            best_of([found for found, _ in own]) if plain.text else plain
            for plain, own in zip(greedy, ranked, strict=True)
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
            frames = [row[:count] for row, count in zip(encoded, lengths.tolist(), strict=True)]
            greedy = self._spelt([search.greedy(encoded, lengths)], pieces, frames, search)
        rows = zip(pieces, frames, are_finite(encoded), greedy, strict=True)
        return [Heard(piece, own, is_finite, search, *found) for piece, own, is_finite, (found,) in rows]

    def _in_language(self, batch: list[Heard], search: Search) -> list[Heard]:
        """Short pieces in doubt are heard again after the language's lead-in, which counts unless it loses text.

        Longer ones tell their language themselves, and after a lead-in the model may pass over their first words.
        """
        doubtful = [
            place
            for place, heard in enumerate(batch)
            if (len(heard.piece.samples) <= _SHORT_SECONDS * self.rate or len(heard.greedy.words) <= _SHORT_WORDS)
            and heard.sureness < _CERTAIN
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
        if not (retries and self.model.traits.writes_sentences):
            return [heard]
        start, length = piece.first / self.rate, len(piece.samples)
        spans = list(unheard(piece.samples, self.rate, [(word.start - start, word.end - start) for word in words]))
        if not words and spans and spans[0][1] - spans[0][0] > 0.95 * length:  # It has been heard by itself already.
            cut = longest_pause(piece.samples, self.rate)
            spans = [(0, cut), (cut, length)] if length > 2 * self.rate else []
        alone = itertools.chain(*self._encoded(itertools.starmap(piece.part, spans), heard.search))
        found = {span: part for span, part in zip(spans, alone, strict=True) if _is_sure(part)}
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

    def _spelt(
        self, ranked: list[Hypotheses], pieces: list[Piece], frames: list[Tensor], search: Search
    ) -> list[list[tuple[Transcript, float]]]:
        """Each piece's hypotheses, the best first, each with its sureness."""
        columns = [
            zip(found.written([0] * len(pieces)), found.scores.tolist(), strict=True) for found in on_host(ranked)
        ]
        beams = [[best, *(each for each in rest if each[1] > -math.inf)] for best, *rest in zip(*columns, strict=True)]
        rows = [Row(tokens, own) for beam, own in zip(beams, frames, strict=True) for tokens, _ in beam]
        self.weigher(rows, search.config.ctc_leads)

        def spelt(piece: Piece, tokens: list[Token], score: float) -> tuple[Transcript, float]:
            draft = Draft(self.detokenizer, piece.first / self.rate).extend(tokens)
            sureness = math.prod(1 - token.doubt_among_labels for token in tokens)
            return draft.transcript(len(piece.samples) / self.rate, score), sureness

        return [[spelt(piece, *each) for each in beam] for piece, beam in zip(pieces, beams, strict=True)]

    def _remedy(self, search: Search) -> str:
        beam = "" if search.is_greedy else f" or decoding.beam_size (now {search.config.beam_size})"
        return f"Lower batch.max_seconds, which is batch_seconds to Recognizer.load (now {self.batch_seconds:g}){beam}"


def _is_sure(heard: Heard) -> bool:
    """Whether it has words, and is no guess. A model writes something for most sounds, if it hears them alone."""
    return bool(heard.greedy.words) and heard.sureness ** (1 / len(heard.greedy.text)) > _SURE


def are_finite(encoded: Tensor) -> list[bool]:
    return encoded.isfinite().flatten(1).all(1).tolist()
