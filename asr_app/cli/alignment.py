"""The settings of the `align` command, and what they ask for."""

import io
import logging
import os
import sys
from pathlib import Path

from asr_app.checkpoint.int8_cache import load_in
from asr_app.cli.schemas import AlignmentSettings
from asr_app.errors import UserError
from asr_app.hardware.devices import choose_device
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.recognition.alignment.aligner import Aligner, Alignment
from asr_app.recognition.alignment.passages import Passage, passages
from asr_app.recognition.alignment.script import read_script
from asr_app.recognition.listener import recognition_precision
from asr_app.recognition.output.formats import FORMATS
from asr_app.recognition.output.segments import Segment, manifest_row
from asr_app.recognition.transcript import Transcript
from asr_app.text.spacing import joined

log = logging.getLogger(__name__)

_MIN_SCORE = 0.5


def run_alignment(settings: AlignmentSettings, show: ShowProgress) -> None:
    audio = user_path(settings.audio)
    text = user_path(settings.text)
    device = choose_device("device", settings.device)
    if audio.is_dir():
        raise UserError(f"audio={audio} is a folder; align takes one recording, with its text")
    if not os.path.exists(text):  # noqa: PTH110 (it never raises, even for a whole sentence)
        raise UserError(f"text={settings.text[:80]} does not exist; give a file that holds the words")
    precision = recognition_precision(settings.precision.name if settings.precision else None, device)
    checkpoint = load_in(precision, Path(settings.checkpoint))
    script = read_script(text, checkpoint.tokenizer, checkpoint.normalizer)
    aligner = Aligner(checkpoint, device, precision, settings.head)
    alignment = aligner(audio, script, show)
    parts = passages(alignment)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # A file's name may be in any encoding.
    if settings.format == "manifest":
        least = _MIN_SCORE if settings.min_score is None else settings.min_score
        kept = [part for part in parts if part.spoken and part.score >= least]
        log.info(
            "Left out %d of %d segments: not heard, or below min_score=%g.", len(parts) - len(kept), len(parts), least
        )
        output = "".join(_row(audio, alignment, part) for part in kept)
    elif settings.format in ("srt", "vtt"):
        output = FORMATS[settings.format](audio, _subtitled(alignment, [part for part in parts if part.spoken]))
    else:
        output = FORMATS[settings.format](audio, Transcript(script.text, alignment.score, tuple(alignment.words)))
    print(output, end="", flush=True)
    _report(alignment, parts, settings)


def _row(audio: Path, alignment: Alignment, part: Passage) -> str:
    return manifest_row(audio, Segment(part.start, part.end, alignment.script.passage(part.words), part.score))


def _subtitled(alignment: Alignment, parts: list[Passage]) -> Transcript:
    words = tuple(alignment.words[place] for part in parts for place in part.words)
    return Transcript(joined(alignment.script.passage(part.words) for part in parts), alignment.score, words)


def _report(alignment: Alignment, parts: list[Passage], settings: AlignmentSettings) -> None:
    words = alignment.script.words
    log.info("Found %d of %d words, in %.1f s of audio.", sum(alignment.found), len(words), alignment.sound.seconds)
    if lines := sorted({words[place].line for part in parts if not part.spoken for place in part.words}):
        fates = {
            "srt": "is left out of the subtitles",
            "vtt": "is left out of the subtitles",
            "manifest": "is left out",
        }
        fate = fates.get(settings.format, "scores 0")
        named = ", ".join(map(str, lines[:20])) + (f" and {len(lines) - 20} more" if len(lines) > 20 else "")
        log.warning("Text that was not heard %s. It is on line%s %s.", fate, "s" * (len(lines) > 1), named)
