"""The stream of a model that looks ahead: the current utterance is decoded again as audio arrives."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.decoding.search import Search
from asr_app.decoding.searches.tracks import common_length
from asr_app.errors import UserError
from asr_app.metrics.text import word_edits
from asr_app.recognition.listener import Listener, Piece
from asr_app.recognition.long_audio.silence import Span
from asr_app.recognition.long_audio.voice import unheard
from asr_app.recognition.output.phrases import ends_clause, ends_sentence
from asr_app.recognition.streaming.chunks import Endpoints
from asr_app.recognition.transcript import Transcript, Word, join
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.spacing import joined

_STEP_SECONDS = 1.0  # Of audio, from one pass to the next.
_BUSY = 0.8  # Passes come more seldom if they would take more than this share of real time.
_CONTEXT_SECONDS = 1.5  # That must follow a word before it is final.
_PAUSE_SECONDS = 0.2
_SENTENCE_SHARE, _CLAUSE_SHARE = 0.5, 0.7  # After this share of its greatest length, an utterance ends with one.
_PASS_SECONDS = 0.6  # A pass that would take longer starts within the utterance,
_LEAD_SECONDS = 2.5  # but hears at least so much of the final words again.
_PLAIN = TextNormalizer()


class Passes:
    """A word is final once two passes in a row agree on it. An utterance that ends is decoded whole.

    On a slow machine, a pass leaves out the oldest final words, and gives its text before the whole is decoded.
    It holds at most one piece of audio. A longer utterance is cut where a recording would be.
    """

    def __init__(self, listener: Listener, search: Search, endpoints: Endpoints) -> None:
        self._listener, self._search, self._endpoints = listener, search, endpoints
        self._held = torch.zeros(0, dtype=torch.float32)
        self._past = self._held  # The end of the last utterance, so that the silence after it is known for one.
        self._arrived: list[Tensor] = []  # Since the last pass.
        self._first = 0  # The place in the stream of the samples that are held.
        self._awaited = _STEP_SECONDS * listener.rate  # Samples, until the next pass.
        self._pass_seconds = 0.0
        self._reaches = deque([math.inf], 3)  # The audio that recent passes could have heard in time, in seconds.
        self._is_finished = self._has_missed = False
        self._is_live = False  # Whether the next samples are likely to come within a step.
        self._put_off: tuple[list[int], tuple[Word, ...]] | None = None  # Cuts to make, and the words after them.
        self._before = Transcript("", 0.0)  # The current utterance, up to the samples that are held.
        self._final: tuple[Word, ...] = ()  # These two are in the samples that are held.
        self._pending: tuple[Word, ...] = ()
        self._transcript = self._before
        self._ended: list[Transcript] = []
        self._error: UserError | None = None

    def push(self, samples: Tensor, are_last: bool) -> None:
        if self._error is None:
            self._arrived.append(samples)
            self._awaited = 0 if are_last else self._awaited - len(samples)
            self._is_finished = are_last
            self._is_live = not are_last and len(samples) <= _STEP_SECONDS * self._listener.rate

    def result(self) -> Transcript | UserError:
        try:
            if self._error is None:
                self._advance()
        except UserError as error:
            self._error = error
        ended, self._ended = tuple(self._ended), []
        return self._error or replace(self._transcript, ended=ended)

    def _advance(self) -> None:
        if self._put_off is not None:
            (cuts, rest), self._put_off = self._put_off, None
            self._end(cuts)
            self._show(_of_words(rest))
            if self._is_live:
                return
        if self._awaited <= 0:
            self._held, self._arrived = torch.cat([self._held, *self._arrived]), []
            self._decode()
            self._awaited = max(self._pass_seconds / _BUSY, _STEP_SECONDS) * self._listener.rate

    def _decode(self) -> None:
        cutter = self._listener.cutter
        while True:
            is_long = len(self._held) > cutter.most
            if not is_long or min(self._endpoints) < math.inf:
                found, cuts, is_complete = self._pass(min(len(self._held), cutter.most))
                if cuts:
                    rest = tuple(word for word in found.words if word.start >= cuts[-1] / self._listener.rate)
                    is_whole = len(cuts) == 1 and not rest and is_complete
                    if self._is_live and not (is_whole or is_long) and self._pass_seconds > _PASS_SECONDS / 2:
                        self._put_off = cuts, rest
                        break
                    self._end(cuts, found if is_whole else None)
                    if is_long or self._is_finished:
                        continue
                    found = _of_words(rest)  # Until the next pass, so that a live text is not held up by a third.
            if not is_long:
                break
            self._settle(*cutter.first_cut(self._held))
        if self._is_finished:
            self._transcript = join([self._before, found])
        else:
            self._show(found)

    def _pass(self, count: int) -> tuple[Transcript, list[int], bool]:
        """The words in the first `count` samples, the cuts, and whether each voice has its words.

        Speech that a pass misses looks like a silence. Such a pass settles nothing, and the next tries harder.
        """
        rate, offset = self._listener.rate, self._first / self._listener.rate
        is_last = self._is_finished or count < len(self._held)
        retries = is_last or self._has_missed or not self._listener.model.traits.writes_sentences
        found = self._read(self._sounds(count), self._final, retries)
        cuts = list(self._cuts([*self._before.words, *found.words], self._first + count))
        times = [(word.start - offset, word.end - offset) for word in found.words]
        low = (self._final[-1].end - offset) * rate if self._final else 0
        high = max([count - _CONTEXT_SECONDS * rate, *(cut - self._first for cut in cuts)])
        is_complete = not any(low < last and first < high for first, last in unheard(self._held[:count], rate, times))
        self._has_missed = not (is_complete or retries)
        return found, [] if self._has_missed else cuts, is_complete

    def _show(self, found: Transcript) -> None:
        if self._put_off is None and not self._has_missed:
            self._agree(found)
        so_far = join([replace(part, alternatives=()) for part in (self._before, found)])
        self._transcript = replace(so_far, pending_words=len(found.words) - len(self._final))

    def _agree(self, found: Transcript) -> None:
        count = len(self._final)
        agreed = common_length([[word.text for word in words] for words in (self._pending, found.words[count:-1])])
        latest = (self._first + len(self._held)) / self._listener.rate - _CONTEXT_SECONDS
        count += sum(word.end <= latest for word in found.words[count : count + agreed])
        self._final, self._pending = found.words[:count], found.words[count:]

    def _cuts(self, words: list[Word], count: int) -> Iterator[int]:
        """The samples at which utterances end, given the words in the stream's first `count`. No final word follows."""
        silence, length = self._endpoints
        rate, kept = self._listener.rate, len(self._before.words) + len(self._final)
        first = 0
        for place, word in enumerate(words):
            following = words[place + 1].start if place + 1 < len(words) else count / rate
            if place < max(kept - 1, first):
                continue
            share = _SENTENCE_SHARE if ends_sentence(word.text) else _CLAUSE_SHARE if ends_clause(word.text) else 1
            if following - word.end >= silence:
                cut = self._quietest(word.end + silence / 4, word.end + silence)
            elif share * length <= word.end - words[first].start < length and place + 2 < len(words):
                cut = self._quietest((word.start + word.end) / 2, following)  # A word's time may run up to the next.
            elif following - words[first].start >= length:
                earliest = max(words[first].start + length / 2, words[kept - 1].end if kept else 0)
                cut = self._quietest(earliest, words[first].start + length)
            else:
                continue
            yield cut
            first = next((at for at in range(first + 1, len(words)) if words[at].start >= cut / rate), len(words))

    def _quietest(self, low: float, high: float) -> int:
        """The sample in the middle of the quietest pause between these times, after the first that is held."""
        rate, half = self._listener.rate, round(_PAUSE_SECONDS * self._listener.rate / 2)
        first, last = (min(max(round(at * rate) - self._first, 1), len(self._held)) for at in (low, max(low, high)))
        sums = F.pad(self._held.double().square(), (half + 1, half), value=1.0).cumsum(0)
        return self._first + first + int((sums[2 * half :] - sums[: -2 * half])[first : last + 1].argmin())

    def _end(self, cuts: list[int], found: Transcript | None = None) -> None:
        for cut in cuts:
            count = max(cut - self._first, 0)
            self._settle(self._sounds(count), count, True, found)
            if self._before.text:
                self._ended.append(self._before)
            self._before = Transcript("", 0.0)

    def _settle(self, spans: list[Span], cut: int, ends: bool = False, found: Transcript | None = None) -> None:
        """Decodes these for the last time, unless that is `found` already, and forgets the samples before the cut."""
        first = self._first + cut
        seconds = first / self._listener.rate
        count = len(self._final) if ends else sum(word.start < seconds for word in self._final)
        self._before = join([self._before, found or self._read(spans, self._final[:count])])
        self._past = self._held[: cut * ends][-2 * self._listener.rate :].clone()
        self._held, self._first = self._held[cut:].clone(), first
        self._final = self._final[count:]
        self._pending = tuple(word for word in self._pending if word.start >= seconds)

    def _sounds(self, stop: int) -> list[Span]:
        """In the samples that are held, up to `stop`."""
        cutter, past = self._listener.cutter, len(self._past)
        spans = cutter.sounds(torch.cat([self._past, self._held[: cutter.most]]))
        clipped = ((max(first - past, 0), min(last - past, stop)) for first, last in spans)
        return [(first, last) for first, last in clipped if first < last]

    def _read(self, spans: list[Span], final: tuple[Word, ...], retries: bool = True) -> Transcript:
        listener, parts = self._listener, []
        skipped = self._out_of_reach(final, spans[-1][1]) if spans and final else ()
        if skipped:
            start = self._quietest(skipped[-1].end, final[len(skipped)].start) - self._first
            spans = [(max(first, start), last) for first, last in spans if last > start]
        began = time.perf_counter()
        pieces = (Piece(0, self._first + a, listener.cutter.conditioned(self._held[a:b])) for a, b in spans)
        for batch in listener.hear(pieces, self._search, retries):
            if not all(heard.is_finite for heard in batch):
                raise listener.overflow("the stream")
            parts += listener.read(batch, self._search)
        self._pass_seconds = time.perf_counter() - began
        if parts and self._pass_seconds:
            heard_seconds = sum(last - first for first, last in spans) / listener.rate
            self._reaches.append(heard_seconds * _PASS_SECONDS / self._pass_seconds)
        found = _starting_with(final[len(skipped) :], join(parts))
        return join([_of_words(skipped), found]) if skipped else found

    def _out_of_reach(self, final: tuple[Word, ...], stop: int) -> tuple[Word, ...]:
        """It goes by the fastest of the recent passes, so that one stall changes nothing.

        Parakeet drops words, often all, from a third of the passes that start within a clause. So none does.
        """
        earliest = min((self._first + stop) / self._listener.rate - max(self._reaches), final[-1].end - _LEAD_SECONDS)
        anywhere = not self._listener.model.traits.writes_sentences
        ends = (at for at, word in enumerate(final, 1) if word.end <= earliest and (anywhere or ends_clause(word.text)))
        return final[: max(ends, default=0)]


def _of_words(words: tuple[Word, ...], score: float = 0.0) -> Transcript:
    return Transcript(joined(word.text for word in words), score, words)


def _starting_with(final: tuple[Word, ...], found: Transcript) -> Transcript:
    """If a pass has changed its mind about final words, they take the place of those that are most like them."""
    wanted, texts = [word.text for word in final], [word.text for word in found.words]
    if texts[: len(wanted)] == wanted:
        return found
    wanted, texts = list(map(_PLAIN, wanted)), list(map(_PLAIN, texts))
    beginnings = [" ".join(texts[:count]) for count in range(len(texts) + 1)]
    errors = word_edits(beginnings, [" ".join(wanted)] * len(beginnings))[:, :3].sum(1).tolist()
    ends_otherwise = [True, *(text != wanted[-1] for text in texts)]
    earlier = sum(word.start + word.end < 2 * final[-1].end for word in found.words)
    count = min(range(len(errors)), key=lambda count: (errors[count], ends_otherwise[count], abs(count - earlier)))
    end = final[-1].end
    words = (*final, *(replace(w, start=max(w.start, end), end=max(w.end, end)) for w in found.words[count:]))
    return _of_words(words, found.score)
