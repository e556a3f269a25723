"""The settings of the `transcribe` command, and what they ask for."""

import io
import sys
from collections import Counter
from pathlib import Path

from asr_app.audio.folders import audio_files
from asr_app.cli.labelling import run_labelling
from asr_app.cli.live import run_live, widen_input
from asr_app.cli.loading import load_recognizer
from asr_app.cli.schemas import TranscriptionSettings
from asr_app.corpus.config import as_list
from asr_app.errors import UserError, require_choice
from asr_app.outputs import one_line, require_free, spreadsheet_cell, write_whole
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.recognition.output.formats import FORMATS, ctm_name
from asr_app.recognition.recognizer import Recognizer


def run_transcription(settings: TranscriptionSettings, show: ShowProgress) -> None:
    """Prints or saves each transcript as it is ready. A bad file is reported, and fails the command at its end."""
    require_choice("format", settings.format, [*FORMATS, "manifest"])
    if settings.format == "manifest":
        run_labelling(settings, show)
        return
    if settings.is_live:
        if sys.stdin is None or sys.stdin.isatty():
            raise UserError("audio=- reads standard input; pipe audio into it, as from arecord, sox or ffmpeg")
        widen_input()
        run_live(_prepared(settings), settings)
        return
    files, names = _inputs(settings.audio)
    labelled = len(files) > 1 or files[0] != user_path(as_list(settings.audio)[0])
    if settings.out is None and settings.format in ("srt", "vtt") and len(files) > 1:
        raise UserError(f"format={settings.format} needs a file for each of the {len(files)} recordings; give out=DIR")
    if settings.out is None and settings.format == "ctm":
        if len({ctm_name(file).lower() for file in files}) < len(files):  # sclite ignores case.
            raise UserError("some recordings have the same name, so one CTM would mix them; give out=DIR")
        files.sort(key=ctm_name)
    targets = None if settings.out is None else _targets(names, user_path(settings.out), settings.format)
    recognizer = _prepared(settings)
    failed = 0
    for place, result in enumerate(recognizer.transcribe_each(files, channels=settings.channels)):
        if isinstance(result, UserError):
            failed += 1
            print(f"Error: {one_line(result)}", file=sys.stderr)
        elif targets is not None:
            write_whole({targets[place]: FORMATS[settings.format](files[place], result)}, errors="surrogateescape")
        elif labelled and settings.format == "text":
            lines = FORMATS["text"](files[place], result).splitlines() if result.channels else []
            for line in lines or [spreadsheet_cell(result.text)]:
                print(spreadsheet_cell(files[place], guard="./"), line, sep="\t", flush=True)
        else:
            print(FORMATS[settings.format](files[place], result), end="", flush=True)
        if targets is not None or not sys.stdout.isatty():  # On a terminal, the text itself shows progress.
            show("Transcribing", place + 1, len(files))
    if failed:
        raise UserError(f"{failed} of {len(files)} files could not be transcribed")


def _prepared(settings: TranscriptionSettings) -> Recognizer:
    recognizer = load_recognizer(settings)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # A file's name may be in any encoding.
    return recognizer


def _inputs(audio: str | list[str]) -> tuple[list[Path], list[Path]]:
    """The files, and each one's name below the folder that it was found in."""
    found: list[tuple[Path, Path]] = []
    for path in (user_path(text) for text in as_list(audio)):
        files = list(audio_files(path)) if path.is_dir() else []
        found += [(file, file.relative_to(path)) for file in files] or [(path, Path(path.name or "folder"))]
    return [file for file, _ in found], [name for _, name in found]


def _targets(names: list[Path], folder: Path, format: str) -> list[Path]:
    """A .txt beside a recording is often its reference, so no file is written over."""
    targets = [folder / name.with_suffix(".txt" if format == "text" else f".{format}") for name in names]
    if folder.suffix == targets[0].suffix and not folder.is_dir():
        raise UserError(f"out must be a folder; for a single file, leave it out and add > {folder}")
    for target, count in Counter(targets).items():
        if count > 1:
            raise UserError(f"{count} recordings would be written to {target}; transcribe them to separate folders")
    require_free("out", targets)
    folder.mkdir(parents=True, exist_ok=True)
    return targets
