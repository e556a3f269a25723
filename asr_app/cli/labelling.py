"""`transcribe format=manifest`: a job that shares its recordings among ranks, and goes on after a stop."""

import itertools
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from asr_app.audio.folders import audio_files, is_found_in
from asr_app.cli.loading import load_recognizer
from asr_app.cli.schemas import TranscriptionSettings
from asr_app.corpus.config import as_list
from asr_app.errors import UserError
from asr_app.hardware.launchers import Rank, launched_rank
from asr_app.outputs import one_line, require_free
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.recognition.labelling.job import require_the_same_job
from asr_app.recognition.labelling.journal import Entry, Journal, append, appending, identity_of, is_last_rank
from asr_app.recognition.labelling.labeller import label
from asr_app.recognition.labelling.manifest import KEPT, LEFT_OUT, Manifest, Tally

log = logging.getLogger(__name__)

_MIN_SCORE = 0.8


def run_labelling(settings: TranscriptionSettings, show: ShowProgress) -> None:
    """The rank that finishes last writes the manifest. No rank waits for another."""
    assert settings.out is not None
    rank, sources = launched_rank(), _sources(settings.audio)
    min_score = _MIN_SCORE if settings.min_score is None else settings.min_score
    manifest = Manifest(user_path(settings.out), min_score, False)
    require_free("out", [manifest.path], is_ours=manifest.is_ours)
    recognizer = load_recognizer(replace(settings, device=_device_of(rank, settings.device)))
    listener, search = recognizer.listener, recognizer.search
    manifest = replace(manifest, is_styled=listener.model.traits.is_styled)
    used = {"precision": listener.precision.name, "channels": settings.channels}
    require_the_same_job(manifest.folder, sources, settings.checkpoint, search.config, used)

    def own_share() -> Iterator[Path]:
        return itertools.islice(_recordings(sources), rank.number, None, rank.of)

    with appending(manifest.folder, rank.number) as file, ExitStack() as stack:
        with Journal(manifest.folder) as journal:
            for _, entry in _states(own_share(), journal):
                if entry.error:
                    append(file, [Entry(entry.recording, reached=entry.reached, attempt=entry.attempt + 1)])
        journal = stack.enter_context(Journal(manifest.folder))
        total = sum(1 for _ in own_share())
        done = total - sum(1 for _ in _unfinished(own_share(), journal))
        if done:
            log.info("%d of %d files are labelled already.", done, total)
        seconds = 0.0
        for entries in label(listener, search, _unfinished(own_share(), journal), settings.channels == "separate"):
            append(file, entries)
            for error in filter(None, (entry.error for entry in entries)):
                print(f"Error: {one_line(error)}", file=sys.stderr)
            done += sum(entry.is_last for entry in entries)
            seconds += sum(segment.end - segment.start for entry in entries for _, segment in entry.segments)
            show(f"Labelling files, {seconds / 60:,.0f} minutes so far", done, total)
    is_last = is_last_rank(manifest.folder, rank)
    with Journal(manifest.folder) as journal:
        if waiting := sum(1 for _ in _unfinished(_recordings(sources), journal)):
            if is_last:
                raise UserError(f"{waiting} files have come or changed meanwhile; run the same command again")
            print(
                f"Other ranks have {waiting} files left. The last to finish writes {manifest.path}; if none does, run "
                "the same command again.",
                file=sys.stderr,
            )
            return
        require_free("out", [manifest.path], is_ours=manifest.is_ours)
        tally = manifest.write((audio, journal.entries(identity_of(audio))) for audio in _recordings(sources))
    _report(tally, manifest)


def _sources(audio: str | list[str]) -> list[Path]:
    """Without those that another one finds, so that no recording is listed twice."""
    paths = dict.fromkeys(Path(os.path.abspath(user_path(text))) for text in as_list(audio))  # noqa: PTH100 (links stay)
    for path in paths:
        if not path.exists():
            raise UserError(f"audio={path} does not exist")
        if path.is_dir() and next(audio_files(path), None) is None:
            raise UserError(f"{path} holds no audio files")
    return [path for path in paths if not any(is_found_in(root, path) for root in path.parents if root in paths)]


def _recordings(sources: list[Path]) -> Iterator[Path]:
    for source in sources:
        yield from audio_files(source) if source.is_dir() else [source]


def _states(recordings: Iterator[Path], journal: Journal) -> Iterator[tuple[Path, Entry]]:
    for audio in recordings:
        recording = identity_of(audio)
        yield audio, (journal.entries(recording) or [Entry(recording)])[-1]


def _unfinished(recordings: Iterator[Path], journal: Journal) -> Iterator[tuple[Path, Entry]]:
    return ((audio, replace(entry, segments=[])) for audio, entry in _states(recordings, journal) if not entry.is_last)


def _device_of(rank: Rank, device: str) -> str:
    """srun may show each task only its own GPU."""
    if device in ("auto", "cuda", "gpu") and (count := torch.cuda.device_count()):
        return f"cuda:{rank.local % count}"
    return device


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
