"""Hears recordings a batch at a time, and gives entries from which a stopped job can go on."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from asr_app.decoding.search import Search
from asr_app.errors import UserError
from asr_app.recognition.labelling.cutting import segments
from asr_app.recognition.labelling.journal import Entry
from asr_app.recognition.listener import Listener, Piece
from asr_app.recognition.samples import channels_of


def label(
    listener: Listener, search: Search, recordings: Iterable[tuple[Path, Entry]], is_separate: bool
) -> Iterator[list[Entry]]:
    """Each recording comes with an empty entry, which says how far an earlier job has reached in it."""
    begun: dict[int, tuple[Path, Entry]] = {}

    def pieces() -> Iterator[Piece]:
        for number, (audio, entry) in enumerate(recordings):
            begun[number] = audio, entry
            done = entry.reached
            try:
                for channel, blocks in enumerate(channels_of(audio, None, listener.rate, is_separate)):
                    entry.channels = channel + 1
                    for piece in listener.pieces(number, blocks, search, always_cuts_long=True):
                        if (channel, piece.first) >= done:
                            yield replace(piece, channel=channel)
            except UserError as error:
                entry.error = str(error)

    def taken(number: int, is_last: bool) -> Entry:
        _, entry = begun.pop(number) if is_last else begun[number]
        given, entry.segments = entry.segments, []
        return replace(entry, segments=given, is_last=is_last, error=entry.error if is_last else None)

    for batch in listener.hear(pieces(), search):
        for heard, found in zip(batch, listener.read(batch, search, alternatives=False), strict=True):
            piece = heard.piece
            audio, entry = begun[piece.recording]
            if not heard.is_finite:
                entry.error = str(listener.overflow(audio))
            if entry.error is None:
                entry.segments += [(piece.channel, segment) for segment in segments(piece, found, listener.rate)]
                entry.reached = piece.channel, piece.first + len(piece.samples)
        newest = batch[-1].piece.recording
        yield [taken(number, number < newest) for number in list(begun) if number <= newest]
    yield [taken(number, True) for number in list(begun)]
