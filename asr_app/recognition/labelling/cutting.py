"""Cuts what a model has heard into segments for training, and says which are unfit for it."""

import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import replace

from asr_app.recognition.listener import Piece
from asr_app.recognition.output.phrases import ends_sentence
from asr_app.recognition.output.segments import LONG_PAUSE, REACH, Loudness, Segment, short_enough
from asr_app.recognition.transcript import Transcript
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.spacing import joined, units
from asr_app.text.tokenizer import UNKNOWN

_SENTENCE_PAUSE = 0.3  # Seconds. With less between two sentences, a cut might clip a word.
_LEAST_SECONDS = 0.1
# A loop says a phrase three times in a row, in so many words at least. People say "five five five five".
_LOOP_WORDS, _LONGEST_PHRASE = 6, 12
_STAMMER = re.compile(r"([^\W\d]{1,4}?)\1{5}")
_PLAIN = TextNormalizer()


def segments(piece: Piece, found: Transcript, rate: int) -> Iterator[Segment]:
    """With times in the piece's recording. A piece with no words gives one with no text."""
    offset, sound = piece.first / rate, Loudness([piece.samples], rate)
    if not found.words:
        yield Segment(offset, offset + sound.seconds, "", 0.0)
        return
    words = [sound.within_its_sound(replace(w, start=w.start - offset, end=w.end - offset)) for w in found.words]
    edges = [
        place
        for place, (before, word) in enumerate(itertools.pairwise(words), 1)
        if word.start - before.end >= (_SENTENCE_PAUSE if ends_sentence(before.text) else LONG_PAUSE)
    ]
    sentences = itertools.starmap(range, itertools.pairwise([0, *edges, len(words)]))
    groups = [group for sentence in sentences for group in short_enough(words, sentence)]
    # A piece begins and ends in a pause. Far from its words there may be music, or speech that the model has missed.
    first, last = words[0].start, words[-1].end
    times = [0.0 if first < 2 * REACH else sound.cuts(None, first)[1]]
    for group in groups[1:]:
        times += sound.cuts(words[group.start - 1].end, words[group.start].start)
    times.append(sound.seconds if sound.seconds - last < 2 * REACH else sound.cuts(last, None)[0])
    for group, start, end in zip(groups, times[::2], times[1::2], strict=True):
        own = words[group.start : group.stop]
        score = statistics.fmean(word.confidence for word in own)
        yield Segment(offset + start, offset + end, joined(word.text for word in own), score)


def fault_of(segment: Segment, min_score: float) -> str | None:
    """Why it should not train a model."""
    text = _PLAIN(segment.text)
    if not text or segment.end - segment.start < _LEAST_SECONDS:
        return "empty"
    if _loops(units(text)) or _STAMMER.search(text):
        return "repetitive"
    return "doubtful" if round(segment.score, 3) < min_score or UNKNOWN in text else None


def _loops(words: list[str]) -> bool:
    for period in range(1, min(len(words) // 3, _LONGEST_PHRASE) + 1):
        repeats = (word == earlier for word, earlier in zip(words[period:], words, strict=False))
        runs = (len(list(run)) for is_repeat, run in itertools.groupby(repeats) if is_repeat)
        if period + max(runs, default=0) >= max(3 * period, _LOOP_WORDS):
            return True
    return False
