"""Transcripts as text, JSON, subtitles and CTM."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from asr_app.outputs import json_line, one_line, spreadsheet_cell
from asr_app.recognition.channels import turns
from asr_app.recognition.output.subtitles import cues
from asr_app.recognition.transcript import Transcript

_VTT_HEADER = "WEBVTT\n\n"
# SRT has no escapes. An invisible word joiner after these breaks a tag, an entity, a style code or the arrow.
_SRT_MARKUP = re.compile(r"<(?=.*>)|&(?=#?\w+;)|\{(?=\\|\w:)|\\(?=[Nnh])|--(?=>)", re.DOTALL)


def _text(_: Path, transcript: Transcript) -> str:
    if transcript.channels:
        return "".join(f"{channel}\t{spreadsheet_cell(text)}\n" for channel, text in turns(transcript.channels))
    return one_line(transcript.text) + "\n"


def _json(audio: Path, transcript: Transcript) -> str:
    alternatives = [{"text": other.text, "score": other.score} for other in transcript.alternatives]
    fields = {"audio": str(audio), "text": transcript.text, "score": transcript.score}
    words = [{key: value for key, value in asdict(word).items() if value is not None} for word in transcript.words]
    channels = {"channels": [each.text for each in transcript.channels]} if transcript.channels else {}
    return json_line(fields | {"words": words, "alternatives": alternatives} | channels)


def ctm_name(audio: Path) -> str:
    """One field, which does not start a comment. sclite needs a CTM's recordings in order of these."""
    return one_line(re.sub(r"\s|^;", "_", audio.stem))


def _ctm(audio: Path, transcript: Transcript) -> str:
    name = ctm_name(audio)
    return "".join(
        f"{name} {channel} {word.start:.2f} {word.end - word.start:.2f} {one_line(word.text)} {word.confidence:.2f}\n"
        for channel, each in enumerate(transcript.channels or [transcript], 1)
        for word in each.words
    )


def _srt(_: Path, transcript: Transcript, first: int = 1) -> str:
    blocks = _blocks(transcript, ",", lambda line: _SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", line))
    return "".join(f"{number}\n{block}" for number, block in enumerate(blocks, first))


def _vtt(_: Path, transcript: Transcript) -> str:
    return _VTT_HEADER + "".join(_blocks(transcript, ".", lambda line: html.escape(line, quote=False)))


def _blocks(transcript: Transcript, decimal_mark: str, escaped: Callable[[str], str]) -> Iterator[str]:
    by_channel = [(cue, f"[{number}] ") for number, each in enumerate(transcript.channels, 1) for cue in cues(each)]
    for cue, label in sorted(by_channel) or [(cue, "") for cue in cues(transcript)]:
        times = f"{_clock(cue.start)} --> {_clock(cue.end)}".replace(".", decimal_mark)
        yield f"{times}\n{label}{escaped(chr(10).join(map(one_line, cue.lines)))}\n\n"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


FORMATS: dict[str, Callable[[Path, Transcript], str]] = {
    "text": _text,
    "json": _json,
    "srt": _srt,
    "vtt": _vtt,
    "ctm": _ctm,
}


def in_parts(format: str, audio: Path, utterances: Iterable[Transcript]) -> Iterator[str]:
    """One output, a part for each utterance. Text and JSON have a line for each."""
    if format == "vtt":
        yield _VTT_HEADER
    number = 1
    for utterance in utterances:
        part = _srt(audio, utterance, number) if format == "srt" else FORMATS[format](audio, utterance)
        number += part.count("\n\n")
        yield part.removeprefix(_VTT_HEADER)
