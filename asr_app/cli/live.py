"""`transcribe audio=-`: a live stream from standard input."""

import fcntl
import io
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from asr_app.audio.channels import Downmix
from asr_app.audio.pipes import piped_blocks
from asr_app.cli.schemas import TranscriptionSettings
from asr_app.errors import UserError
from asr_app.outputs import one_line
from asr_app.recognition.output.formats import in_parts
from asr_app.recognition.recognizer import Recognizer
from asr_app.recognition.streaming.stream import Stream
from asr_app.recognition.transcript import Transcript


def widen_input() -> None:
    """A recorder drops audio while its pipe is full, which takes 2 s by default. Loading or a pass may take longer."""
    with suppress(OSError, AttributeError):  # It is no pipe, or this is not Linux.
        fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, 1 << 20)


def run_live(recognizer: Recognizer, settings: TranscriptionSettings) -> None:
    """Prints each utterance as it ends. Whatever stops the stream, what was heard until then is printed."""
    stream = recognizer.stream(
        silence_seconds=settings.endpoint.silence_seconds, max_seconds=settings.endpoint.max_seconds
    )
    with _signals_ending_the_input():
        for text in in_parts(settings.format, Path("stdin"), _utterances(stream, settings.sample_rate)):
            print(text, end="", flush=True)


def _utterances(stream: Stream, raw_rate: int | None) -> Iterator[Transcript]:
    downmix, failure = Downmix(), None
    try:
        for block, rate in piped_blocks(cast(io.BufferedIOBase, sys.stdin.buffer), raw_rate):
            so_far = stream.accept(downmix(block.T), rate)
            _show("" if so_far.ended else so_far.text)
            yield from so_far.ended
    except UserError as error:
        failure = error
    _show("")
    last = stream.finish()
    yield from (each for each in (*last.ended, last) if each.text)
    if failure is not None:
        raise failure


def _show(text: str) -> None:
    """The end of the current utterance, on a terminal's last line."""
    if sys.stderr.isatty():
        room = (shutil.get_terminal_size().columns - 1) // (1 if text.isascii() else 2)
        print(f"\r\x1b[K{one_line(text)[-room:]}", end="", file=sys.stderr, flush=True)


@contextmanager
def _signals_ending_the_input() -> Iterator[None]:
    """An exception would leave the stream halfway through a chunk, or be lost within FFmpeg."""
    caught: list[int] = []

    def end_input(number: int, _: object) -> None:
        caught.append(number)
        signal.signal(number, signal.SIG_DFL)  # A second one does not wait.
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())

    before = {number: signal.signal(number, end_input) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except UserError:
        if not caught:  # Otherwise the input was only cut short.
            raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise SystemExit(128 + caught[0])
