import fcntl
import io
import json
import os
import signal
import sys

import numpy as np
import pytest
import soundfile

from asr_app import transcribe
from asr_app.cli.live import widen_input
from tests.tones import speak

SAID = ["do re", "fa mi do"]


def recording(rate=16000):
    return np.concatenate(
        [speak(SAID[0], rate)[0], np.random.default_rng(0).normal(0, 0.002, 2 * rate), speak(SAID[1], rate)[0]]
    )


def encoded(samples, rate=16000, format="WAV", subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


class Pipe(io.FileIO):
    """Gives odd numbers of bytes, and prints how far it has come. Near its end it may get a signal."""

    stop = None

    def readinto(self, buffer):
        print(f"@{self.tell()}")
        if self.stop and self.tell() > os.fstat(self.fileno()).st_size / 2:
            signal.raise_signal(self.stop)
        return super().readinto(memoryview(buffer)[:1001])


@pytest.fixture
def live(command, streaming_tone_model, monkeypatch, tmp_path):
    def run(contents, *overrides, stop=None):
        (tmp_path / "pipe").write_bytes(contents)
        pipe = Pipe(tmp_path / "pipe")
        pipe.stop = stop
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(pipe)))
        status, out, errors = command(transcribe, f"checkpoint={streaming_tone_model}", "audio=-", *overrides)
        lines = out.splitlines()
        first = next((place for place, line in enumerate(lines) if line[:1] != "@"), 0)
        read = int(lines[first - 1][1:]) / len(contents) if first else None
        return status, [line for line in lines if line[:1] != "@"], errors, read

    return run


@pytest.mark.parametrize(
    ("contents", "overrides"),
    [
        (encoded(recording(48000), 48000, "RAW"), ["sample_rate=48000"]),
        (encoded(recording()), ["sample_rate=8000"]),
        (encoded(recording())[:40] + b"\xff" * 4 + encoded(recording())[44:], []),
        (encoded(recording(44100)[:, None] * [1, -1], 44100, subtype="FLOAT"), []),
    ],
    ids=["raw", "the header wins", "no length", "float stereo"],
)
def test_each_utterance_is_printed_before_the_next_is_read(live, contents, overrides):
    status, lines, _, read = live(contents, *overrides)
    assert (status, lines) == (0, SAID)
    assert read < 0.6


def test_a_model_that_looks_ahead_is_live_too(live, tone_model):
    status, lines, _, read = live(encoded(recording()), f"checkpoint={tone_model}")
    assert (status, lines) == (0, SAID)
    assert read < 0.8


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can widen a pipe")
def test_the_pipe_holds_half_a_minute_while_the_model_is_busy(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w"):
        monkeypatch.setattr(sys, "stdin", stdin)
        widen_input()
        assert fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ) > 30 * 16000 * 2


def test_subtitles_and_json_go_on_from_one_utterance_to_the_next(live):
    assert live(encoded(recording(), format="FLAC"), "format=srt")[1][::4] == ["1", "2"]
    assert live(encoded(recording()), "format=vtt")[1][::3] == ["WEBVTT", *SAID]
    rows = list(map(json.loads, live(encoded(recording()), "format=json", "decoding=beam")[1]))
    assert ([row["text"] for row in rows], rows[1]["words"][0]["start"] > 3) == (SAID, True)


@pytest.mark.parametrize(("format", "stop"), [("RAW", signal.SIGTERM), ("WAV", signal.SIGINT)])
def test_a_signal_ends_the_input_and_keeps_the_last_utterance(live, format, stop):
    twice = encoded(np.tile(recording(), 2), format=format)
    assert live(twice, "sample_rate=16000", stop=stop)[:2] == (128 + stop, SAID)


@pytest.mark.parametrize(
    ("contents", "override", "message"),
    [
        (encoded(recording(), format="RAW"), "format=text", "as in sample_rate=16000"),
        (b"", "format=text", "standard input is empty"),
        (b"1234", "out=here", "no out"),
        (b"1234", "sample_rate=16", "sample_rate must be"),
    ],
    ids=["raw", "empty", "out", "rate"],
)
def test_a_stream_that_cannot_be_read_says_why(live, contents, override, message):
    status, lines, errors, _ = live(contents, override)
    assert (status, lines, message in errors) == (1, [], True)
