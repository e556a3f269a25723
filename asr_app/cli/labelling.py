"""`transcribe format=manifest`: a job that shares its recordings among ranks, and goes on after a stop."""

import hashlib
import itertools
import json
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from asr_app.audio.folders import audio_files
from asr_app.checkpoint.sources import source_files
from asr_app.cli.loading import load_recognizer
from asr_app.cli.schemas import TranscriptionSettings
from asr_app.corpus.config import as_list
from asr_app.errors import UserError
from asr_app.hardware.launchers import Rank, launched_rank
from asr_app.outputs import json_line, one_line, require_free, write_whole
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.recognition.labelling.journal import Entry, Journal, append, appending, identity_of
from asr_app.recognition.labelling.labeller import label
from asr_app.recognition.labelling.manifest import KEPT, LEFT_OUT, Manifest, Tally

log = logging.getLogger(__name__)

_MIN_SCORE = 0.8
_SETTINGS = "settings.log"
_TAIL_BYTES = 1 << 20  # Of a model's file. A checkpoint ends with a checksum of each of its tensors.


def run_labelling(settings: TranscriptionSettings, show: ShowProgress) -> None:
    """The rank that finishes last writes the manifest. No rank waits for another."""
    assert settings.out is not None
    rank, sources = launched_rank(), _sources(settings.audio)
    min_score = _MIN_SCORE if settings.min_score is None else settings.min_score
    manifest = Manifest(user_path(settings.out), min_score, False, settings.channels == "separate")
    require_free("out", [manifest.path], is_ours=manifest.is_ours)
    recognizer = load_recognizer(replace(settings, device=_device_of(rank, settings.device)))
    listener, search = recognizer.listener, recognizer.search
    manifest = replace(manifest, is_styled=listener.model.traits.is_styled)
    used = {"precision": listener.precision.name, "channels": settings.channels, "decoding": asdict(search.config)}
    _require_the_same_job(manifest.folder, used | {"checkpoint": _fingerprint(settings.checkpoint)})

    def own_share() -> Iterator[Path]:
        return itertools.islice(_recordings(sources), rank.number, None, rank.of)

    with appending(manifest.folder, rank.number) as file, Journal(manifest.folder) as journal:
        total = sum(1 for _ in own_share())
        done = total - sum(1 for _ in _unfinished(own_share(), journal))
        if done:
            log.info("%d of %d files are labelled already.", done, total)
        seconds = 0.0
        for entries in label(listener, search, _unfinished(own_share(), journal), manifest.names_channels):
            append(file, entries)
            for error in filter(None, (entry.error for entry in entries)):
                print(f"Error: {one_line(error)}", file=sys.stderr)
            done += sum(entry.is_last for entry in entries)
            seconds += sum(segment.end - segment.start for entry in entries for _, segment in entry.segments)
            show(f"Labelling files, {seconds / 60:,.0f} minutes so far", done, total)
    with Journal(manifest.folder) as journal:
        if waiting := sum(1 for _ in _unfinished(_recordings(sources), journal)):
            if rank.of == 1:
                raise UserError(f"{waiting} files have come or changed meanwhile; run the same command again")
            log.info("Other ranks have %d files left. The last to finish writes %s.", waiting, manifest.path)
            return
        require_free("out", [manifest.path], is_ours=manifest.is_ours)
        tally = manifest.write((audio, journal.entries(identity_of(audio))) for audio in _recordings(sources))
    _report(tally, manifest)


def _sources(audio: str | list[str]) -> list[Path]:
    """Without those that lie within another, so that no recording is listed twice."""
    paths = dict.fromkeys(Path(os.path.abspath(user_path(text))) for text in as_list(audio))  # noqa: PTH100 (links stay)
    for path in paths:
        if not path.exists():
            raise UserError(f"audio={path} does not exist")
        if path.is_dir() and next(audio_files(path), None) is None:
            raise UserError(f"{path} holds no audio files")
    return [path for path in paths if not any(parent in paths for parent in path.parents)]


def _recordings(sources: list[Path]) -> Iterator[Path]:
    for source in sources:
        yield from audio_files(source) if source.is_dir() else [source]


def _unfinished(recordings: Iterator[Path], journal: Journal) -> Iterator[tuple[Path, Entry]]:
    for audio in recordings:
        recording = identity_of(audio)
        entries = journal.entries(recording)
        if not any(entry.is_last for entry in entries):
            yield audio, Entry(recording, reached=entries[-1].reached if entries else (0, 0))


def _device_of(rank: Rank, device: str) -> str:
    """srun may show each task only its own GPU."""
    if device in ("auto", "cuda", "gpu") and (count := torch.cuda.device_count()):
        return f"cuda:{rank.local % count}"
    return device


def _fingerprint(checkpoint: str) -> str:
    """The same for a copy on another node."""
    digest = hashlib.sha256()
    for path in source_files(Path(checkpoint)):
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            digest.update(file.read())
    return digest.hexdigest()[:16]


def _require_the_same_job(folder: Path, used: dict[str, Any]) -> None:
    path = folder / _SETTINGS
    if not path.exists():
        write_whole({path: json_line(used)})
    before = json.loads(path.read_bytes())
    if changed := [key for key, value in used.items() if before.get(key) != value]:
        raise UserError(
            f"{folder} holds labels that were made with another {' and '.join(changed)}; undo that to go on, choose "
            "another out, or delete that folder to start again"
        )


def _report(tally: Tally, manifest: Manifest) -> None:
    """Printed, as only the first rank logs, and any may be the last."""
    kept, left_out = tally.segments[KEPT], manifest.folder / LEFT_OUT
    faults = ", ".join(f"{tally.segments[fault]} {fault}" for fault in ("doubtful", "empty", "repetitive"))
    print(
        f"{manifest.path} has {kept} model-labelled segments, {tally.kept_seconds / 3600:.2f} hours, of {tally.files} "
        f"files.\nLeft out, with min_score={manifest.min_score:g}: {faults}. They are in {left_out}.",
        file=sys.stderr,
    )
    if tally.unreadable:
        raise UserError(f"{tally.unreadable} of {tally.files} files could not be transcribed; {left_out} says why")
    if not kept:
        raise UserError("no segment was kept; check that the model knows this speech, or lower min_score")
