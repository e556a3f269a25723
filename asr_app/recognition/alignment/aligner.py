"""From a recording and its script to each word's time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from asr_app.checkpoint.file import Checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.errors import UserError
from asr_app.hardware.devices import recognition_seconds
from asr_app.hardware.precision import Precision
from asr_app.progress import ShowProgress, quietly
from asr_app.recognition.alignment.anchors import bands, matches
from asr_app.recognition.alignment.best_path import Steps, best_path
from asr_app.recognition.alignment.lattices import CtcLattice, Lattice, TransducerLattice
from asr_app.recognition.alignment.script import Script
from asr_app.recognition.listener import Listener, Piece
from asr_app.recognition.output.segments import Loudness
from asr_app.recognition.samples import blocks_of
from asr_app.recognition.transcript import Word
from asr_app.text.spacing import units

_CPU_BATCH_SECONDS = 30  # More would gain little, and a pretrained encoder would need gigabytes.
_IMPOSSIBLE_SPEECH = 50  # Characters a second.
_TAIL_SECONDS = 0.1  # A word lasts so long after the last frame of its last token, at most.
_SKIPPED_SECONDS = 0.3  # For a word that was not found, if there is room.


@dataclass(frozen=True)
class Alignment:
    script: Script
    words: list[Word]  # One for each of the script's.
    found: list[bool]  # Those that the path skipped have a confidence of 0, and lie between their neighbours.
    unwritten: list[float]  # When the model hears a word that is not in the script.
    score: float
    sound: Loudness


@dataclass(frozen=True)
class _Recording:
    frames: Tensor  # As the lattice takes them. Long silences have none.
    times: np.ndarray
    heard: list[Word]  # By greedy search.


class Aligner:
    """`head` is "ctc", "transducer" or "auto"."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: Precision, head: str) -> None:
        if head == "ctc" and "ctc" not in checkpoint.heads:
            raise UserError("head=ctc needs a CTC head, which this model lacks; use head=transducer")
        self._listener = Listener(checkpoint, device, precision, recognition_seconds(device, _CPU_BATCH_SECONDS))
        self._model = self._listener.model
        ctc_is_better = checkpoint.traits.ctc_leads or DecodingConfig(**checkpoint.decoding).ctc_leads
        self._by_ctc = head == "ctc" or (head == "auto" and ctc_is_better and "ctc" in checkpoint.heads)

    @torch.no_grad()
    def __call__(self, audio: Path, script: Script, show: ShowProgress = quietly) -> Alignment:
        model, rate, by_ctc = self._model, self._model.encoder.sample_rate, self._by_ctc
        device = self._listener.device
        sound = Loudness(blocks_of(audio, None, rate), rate)  # This first reading is quick, and finds faults early.
        seconds = sound.seconds
        tokens = torch.tensor([token for word in script.words for token in word.tokens], device=device)
        characters = sum(word.end - word.begin + 1 for word in script.words)
        fits = min(_IMPOSSIBLE_SPEECH / characters, model.frame_rate / len(tokens) if by_ctc else math.inf)
        if seconds * fits < 1:
            raise UserError(
                f"the text's {len(script.words):,} words cannot fit in the {seconds:.1f} s of {audio}, as they need at "
                f"least {1 / fits:.1f} s; give only this recording's text"
            )
        # An hour of frames is held, so in whichever form is narrower.
        layer = model.heads["ctc"] if by_ctc else model.joiner.encoder_projection
        early = not by_ctc or model.joiner.vocabulary < model.encoder.width
        with self._listener.precision.context(device):
            recording = self._listen(audio, layer if early else nn.Identity(), seconds, show)
            lattice: Lattice = (
                CtcLattice(nn.Identity() if early else layer, recording.frames, tokens)
                if by_ctc
                else TransducerLattice(model, recording.frames, tokens)
            )
            edges = np.cumsum([0, *(len(word.tokens) for word in script.words)])
            blocks = list(bands(self._anchors(recording, script), len(recording.times), len(script.words)))
            steps = best_path(lattice, edges, np.array(script.breaks(), dtype=int), _shown(blocks, show))
            timed = self._timed(script, edges, steps, lattice, recording.times)
        words = _with_skipped(script, [word and sound.within_its_sound(word) for word in timed], seconds)
        found = [word is not None for word in timed]
        unwritten = _outside(recording.heard, list(itertools.compress(words, found)))
        return Alignment(script, words, found, unwritten, steps.score, sound)

    def _listen(self, audio: Path, layer: nn.Module, seconds: float, show: ShowProgress) -> _Recording:
        listener, rate = self._listener, self._listener.rate
        search = listener.search(DecodingConfig("greedy", ctc_weight=float(self._by_ctc)))
        pieces = (Piece(0, *piece) for piece in listener.cutter(blocks_of(audio, None, rate)))
        frames, times = [], []
        heard: list[Word] = []
        for batch in listener.hear(pieces, search):
            for each in batch:
                if not each.is_finite:
                    raise listener.overflow(audio)
                frames.append(layer(each.frames).clone())
                times.append(each.piece.first / rate + np.arange(len(each.frames)) / self._model.frame_rate)
                heard += each.greedy.words
            show("Listening", batch[-1].piece.first // rate, math.ceil(seconds))
        if not frames:
            raise UserError(f"{audio} holds only silence, so the text cannot fit in it")
        return _Recording(torch.cat(frames), np.concatenate(times), heard)

    def _anchors(self, recording: _Recording, script: Script) -> list[tuple[int, int]]:
        decode = self._listener.detokenizer.tokenizer.decode
        written = [(unit, place) for place, word in enumerate(script.words) for unit in units(decode(word.tokens))]
        frames = np.searchsorted(recording.times, [word.start for word in recording.heard])
        pairs = matches([word.text for word in recording.heard], [unit for unit, _ in written])
        return [(int(frames[heard]), written[place][1]) for heard, place in pairs]

    def _timed(
        self, script: Script, edges: np.ndarray, steps: Steps, lattice: Lattice, times: np.ndarray
    ) -> list[Word | None]:
        """A word's time is that of its letters, and not of its spaces and punctuation. Its end is not yet cut short."""
        kept = np.array(self._listener.detokenizer.spoken)[[token for word in script.words for token in word.tokens]][
            steps.places
        ]
        frames = steps.frames[kept]
        places = steps.places[kept]
        sureness = np.zeros(edges[-1])
        for first in range(0, len(frames), 512):
            part = slice(first, first + 512)
            np.maximum.at(sureness, places[part], lattice.confidences(frames[part], places[part]))
        words: list[Word | None] = []
        for place, (first, stop) in enumerate(itertools.pairwise(np.searchsorted(places, edges))):
            if first == stop:
                words.append(None)
                continue
            start, end = times[frames[first]], times[frames[stop - 1]] + 1 / self._model.frame_rate + _TAIL_SECONDS
            confidence = float(sureness[np.unique(places[first:stop])].clip(max=1).prod())
            words.append(Word(script.spelling(place), float(start), float(end), confidence))
        return words


def _shown(blocks: list[tuple[range, int, int]], show: ShowProgress) -> Iterator[tuple[range, int, int]]:
    for done, block in enumerate(blocks, 1):
        yield block
        show("Aligning", done, len(blocks))


def _with_skipped(script: Script, timed: list[Word | None], seconds: float) -> list[Word]:
    """Skipped words stay next to the rest of their sentence. No word overlaps the next."""
    words: list[Word] = []
    breaks, following = script.breaks(), [*timed, Word("", seconds, seconds, 0)]
    for is_found, group in itertools.groupby(range(len(timed)), lambda place: timed[place] is not None):
        places = list(group)
        if is_found:
            words += filter(None, (timed[place] for place in places))
            continue
        high = next(filter(None, following[places[-1] + 1 : places[-1] + 2])).start
        low = min(words[-1].end if words else 0.0, high)
        each = min((high - low) / len(places), _SKIPPED_SECONDS)
        start = high - each * len(places) if breaks[places[0]] and not breaks[places[-1] + 1] else low
        for number, place in enumerate(places):
            words.append(Word(script.spelling(place), start + number * each, start + (number + 1) * each, 0.0))
    starts = np.maximum.accumulate([word.start for word in words]).clip(0, seconds).round(3).tolist()
    return [
        replace(word, start=start, end=max(min(round(word.end, 3), limit), start))
        for word, start, limit in zip(words, starts, [*starts[1:], round(seconds, 3)], strict=True)
    ]


def _outside(heard: list[Word], aligned: list[Word]) -> list[float]:
    """The starts of the heard words that lie in none of the aligned ones, nor just before one."""
    ends = np.array([word.end for word in aligned])
    starts = np.array([*(word.start for word in aligned), math.inf])
    return [word.start for word in heard if word.start < starts[np.searchsorted(ends, word.start, "right")] - 0.1]
